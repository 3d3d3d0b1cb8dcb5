/*
 * What every link offers: reliable, ordered active messages with back-pressure, and perhaps
 * offloads. A link raises events only from its progress, never from a send.
 *
 * Locking: the hub's lock, for all of it.
 */
#pragma once

#include <sys/uio.h>
#include <weft/base/stats.h>
#include <weft/link/nic.h>

struct weft_channel;
struct weft_link_set;

/* A message's head is at most this long, and its payload has at most this many pieces. */
#define WEFT_HDR_MAX 160
#define WEFT_PIECES_MAX 8
/* No link's payload is larger. */
#define WEFT_PAYLOAD_MAX (256 << 10)
#define WEFT_TX_SLOT_SIZE 56
#define WEFT_LINK_ADDRESS_SIZE 64

enum weft_send_flags {
	/* Of a message: wakes the peer's service thread even under manual progress. */
	WEFT_URGENT = 1 << 0,
	/* Starts only when earlier reads and atomics have finished. */
	WEFT_FENCED = 1 << 1,
	/* Of an offload: somebody waits for the result, so it must not wait for company. */
	WEFT_SIGNALED = 1 << 2,
	/* Of a write: done only when the target's CPU can see it. */
	WEFT_REMOTE_FLUSH = 1 << 3,
	/* Of a message: its pieces stay as they are until the peer has it, or is lost. */
	WEFT_ZCOPY = 1 << 4,
	/* Of a message: another follows in this call or pass, and it may wait for that. */
	WEFT_MORE = 1 << 5,
	/* Of a message: its pieces may be read at any time, until the link is told to give them back. */
	WEFT_ZCOPY_REVOCABLE = 1 << 6,
};

/*
 * Unless it is steady or borrowed, the link is done with it when the call returns. It arrives
 * aligned to 8 bytes.
 */
struct weft_message {
	const void *hdr;
	size_t hdr_length;
	const struct iovec *pieces;
	size_t count;
	size_t length; /* of the pieces */
	unsigned int flags;
};

/* Where the payload of a message that is still arriving belongs. Valid until the lock is dropped. */
struct weft_recv_iov {
	size_t hdr_length;
	size_t count;
	struct iovec pieces[WEFT_PIECES_MAX];
};

enum weft_offload_kind {
	WEFT_OFFLOAD_WRITE,
	WEFT_OFFLOAD_READ,
	WEFT_OFFLOAD_ADD,
	WEFT_OFFLOAD_SWAP,
};

struct weft_offload {
	enum weft_offload_kind kind;
	unsigned int flags;
	void *cookie; /* comes back exactly once, in posting order */
	uint64_t iova;
	uint32_t rkey;
	/* The data, or where an atomic's old value goes (NULL: nowhere). */
	void *local;
	size_t length;
	/* Holds local. Without one the link copies, at most max_payload bytes. */
	const struct weft_pin *pin;
	uint64_t operand, compare;
};

enum weft_offload_status {
	WEFT_OFFLOAD_DONE,
	WEFT_OFFLOAD_NOT_DONE, /* the target's memory is unchanged, and it may be tried again */
	WEFT_OFFLOAD_UNKNOWN,
};

/* What has crossed a path and been answered. */
enum weft_probe_result {
	WEFT_PROBE_NO_ANSWER,
	WEFT_PROBE_SMALL_ONLY,
	WEFT_PROBE_OK, /* packets of the path's MTU too, both ways */
};

/* A part of a process's memory, and what entitles its neighbour to reach that. */
struct weft_neighbour_range {
	uint64_t address;
	uint64_t name; /* a region's key, or an offer's id */
	bool offered;
};

/* Whether the neighbour may read or write that many bytes of this process's. */
typedef bool weft_neighbour_check(struct weft_channel *channel,
				  const struct weft_neighbour_range *part, size_t length,
				  bool write);

struct weft_link {
	const struct weft_link_ops *ops;
	struct weft_link_set *set;
};

