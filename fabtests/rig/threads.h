/*
 * An endpoint for several threads: a plain one, or a pair of contexts of a scalable one, with its
 * own queue and counter. Its threads exchange every kind of operation with those of the next rank.
 *
 * Locking: each call is made under the mutex that the endpoint names for the object, if any.
 */
#pragma once

#include <pthread.h>
#include <stdalign.h>
#include <stdatomic.h>
#include "rig.h"

#define MT_CAPS (ALL_CLASSES | FI_NAMED_RX_CTX | FI_DIRECTED_RECV | FI_SOURCE)
#define CONTEXTS 2
/* A rendezvous on every link. */
#define MT_BYTES (80 * KIB)

enum mt_object {
	MT_TX,
	MT_RX,
	MT_CQ,
	MT_CNTR,
	MT_CONTROL,
	MT_OBJECTS,
};

struct mt_ep {
	struct rig_ep *home; /* has the domain and the window */
	struct fid_av *av;
	struct fid_ep *scalable; /* or NULL */
	struct fid_ep *tx, *rx;
	struct fid_cq *cq;
	struct fid_cntr *cntr; /* of reads and fetches */
	fi_addr_t self, peer;

	pthread_mutex_t *mutex[MT_OBJECTS];
	bool sleeps;
	int cntr_timeout;
	_Atomic uint64_t counted;
};

/* An operation's context. Whichever thread takes the entry ends it. */
struct mt_request {
	atomic_bool ended;
	int err;
};

struct mt_thread {
	struct mt_ep *mt;
	uint64_t tag;
	size_t area; /* MT_BYTES of the peer's window that are this thread's alone */
	size_t sum;  /* the word of that window to which each round adds one */
	uint64_t round;
	alignas(64) char out[MT_BYTES], in[MT_BYTES];
};

/* Every rank calls these, before it starts threads and after it has joined them. */
void mt_open_plain(struct mt_ep *mt, struct rig *rig, struct rig_ep *home);
void mt_open_contexts(struct mt_ep mt[CONTEXTS], struct rig *rig, struct rig_ep *home);
void mt_close(struct mt_ep *eps, size_t count);

void mt_lock(struct mt_ep *mt, enum mt_object object);
void mt_unlock(struct mt_ep *mt, enum mt_object object);
/* Ends the request of one entry, or else gives way to other threads. */
void mt_poll(struct mt_ep *mt);
/* Returns the operation's error. */
int mt_await(struct mt_ep *mt, struct mt_request *request);

#define mt_call(mt, object, call)                            \
	({                                                   \
		mt_lock(mt, object);                         \
		__typeof__(call) mt_result = RIG_HERE(call); \
		mt_unlock(mt, object);                       \
		mt_result;                                   \
	})

#define mt_post(mt, object, call)                                                   \
	do {                                                                        \
		ssize_t mt_status;                                                  \
		rig_wait_for("room for " #call,                                     \
			     (mt_status = mt_call(mt, object, call)) == -FI_EAGAIN) \
			mt_poll(mt);                                                \
		rig_equal_at(__FILE__, __LINE__, #call, mt_status, 0);              \
	} while (0)

/* Messages to the peer and to itself, a write, a read and an add, all checked. */
void mt_round(struct mt_thread *self, const struct rig_remote *window);
