/*
 * What every link offers: reliable, ordered active messages with back-pressure, and perhaps more.
 * A link raises events only from its progress, never from a send.
 *
 * A new link is a struct weft_link_ops and a line in WEFT_LINKS. What it may call is in
 * prov/link/core/link_impl.h, and fabtests/link/dgram.c is a small example.
 *
 * Locking: the worker's lock, for all of it.
 */
#pragma once

#include <sys/uio.h>
#include <weft/base/stats.h>
#include <weft/link/mw.h>
#include <weft/link/rails.h>

struct weft_channel;
struct weft_link_set;

/* A message's header is at most this long, and its payload has at most this many pieces. */
#define WEFT_HDR_MAX 160
#define WEFT_PIECES_MAX 8
/* No link's largest payload is smaller, or larger. */
#define WEFT_PAYLOAD_MIN (8 << 10)
#define WEFT_PAYLOAD_MAX (256 << 10)
/* No message of the protocols starts with this byte, or is shorter than 8 bytes. */
#define WEFT_CHUNK_MARK 0xff
#define WEFT_TX_SLOT_SIZE 56
#define WEFT_LINK_ADDRESS_SIZE 64

enum weft_send_flags {
	/* Of a message: wakes the peer's service thread even under manual progress. */
	WEFT_URGENT = 1 << 0,
	/* Starts only when earlier reads and atomics have finished. */
	WEFT_FENCED = 1 << 1,
	/* Of an offload: somebody waits for the result, so it needs a completion of its own. */
	WEFT_SIGNALED = 1 << 2,
	/* Of a write: done only when the target's CPU can see it. */
	WEFT_REMOTE_FLUSH = 1 << 3,
	/* Of a message: its pieces stay as they are until the peer has it, or is lost. */
	WEFT_ZCOPY = 1 << 4,
	/* Of a message: another follows in this call or pass, and it may wait for that. */
	WEFT_MORE = 1 << 5,
	/* Of a message: its pieces may be read at any time, until that is revoked. */
	WEFT_ZCOPY_REVOCABLE = 1 << 6,
	/* Of a message with no payload: it may end the peer's memory window, and need not. */
	WEFT_INVALIDATE = 1 << 7,
};

/*
 * Unless it has one of the ZCOPY flags, the link is done with it when the call returns. It
 * arrives in one piece, aligned to 8 bytes.
 */
struct weft_message {
	const void *hdr;
	size_t hdr_length;
	const struct iovec *pieces;
	size_t count;
	size_t length; /* of the pieces */
	unsigned int flags;
	uint32_t invalidate; /* the rkey, with WEFT_INVALIDATE */
};

/* A header that is passed in registers, and the most that may follow it. */
struct weft_short_hdr {
	uint64_t first, second;
};

#define WEFT_SHORT_PAYLOAD_MAX 2048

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
	WEFT_OFFLOAD_KINDS,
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
	/* Holds local. Without one the link copies, at most max_copy bytes. */
	const struct weft_pin *pin;
	uint64_t operand, compare;
};

/* Packet sequence numbers have 24 bits. */
#define WEFT_PSN_MASK 0xffffffU

/* The end of a queue pair, from which on it executes nothing more for the peer. */
struct weft_stop {
	uint32_t psn; /* of the first packet that it has not executed */
	bool knows_psn;
};

/* An offload that was in flight when its queue pair broke. The peer's weft_stop may decide its fate. */
struct weft_doubt {
	bool awaits_stop;
	/* Its fate, unless the peer's PSN shows that it was not done, or nothing. */
	enum weft_offload_status status;
	uint32_t length; /* of a write or atomic; 0 if the peer's NIC has acknowledged it */
	uint32_t mtu;
	/* That many packets from this PSN on are unacknowledged, of which so many precede its own. */
	uint32_t psn, packets, preceding;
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
	uint64_t name; /* a region's key, or the id of a rendezvous send */
	bool offered;  /* it is the latter */
};

/* Whether the neighbour may read or write that many bytes of this process's. */
typedef bool weft_neighbour_check(struct weft_channel *channel,
				  const struct weft_neighbour_range *part, size_t length,
				  bool write);

