/* fi_poll(3): wait objects, wait sets and fi_trywait. */
#pragma once

#include <weft/proto/wait.h>
#include "api/core/object.h"

/* Gives a fresh wait the wait object that its owner's attributes ask for. */
int weft_wait_choose(struct weft_wait *wait, enum fi_wait_obj kind, struct fid_wait *set);
/* FI_GETWAIT and FI_GETWAITOBJ. */
int weft_wait_control(struct weft_wait *wait, int command, void *argument);

int weft_wait_set_open(struct fid_fabric *fabric, struct fi_wait_attr *attr,
		       struct fid_wait **opened);
int weft_trywait(struct fid_fabric *fabric, struct fid **fids, int count);

/* What a blocking read answers when weft_wait_until() has failed. */
static inline int weft_read_failure(int err)
{
	return err == -FI_ETIMEDOUT || err == -FI_EINTR ? -FI_EAGAIN : err;
}
