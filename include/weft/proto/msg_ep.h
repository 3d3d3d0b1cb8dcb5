/*
 * A connected endpoint's share of a worker. It has one peer, once in its life.
 *
 * Ownership: the endpoint's, and closed before its worker.
 * Locking: these take the worker's owner lock, under which the events come too.
 */
#pragma once

#include <weft/link/conn_request.h>
#include <weft/proto/worker.h>

struct weft_msg_ep;

/* Nothing is under way any more when it ends, and its own receive queue has no receives. */
struct weft_msg_ep_events {
	void (*opened)(void *owner, const struct weft_private_data *answer);
	void (*closed)(void *owner);
	/* In place of both. The error is positive. */
	void (*failed)(void *owner, int error, const char *text,
		       const struct weft_private_data *answer);
};

/*
 * A worker for connections alone, always with background progress, since their ends must be noticed
 * while the application waits for events. Its connections use the receive queue; without one each
 * has its own.
 */
int weft_worker_open_shared(struct weft_mem_domain *md, struct weft_rxq *rxq,
			    struct weft_worker **made);
/* For an event queue. */
void weft_worker_visit(struct weft_worker *worker, enum weft_cm_poll how);

int weft_msg_ep_open(struct weft_worker *worker, const struct weft_ep_state_attr *attr,
		     const struct weft_msg_ep_events *events, void *owner,
		     struct weft_msg_ep **made);
struct weft_ep_state *weft_msg_ep_state(struct weft_msg_ep *msg_ep);

/* One of these two, once. After 0, events tell the rest. A source's port of 0 is any. */
int weft_msg_ep_request(struct weft_msg_ep *msg_ep, const struct weft_name *source,
			const struct weft_name *destination, const struct weft_private_data *data);
/* Takes the request also when it fails. */
int weft_msg_ep_accept(struct weft_msg_ep *msg_ep, struct weft_conn_request *request,
		       const struct weft_private_data *data);
/* Of a request, in network order. */
uint16_t weft_msg_ep_source_port(struct weft_msg_ep *msg_ep);

/*
 * It waits as a worker's close does, and cancels what is left. On return the last
 * event has come, and the peer reaches no memory through it.
 */
void weft_msg_ep_shut_down(struct weft_msg_ep *msg_ep);
/* The same without completions or events. Detach the worker from its waits first. */
void weft_msg_ep_close(struct weft_msg_ep *msg_ep);
