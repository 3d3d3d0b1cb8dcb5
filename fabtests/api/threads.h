/*
 * A station is an endpoint, or a pair of contexts of a scalable one, with its own queue and counter.
 * Workers on it exchange every kind of operation with their twins in the next rank.
 *
 * Locking: each call is made under the mutex that the station names for the object, if any.
 */
#pragma once

#include <pthread.h>
#include <stdalign.h>
#include <stdatomic.h>
#include "extras.h"

#define STATION_CAPS (ALL_CLASSES | FI_NAMED_RX_CTX | FI_DIRECTED_RECV | FI_SOURCE)
#define CONTEXTS 2
/* A rendezvous on every link. */
#define WORKER_BYTES (80 * KIB)

enum station_object {
	STATION_TX,
	STATION_RX,
	STATION_CQ,
	STATION_CNTR,
	STATION_CONTROL,
	STATION_OBJECTS,
};

struct station {
	struct rig_ep *home; /* has the domain and the window */
	struct fid_av *av;
	struct fid_ep *scalable; /* or NULL */
	struct fid_ep *tx, *rx;
	struct fid_cq *cq;
	struct fid_cntr *cntr; /* of reads and fetches */
	fi_addr_t self, twin;

	pthread_mutex_t *mutex[STATION_OBJECTS];
	bool sleeps;
	int cntr_timeout;
	_Atomic uint64_t counted;
};

/* An operation's context. Whichever thread takes the entry ends it. */
struct ticket {
	atomic_bool ended;
	int err;
};

struct worker {
	struct station *station;
	uint64_t tag;
	size_t area; /* WORKER_BYTES of the twin's window that are this worker's alone */
	size_t sum;  /* the word of that window to which each round adds one */
	uint64_t round;
	alignas(64) char out[WORKER_BYTES], in[WORKER_BYTES];
};

/* Every rank calls these, before it starts threads and after it has joined them. */
void station_open_plain(struct station *station, struct rig *rig, struct rig_ep *home);
void station_open_contexts(struct station station[CONTEXTS], struct rig *rig, struct rig_ep *home);
void stations_close(struct station *stations, size_t count);

void station_lock(struct station *station, enum station_object object);
void station_unlock(struct station *station, enum station_object object);
/* Ends the ticket of one entry, or else gives way to other threads. */
void station_poll(struct station *station);
/* Returns the operation's error. */
int station_await(struct station *station, struct ticket *ticket);

#define station_call(station, object, call)                       \
	({                                                        \
		station_lock(station, object);                    \
		__typeof__(call) station_result = RIG_HERE(call); \
		station_unlock(station, object);                  \
		station_result;                                   \
	})

#define station_post(station, object, call)                                                  \
	do {                                                                                 \
		ssize_t station_status;                                                      \
		while ((station_status = station_call(station, object, call)) == -FI_EAGAIN) \
			station_poll(station);                                               \
		rig_equal_at(__FILE__, __LINE__, #call, station_status, 0);                  \
	} while (0)

/* Messages to the twin and to itself, a write, a read and an add, all checked. */
void worker_round(struct worker *worker, const struct rig_remote *window);
