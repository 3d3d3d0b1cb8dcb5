/*
 * What a completion queue or a counter needs to make progress and to sleep: the transports that
 * feed it, and a descriptor.
 *
 * Locking: the lock over the transports is taken before any transport's own.
 */
#pragma once

#include <rdma/fabric.h>
#include <weft/base/lock.h>

struct weft_transport;

struct weft_wait {
	struct weft_lock lock;
};