/*
 * In shared memory. The side that accesses raises its flag, and then looks at the count of
 * revocations. The memory's owner raises the count, and then waits for the flag to fall. So one of
 * them always sees the other, and the owner needs no answer from a neighbour that is not running.
 */
struct weft_revoke_guard {
	_Atomic uint8_t accessing;
	_Atomic uint64_t revocations;
};

/* A link embeds this in its own state. The core fills it in once open has returned. */
struct weft_link {
	const struct weft_link_ops *ops;
	struct weft_link_set *set;
	struct weft_nic *nic; /* of a verbs link, of which each rail has its own; else NULL */
	unsigned int rail;
	unsigned int bit;	     /* its own in the set's flushing */
	struct weft_traffic traffic; /* the link counts this itself */
};

/* One link's connection to one peer, embedded likewise. It starts as zeros, and is its channel's. */
struct weft_conn {
	const struct weft_link_ops *ops;
	struct weft_channel *channel;
	union {
		size_t max_offload; /* bytes of pinned memory in one; 0 without a queue pair */
		struct weft_revoke_guard *revoke_guard; /* of a neighbour's memory */
		struct weft_ah *ah;			/* the way of datagrams to the peer */
	};
	char *tx_slot; /* where the next message may be written in place; or NULL */
	union {
		pid_t pid; /* of a neighbour; 0 if it is in another PID namespace */
		/* The peer's NIC cannot tell which of its offloads this side has refused. */
		bool blames_earlier;
		uint32_t qpn; /* of the peer's datagram queue pair */
	};
	struct weft_pair pair; /* the home pair, unless its link is a verbs link */
	bool atomics;	       /* this side's NIC can send them */
	bool single_copy : 1;  /* shm.copy works */
	bool copy_pending : 1; /* the neighbour has yet to finish its share of the last copy */
	bool copy_alone : 1;   /* the neighbour is not to be asked for a share */
};

/* What a link can do beyond messages. It has at most one of the first three. */
enum weft_link_caps {
	WEFT_CAP_SELF = 1 << 0,	       /* the peer is this very worker */
	WEFT_CAP_SHM = 1 << 1,	       /* the peer is a neighbour: weft_shm_ops */
	WEFT_CAP_OFFLOAD = 1 << 2,     /* weft_offload_ops */
	WEFT_CAP_ZCOPY = 1 << 3,       /* weft_zcopy_ops */
	WEFT_CAP_ORDERED_FIN = 1 << 4, /* a FIN cannot overtake data */
};

/* RMA and atomics that the NIC does without the target's CPU. */
struct weft_offload_ops {
	size_t max_copy; /* the longest offload without a pin; at least 4 KiB */
	/* False for back-pressure. The cookie goes back through weft_channel_offload_done(). */
	bool (*post)(struct weft_conn *conn, const struct weft_offload *offload);
	/*
	 * For the fast path, which is neither in a pass nor corked: cheaper forms of post, by kind, and
	 * of send for a message with no flags.
	 */
	bool (*post_small[WEFT_OFFLOAD_KINDS])(struct weft_conn *conn,
					       const struct weft_offload *offload);
	bool (*send_short)(struct weft_conn *conn, struct weft_short_hdr hdr, const void *bytes,
			   size_t length);
	/* Brings back soon the cookies of offloads that lacked WEFT_SIGNALED. */
	void (*force_signal)(struct weft_conn *conn);
	/* See weft_channel_bind(). */
	struct weft_mw *(*bind)(struct weft_conn *conn, const struct weft_pin *pin,
				const void *base, size_t length, bool *again);
};

