/* What all of libfabric's objects have in common, and the answer to the calls that one lacks. */
#pragma once

#include <rdma/fi_cm.h>

#include <weft/base/compiler.h>
#include "compat.h"

static inline struct fid weft_fid(size_t fclass, void *context, struct fi_ops *ops)
{
	return (struct fid){ .fclass = fclass, .context = context, .ops = ops };
}

/* An object is known by its table, which tells it from another provider's too. Else NULL. */
static inline void *weft_fid_if(const struct fid *fid, const struct fi_ops *ops)
{
	return fid && fid->ops == ops ? (void *)fid : NULL;
}

int weft_no_bind(struct fid *fid, struct fid *other, uint64_t flags);
int weft_no_control(struct fid *fid, int command, void *argument);
int weft_no_ops_open(struct fid *fid, const char *name, uint64_t flags, void **ops, void *context);
int weft_no_ops_set(struct fid *fid, const char *name, uint64_t flags, void *ops, void *context);

/* tostr stays NULL: fi_tostr checks for that, and then prints the address. */
#define WEFT_FID_OPS(close_call, bind_call, control_call, ops_open_call)                           \
	{                                                                                          \
		.size = sizeof(struct fi_ops), .close = (close_call), .bind = (bind_call),         \
		.control = (control_call), .ops_open = (ops_open_call), .ops_set = weft_no_ops_set \
	}

int weft_no_getpeer(struct fid_ep *ep, void *address, size_t *size);
int weft_no_connect(struct fid_ep *ep, const void *address, const void *data, size_t length);
int weft_no_listen(struct fid_pep *pep);
int weft_no_accept(struct fid_ep *ep, const void *data, size_t length);
int weft_no_reject(struct fid_pep *pep, struct fid *handle, const void *data, size_t length);
int weft_no_shutdown(struct fid_ep *ep, uint64_t flags);
int weft_no_join(struct fid_ep *ep, const void *address, uint64_t flags, struct fid_mc **group,
		 void *context);

extern struct fi_ops_collective weft_no_collectives;

/* For fi_cq_strerror and fi_eq_strerror: the copy in buffer if there is one, else text itself. */
const char *weft_copy_text(const char *text, char *buffer, size_t size);

/* The answer to fi_open_ops, for an object with one extension. */
int weft_open_extension(const char *own_name, void *own_ops, const char *name, uint64_t flags,
			void **ops);
