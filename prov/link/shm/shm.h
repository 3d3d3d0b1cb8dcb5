/*
 * The shm link, between processes of one user on one host.
 *
 * A ring that has been busy lately is hot, and is polled. The others are cold, and their writers
 * ring the doorbell, so idle neighbours cost a poll nothing. A Unix socket to each neighbour brings
 * the files, wakes a sleeper, and tells of the neighbour's end.
 */
#pragma once

#include "copy_nt.h"
#include "layout.h"
#include "link/core/link_impl.h"

struct shm_conn {
	struct weft_conn conn;
	struct shm_link *link;
	struct shm_ring *in, *out;
	uint32_t shared_written;
	bool has_shared_slot;
	bool takes_turns; /* the last message received was written after all of this side's were read */
	uint8_t sent, received; /* messages, by either way */

	/* The counts run free. */
	uint32_t slots_written, bulk_written;
	uint32_t slots_limit, bulk_limit; /* how far out is known to have room */
	uint32_t urgent_awaited; /* slots_written at the last urgent message that it woke for */
	uint32_t slots_answered; /* slots_written at the last receive */
	bool streamed;		 /* the messages that were then answered made a stream */
	uint32_t slots_read, bulk_read;
	uint32_t slots_published, bulk_published;
	uint32_t sent_counted, delivered_counted; /* messages that are in the link's traffic */
	unsigned int last_active;		  /* the link's passes at the last receive */
	struct weft_list hot;
	struct shm_filler filler;
	weft_neighbour_check *may_access; /* NULL until this side has exposed anything */
	unsigned int solo_copies;	  /* before the neighbour is asked to help again */
	bool unhelped;			  /* the last time that it was asked */
	uint32_t shares;		  /* chunks of the last job that it has claimed */
	bool own_part_failed;		  /* one of the others has failed */
	uint64_t alive_until;		  /* its process is taken to be there */

	struct shm_doorbell *doorbell; /* the neighbour's */
	uint32_t own_bell, their_bell;
	uint64_t woken_for; /* which of its sleeps */

	struct shm_pair *pair;
	int socket;
	bool is_client;
	bool started, hung_up;
	bool access_ended; /* the neighbour has left this side's memory for good */
	uint64_t cookie;
	struct shm_address theirs;
	struct weft_watch end_watch, bell_watch;
};

struct shm_link {
	struct weft_link link;
	struct shm_doorbell *doorbell;
	struct weft_list hot;
	unsigned int passes;

	int doorbell_fd;
	struct weft_poller bells; /* the sockets, for their wake-up bytes */
	bool wakes_control;	  /* bells is among the link set's control_fds too */
	struct shm_conn **conns;  /* by bell */
	uint32_t capacity;

	/* See cma.c. The buffer is from malloc, or NULL until it is needed. */
	bool cpu_aliases;
	char *bounce;
};

static inline struct shm_conn *shm_conn_of(struct weft_conn *conn)
{
	return weft_container(conn, struct shm_conn, conn);
}

static inline struct shm_slot *shm_next_slot(struct shm_conn *conn, bool urgent)
{
	return conn->has_shared_slot && conn->takes_turns && !urgent ?
		       &conn->pair->shared_slot :
		       shm_slot_at(conn->out, conn->slots_written);
}

static inline void shm_update_tx_slot(struct shm_conn *conn)
{
	conn->conn.tx_slot = likely(conn->slots_written != conn->slots_limit) ?
				     shm_next_slot(conn, false)->message :
				     NULL;
}

/* So many messages with no answer make a stream. */
#define SHM_STREAM_MIN 3

static inline bool shm_is_stream(const struct shm_conn *conn)
{
	return conn->slots_written - conn->slots_answered >= SHM_STREAM_MIN;
}

static inline bool shm_has_helped(const struct shm_conn *conn)
{
	return conn->out->job.helped >= conn->shares;
}

/* doorbell.c */
/* Has a neighbour that is polling look at this side's ring. One that sleeps is left alone. */
void weft_shm_hint(struct shm_conn *conn);
void weft_shm_ring_doorbell(struct shm_conn *conn);
/* Follows an urgent message. */
void weft_shm_notify_urgent(struct shm_conn *conn);

/* Comes after a sequentially consistent store: the reader either sees that, or is seen to be cold. */
static inline void shm_notify(struct shm_conn *conn)
{
	if (unlikely(atomic_load(&conn->out->cold)))
		weft_shm_ring_doorbell(conn);
}

/* write.c */
bool weft_shm_send(struct weft_conn *base, const struct weft_message *message);
void weft_shm_commit(struct weft_conn *base, size_t length);

/* read.c */
unsigned int weft_shm_progress(struct weft_link *base);
void weft_shm_arm(struct weft_link *base, bool urgent_only);
bool weft_shm_was_read(struct weft_conn *base);
void weft_shm_make_hot(struct shm_conn *conn);

/* connect.c */
int weft_shm_open_doorbell(struct shm_link *link);
int weft_shm_prepare(struct weft_conn *base, void *address, const void *offered);
int weft_shm_join(struct weft_conn *base, const void *address);
/* The server's last step. Harmless for the client. */
int weft_shm_finish_connect(struct shm_conn *conn);
/* Back to how it was created. */
void weft_shm_reset(struct shm_conn *conn);

/* cma.c */
bool weft_shm_cpu_aliases(void);
void weft_shm_probe_cma(struct shm_conn *conn);
bool weft_shm_copy(struct weft_conn *base, const struct iovec *local,
		   struct weft_neighbour_range remote, size_t length, bool write);
bool weft_shm_finish_copy(struct weft_conn *base);
/* Returns how many chunks of the neighbour's job it took. */
unsigned int weft_shm_help(struct shm_conn *conn);

/* revoke.c */
bool weft_shm_has_ended(const struct shm_conn *conn);
bool weft_shm_is_accessing(struct weft_conn *base);
void weft_shm_revoke(struct weft_conn *base);
bool weft_shm_quiesce(struct weft_conn *base);