/* Access to a neighbour's memory. */
struct weft_shm_ops {
	/* Sends the first bytes of tx_slot. */
	void (*commit)(struct weft_conn *conn, size_t length);
	/* During an access, copies to or from the neighbour. After a failure, some may have moved. */
	bool (*copy)(struct weft_conn *conn, const struct iovec *local,
		     struct weft_neighbour_range remote, size_t length, bool write);
	/*
	 * While copy_pending is set, the copy is not over and no other may start. This clears it once
	 * the neighbour's share is done, and then returns whether the copy is whole.
	 */
	bool (*finish_copy)(struct weft_conn *conn);
	/* Lets this side take a share of those of the neighbour's copies that pass the check. */
	void (*share_copies)(struct weft_conn *conn, weft_neighbour_check *check);
	/* Goes with each revoked rkey. The neighbour starts no access until it has that message. */
	void (*revoke)(struct weft_conn *conn);
	/* Whether the neighbour is inside this side's memory. */
	bool (*is_accessing)(struct weft_conn *conn);
};

/* For a link that keeps what it sends, and refers to zero-copy payloads in place. */
struct weft_zcopy_ops {
	/* A mark for all that the link has taken so far. Later connections have released it. */
	uint64_t (*mark)(struct weft_conn *conn);
	/* Whether it has let go of all before the mark. It has by the time an honest reply comes. */
	bool (*is_released)(struct weft_conn *conn, uint64_t mark);
	/* How many bytes it keeps until the peer confirms them. */
	size_t (*unacked)(struct weft_conn *conn);
	/* On return it will not read that memory again for a WEFT_ZCOPY_REVOCABLE message. */
	void (*revoke)(struct weft_link *link, const void *base, size_t length);
};

/*
 * For a link that can stripe over further sockets. The two that add one take it over, unless they fail.
 * A socket's tag is the place of its interface.
 */
struct weft_subflow_ops {
	/* A bit for the tag of each on which it sends. */
	unsigned int (*held)(struct weft_conn *conn);
	/* How many its link has, both ways and for all peers. */
	unsigned int (*total)(struct weft_conn *conn);
	/* Returns the number that the sending side must give to the next call. */
	int (*add_receiver)(struct weft_conn *conn, int fd, unsigned int tag);
	int (*add_sender)(struct weft_conn *conn, int fd, unsigned int tag, unsigned int number);
};

struct weft_link_ops {
	enum weft_link_kind kind;
	unsigned int caps;
	enum weft_stat peers_stat; /* counts the channels that come up on it */
	/*
	 * From WEFT_PAYLOAD_MIN to WEFT_PAYLOAD_MAX, besides the header. A multiple of 64, so that half of
	 * it holds whole atomic elements.
	 */
	size_t max_payload;

	/*
	 * A link is opened when a peer first needs it. Close comes without the lock. So does the open of
	 * a verbs link, on a thread, which may use only the set's config and add to its pollers. Only
	 * that gets a NIC.
	 */
	int (*open)(struct weft_link_set *set, struct weft_nic *nic, struct weft_link **link);
	void (*close)(struct weft_link *link);
	/* Passes what has arrived to weft_channel_deliver(). Returns how much it did. */
	unsigned int (*progress)(struct weft_link *link);

	/*
	 * The handshake calls these in this order: the client's create and prepare, the server's create,
	 * prepare and join, the client's join and start, and the server's start.
	 *
	 * prepare gives an address of at most WEFT_LINK_ADDRESS_SIZE bytes, and the other side's join
	 * takes it. The server's prepare sees the client's as offered; the client's gets NULL. Messages
	 * may arrive from the join on. Only the handshake is authenticated, so a link with a way in of
	 * its own must tie that to the handshake, as by a nonce in its address.
	 *
	 * prepare and join may give -FI_EAGAIN, and are then called again in a millisecond. After any
	 * other error the next link is tried, but an error from start ends the channel.
	 *
	 * A connection serves one offer. To go on after a break, or on another link, the channel quiesces
	 * and destroys it, and creates the next.
	 */
	int (*create)(struct weft_link *link, struct weft_conn **conn);
	int (*prepare)(struct weft_conn *conn, void *address, const void *offered);
	int (*join)(struct weft_conn *conn, const void *address);
	/* From here on messages may leave. To keep the handshake's socket, it sets *fd to -1. */
	int (*start)(struct weft_conn *conn, int *fd);
	/* False for back-pressure. */
	bool (*send)(struct weft_conn *conn, const struct weft_message *message);
	/* Whether everything sent has reached the peer's host. */
	bool (*drained)(struct weft_conn *conn);
	/*
	 * Stops the connection, and is called until it gives true. By then every cookie is back, all that
	 * was confirmed to the peer is delivered, and all that the peer has not confirmed is handed back:
	 * see link_impl.h. Only self has none.
	 */
	bool (*quiesce)(struct weft_conn *conn);
	void (*destroy)(struct weft_conn *conn);