/*
 * In shared memory. A visitor raises its flag and then looks at the owner's count of revocations; the
 * owner raises the count and then waits for the flag to fall. So one of them always sees the other,
 * and the owner needs no answer from a neighbour that is not running.
 */
struct weft_revoke_guard {
	_Atomic uint8_t accessing;
	_Atomic uint64_t revocations;
};

/* One link's connection to one peer. It belongs to its channel. */
struct weft_conn {
	const struct weft_link_ops *ops;
	struct weft_channel *channel;
	union {
		size_t max_offload;			/* bytes of pinned memory in one offload */
		struct weft_revoke_guard *revoke_guard; /* to a neighbour's memory */
	};
	/* Where the next message may be written in place, for a commit; or NULL. */
	char *tx_slot;
	pid_t pid;	   /* of a neighbour; 0 if it is in another PID namespace */
	bool atomics;	   /* this side's NIC can send them */
	bool single_copy;  /* the copy call works */
	bool copy_pending; /* the neighbour has yet to finish its share of the last copy */
	bool copy_alone;   /* it is to be asked for none */
};

enum weft_link_caps {
	WEFT_CAP_SELF = 1 << 0,
	WEFT_CAP_SHM = 1 << 1,
	WEFT_CAP_OFFLOAD = 1 << 2,
	WEFT_CAP_ZCOPY = 1 << 3,
	WEFT_CAP_VERBS = 1 << 4,
};

struct weft_offload_ops {
	bool (*post)(struct weft_conn *conn, const struct weft_offload *offload);
	void (*force_signal)(struct weft_conn *conn);
};

struct weft_shm_ops {
	void (*commit)(struct weft_conn *conn, size_t length);
	bool (*copy)(struct weft_conn *conn, const struct iovec *local,
		     struct weft_neighbour_range remote, size_t length, bool write);
	bool (*finish_copy)(struct weft_conn *conn);
	void (*share_copies)(struct weft_conn *conn, weft_neighbour_check *check);
	void (*revoke)(struct weft_conn *conn);
	bool (*is_accessing)(struct weft_conn *conn);
};

struct weft_zcopy_ops {
	uint64_t (*mark)(struct weft_conn *conn);
	bool (*is_released)(struct weft_conn *conn, uint64_t mark);
	size_t (*unacked)(struct weft_conn *conn);
	void (*revoke)(struct weft_link *link, const void *base, size_t length);
};

struct weft_link_ops {
	unsigned int caps;
	enum weft_link_kind kind;
	enum weft_stat peers_stat;
	size_t max_payload;

	/* Optional. False if the link cannot lead to that endpoint, which spares an offer. */
	bool (*reaches)(const struct weft_name *name);
	/* The hub opens a link when a peer first needs it. */
	int (*open)(struct weft_link_set *set, struct weft_link **link);
	void (*close)(struct weft_link *link);
	/* Both return how much they did. The flush is optional; it ends a pass, and sends what was held back. */
	unsigned int (*progress)(struct weft_link *link);
	unsigned int (*flush)(struct weft_link *link);
	/* For a link that holds batches: sends them, and raises no event. Returns how much left. */
	unsigned int (*send_batch)(struct weft_link *link);
	/* Optional. Asks for a descriptor to be readable at the next event, or the next urgent one. */
	void (*arm)(struct weft_link *link, bool urgent_only);
	/* Optional. Comes with each round of the hub's control work, and so at each reminder. */
	void (*tick)(struct weft_link *link);

