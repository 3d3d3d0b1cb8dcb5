/*
 * A progress engine: its connections, and the operations that go out and come in on them. An
 * endpoint has one for each context index, and connected endpoints share theirs.
 *
 * Ownership: the endpoint's. What is bound to it stays open until it has closed.
 * Locking: one owner lock, which all of these take. Open, start and close race with no other call
 * on the same worker.
 */
#pragma once

#include <weft/link/listener.h>
#include <weft/proto/ep_state.h>

struct weft_av_table;
struct weft_link_events;
struct weft_mem_domain;
struct weft_wait;
struct weft_worker;

struct weft_worker_attr {
	struct weft_ep_state_attr ep;
	bool background;		       /* FI_PROGRESS_AUTO */
	const struct weft_link_events *events; /* NULL for the usual ones */
};

int weft_worker_open(struct weft_mem_domain *md, const struct weft_worker_attr *attr,
		     struct weft_worker **opened);
/* The one that all its peers share. */
struct weft_ep_state *weft_worker_ep_state(struct weft_worker *worker);
/* These two are for peers that it meets from now on. */
void weft_worker_set_tclass(struct weft_worker *worker, uint32_t tclass);
void weft_worker_permit_shared_memory(struct weft_worker *worker, bool permitted);
/* From here on it posts, and peers reach it. A shared one has no AV table. */
int weft_worker_start(struct weft_worker *worker, struct weft_listener *listener,
		      unsigned int ctx_index, struct weft_av_table *av);
/*
 * Detach it from every wait first. Nothing completes any more; it waits for what has completed to
 * leave while the peer lives, and a bounded time for the rest.
 */
void weft_worker_close(struct weft_worker *worker);

/*
 * For a worker whose other side stays open, once this side's queue and counters are unbound: on
 * return none of its buffers is touched again. Rendezvous sends are cancelled. What else is under
 * way gets a bounded time to finish, and then costs its connection.
 */
void weft_worker_end_side(struct weft_worker *worker, enum weft_side side);

/* The same wait as a close's, for all of the process's. Nothing can be posted afterwards. */
void weft_workers_at_exit(void);
/* The name has left that AV table: closes the connections to it, once they are at rest. */
void weft_md_forget_name(struct weft_mem_domain *md, const struct weft_av_table *av,
			 const struct weft_name *name);

/* After the start. Attachments are counted; after the last detach that wait leaves it alone. */
int weft_worker_attach(struct weft_worker *worker, struct weft_wait *wait);
void weft_worker_detach(struct weft_worker *worker, struct weft_wait *wait);