	/* The following calls are optional. */

	/* False if the link cannot lead to that endpoint. Without it, the link is offered to all. */
	bool (*reaches)(const struct weft_name *name);
	/* Ends a pass, and sends what was held back. Returns how much it did. */
	unsigned int (*flush)(struct weft_link *link);
	/* Sends what was held outside a pass, and raises no event. Returns how much left. */
	unsigned int (*send_batch)(struct weft_link *link);
	/*
	 * For a link whose descriptor is not readable by itself when something arrives: makes it so for
	 * the next event, or for the next urgent one.
	 */
	void (*arm)(struct weft_link *link, bool urgent_only);
	/*
	 * Needed by a verbs link. While it is dormant, its next completion shows in control_fds. Saying
	 * so again asks for the next.
	 */
	void (*set_dormant)(struct weft_link *link, bool dormant);
	/* For timers: see weft_progress_tick_at(). */
	void (*tick)(struct weft_link *link);
	/*
	 * On the client, between join and start: sends probes as they are due, which the server's link
	 * answers. It is called about every millisecond, with passes in between, until all have passed.
	 */
	enum weft_probe_result (*probe)(struct weft_conn *conn);
	/*
	 * The worker has begun to wait for the peer, with no message either way. For a link that would
	 * otherwise not notice the peer's death then.
	 */
	void (*keepalive)(struct weft_conn *conn);
	/* Tells the peer that this side is closing. Without it, a close looks like a death. */
	void (*send_fin)(struct weft_conn *conn);
	/*
	 * Once the connection has ended: whether the peer is known to have read all that was sent.
	 * Without it, sends that the peer has not acknowledged are reported as perhaps lost.
	 */
	bool (*was_read)(struct weft_conn *conn);
	/* Adds to its traffic what it has had no time to count. */
	void (*update_traffic)(struct weft_link *link);

	/* Each is filled in whole if the link has its cap, and is otherwise unused. */
	struct weft_offload_ops offload;
	struct weft_shm_ops shm;
	struct weft_zcopy_ops zcopy;
	/* Likewise if it calls weft_channel_ask_for_subflows(). */
	struct weft_subflow_ops subflows;
};

static inline void weft_neighbour_access_end(struct weft_conn *conn)
{
	atomic_store_explicit(&conn->revoke_guard->accessing, false, memory_order_release);
}

/*
 * Until the end, this side's CPU may touch the neighbour's memory. It fails unless this side has
 * received as many revocations as the neighbour has made.
 */
static inline bool weft_neighbour_access_begin(struct weft_conn *conn, uint64_t revocations)
{
	struct weft_revoke_guard *revoke_guard = conn->revoke_guard;

	atomic_store(&revoke_guard->accessing, true);
	if (likely(atomic_load(&revoke_guard->revocations) == revocations))
		return true;
	weft_neighbour_access_end(conn);
	return false;
}

static inline bool weft_conn_quiesce(struct weft_conn *conn)
{
	return !conn->ops->quiesce || conn->ops->quiesce(conn);
}

static inline uint64_t weft_zcopy_mark(struct weft_conn *conn)
{
	return conn->ops->caps & WEFT_CAP_ZCOPY ? conn->ops->zcopy.mark(conn) : 0;
}

static inline bool weft_zcopy_is_released(struct weft_conn *conn, uint64_t mark)
{
	return !(conn->ops->caps & WEFT_CAP_ZCOPY) || conn->ops->zcopy.is_released(conn, mark);
}

static inline size_t weft_zcopy_unacked(struct weft_conn *conn)
{
	return conn->ops->caps & WEFT_CAP_ZCOPY ? conn->ops->zcopy.unacked(conn) : 0;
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