	int (*create)(struct weft_link *link, struct weft_conn **conn);
	/*
	 * For the handshake, which self does without: prepare gives this side's address and join takes the peer's,
	 * after which messages may arrive. Preparing a used connection starts to mend it. Either
	 * may give -FI_EAGAIN, and is then called again in a millisecond.
	 */
	int (*prepare)(struct weft_conn *conn, void *address, const void *offered);
	int (*join)(struct weft_conn *conn, const void *address);
	/*
	 * Optional, on the calling side between join and start: sends probes as they are due, which
	 * the joined peer's link answers. The hub calls it about every millisecond, with passes in
	 * between, until all have passed or it gives up.
	 */
	enum weft_probe_result (*probe)(struct weft_conn *conn);
	/* From here on messages may leave. Sets *fd to -1 if it keeps the handshake's socket. */
	int (*start)(struct weft_conn *conn, int *fd);
	/* Optional. The owner has begun to expect something, with no message either way. */
	void (*keepalive)(struct weft_conn *conn);
	/* Whether everything sent has reached the peer's host. */
	bool (*drained)(struct weft_conn *conn);
	/* Optional, once it has ended: whether the peer is known to have read all that was sent. */
	bool (*was_read)(struct weft_conn *conn);
	/* Optional. Tells the peer that this side is closing. */
	void (*send_fin)(struct weft_conn *conn);
	/*
	 * Optional. Stops the connection; true once every cookie is back, and every message that the
	 * peer was told has arrived is delivered. Comes before destroy.
	 */
	bool (*quiesce)(struct weft_conn *conn);
	void (*destroy)(struct weft_conn *conn);

	/* These two return false for back-pressure. */
	bool (*send)(struct weft_conn *conn, const struct weft_message *message);

	struct weft_offload_ops offload;
	struct weft_shm_ops shm;
	struct weft_zcopy_ops zcopy;
};

static inline void weft_neighbour_access_end(struct weft_conn *conn)
{
	atomic_store_explicit(&conn->revoke_guard->accessing, false, memory_order_release);
}

/*
 * Until the end, this side's CPU may touch the neighbour's memory. It fails unless this side has heard
 * as many withdrawals as the neighbour has revoked.
 */
static inline bool weft_neighbour_access_begin(struct weft_conn *conn, uint64_t withdrawals)
{
	struct weft_revoke_guard *revoke_guard = conn->revoke_guard;

	atomic_store(&revoke_guard->accessing, true);
	if (likely(atomic_load(&revoke_guard->revocations) == withdrawals))
		return true;
	weft_neighbour_access_end(conn);
	return false;
}

static inline bool weft_conn_drained(struct weft_conn *conn)
{
	return conn->ops->drained(conn);
}

static inline bool weft_conn_quiesce(struct weft_conn *conn)
{
	return !conn->ops->quiesce || conn->ops->quiesce(conn);
}

static inline bool weft_conn_was_read(struct weft_conn *conn)
{
	return conn->ops->was_read && conn->ops->was_read(conn);
}

static inline uint64_t weft_zcopy_mark(struct weft_conn *conn)
{
	return conn->ops->zcopy.mark ? conn->ops->zcopy.mark(conn) : 0;
}

static inline bool weft_zcopy_is_released(struct weft_conn *conn, uint64_t mark)
{
	return !conn->ops->zcopy.is_released || conn->ops->zcopy.is_released(conn, mark);
}

static inline size_t weft_zcopy_unacked(struct weft_conn *conn)
{
	return conn->ops->zcopy.unacked ? conn->ops->zcopy.unacked(conn) : 0;
}

static inline bool weft_neighbour_copy(struct weft_conn *conn, const struct iovec *local,
				       struct weft_neighbour_range remote, size_t length,
				       bool write)
{
	return conn->ops->shm.copy(conn, local, remote, length, write);
}

static inline bool weft_neighbour_finish_copy(struct weft_conn *conn)
{
	return conn->ops->shm.finish_copy(conn);
}

static inline void weft_neighbour_share_copies(struct weft_conn *conn, weft_neighbour_check *check)
{
	conn->ops->shm.share_copies(conn, check);
}

static inline void weft_neighbour_revoke(struct weft_conn *conn)
{
	conn->ops->shm.revoke(conn);
}

static inline bool weft_neighbour_is_accessing(struct weft_conn *conn)
{
	return conn->ops->shm.is_accessing(conn);
}
