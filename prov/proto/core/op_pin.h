/*
 * Letting the NIC at an operation's buffers. One that has no descriptor gets its pin from the
 * registration cache. Registering is slow, so it is left to whoever next holds the worker's lock and
 * can drop it: the caller's post or poll, or else the service thread. The operation waits meanwhile.
 */
#pragma once

#include "op.h"

/* Up to this, copying a buffer costs less than looking it up and a rendezvous. */
#define WEFT_COPY_MAX (32 << 10)

/* Both are NULL or false if the buffer has to be copied. */
struct weft_found_pin {
	const struct weft_pin *pin;
	bool later;
};

/*
 * For what is left of the buffer at that index of a list of the operation's. Asks the cache at most
 * once. It shortens a buffer that is pinned in pieces, and may stamp one that is to be read into.
 */
struct weft_found_pin weft_op_pin(struct weft_op *op, size_t index, struct iovec *buffer,
				  unsigned int access);
/* For a read with stamps that the NIC has finished. False if it has to be read again, without its pins. */
bool weft_op_check_stamps(struct weft_op *op);
/* Tells the cache of buffers that are being copied, so that their next use is known as a reuse. */
void weft_op_note_copied(struct weft_op *op, const struct weft_buffers *buffers);
/*
 * Gives the peer's NIC the right to read the one source buffer, until the operation ends. Sets
 * readable if it can. False if it has to be called again later.
 */
bool weft_op_expose(struct weft_op *op);
void weft_op_unpin(struct weft_op *op);
/* For a region that closes under sends that use it. */
void weft_close_windows(struct weft_worker *worker, const struct weft_region *region);

/* For the owner: makes the pins that operations wait for. It exits the worker for each, and enters again. */
void weft_pins_make(struct weft_worker *worker);
/*
 * For the service thread, which must not wait to enter again: if a pin is wanted, exits the worker, makes
 * it, and returns true. That pin waits to be collected, which has to come before the next such call.
 */
bool weft_pins_exit_and_make(struct weft_worker *worker);
void weft_pins_collect(struct weft_worker *worker);
/* For a close or exit(): the operations that wait for a pin are copied. */
void weft_pins_refuse(struct weft_worker *worker);

static inline bool weft_op_has_window(const struct weft_op *op)
{
	return op->is.pinned && op->pins.window;
}
