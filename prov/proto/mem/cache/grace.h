/*
 * A grace period, as in RCU. It is over once each other thread of the process has been seen asleep
 * or in user mode, so none is still in the middle of an earlier madvise. Nobody waits for it.
 *
 * Locking: the caller's. All zeroes is one that is over.
 */
#pragma once

#include <sys/types.h>
#include <weft/base/compiler.h>

struct weft_grace {
	struct weft_grace_thread *threads; /* those not seen yet */
	size_t count, room;
};

/* It leaves out the caller and one more thread. False if the threads cannot be listed. */
bool weft_grace_begin(struct weft_grace *grace, pid_t left_out);
bool weft_grace_is_over(struct weft_grace *grace);
void weft_grace_end(struct weft_grace *grace);
