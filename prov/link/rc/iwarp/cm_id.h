/* One queue pair's connection through rdma_cm, and what a link's connections share. */
#pragma once

#include "link/rc/rc.h"
#include "link/verbs/resolver.h"
#include "event_channel.h"

/* rdma_cm picks a port without asking TCP, whose sockets Soft-iWARP uses, so that may be taken. */
#define RC_PORT_TRIES 8

enum rc_cm_state {
	RC_CM_IDLE,
	RC_CM_AWAITED, /* the passive side knows the peer, whose request has yet to come */
	RC_CM_RESOLVING,
	RC_CM_CONNECTING, /* rdma_destroy_id() would wait for the driver's verdict */
	RC_CM_CONNECTED,
	RC_CM_ENDED,
};

/* Ownership: its connection's. One that is given up while it connects is the link's, with its queue pair. */
struct rc_cm_id {
	struct weft_list node;
	struct rc_cm *cm;
	struct rc_conn *conn; /* NULL once it is given up */
	struct ibv_qp *qp;
	struct rdma_cm_id *id; /* or NULL */
	enum rc_cm_state state;
	bool passive;
	uint8_t tos;
	uint8_t read_depth;
	/* Each side shows the other the one that it was told in the handshake. */
	uint64_t secret, peer_secret;

	/* The active side's. */
	union weft_sockaddr local, remote;
	unsigned int tries;
	int resolve_milliseconds;
	bool has_thread;
	struct weft_resolver thread;
};

struct rc_cm {
	struct rc_link *link;
	struct weft_event_channel events;
	struct weft_watch watch;
	bool watched;
	struct weft_list given_up;

	struct rdma_cm_id *listener;
	union weft_sockaddr address;
	uint8_t tos;
	struct weft_map awaited; /* by secret */
};

/* Makes an id on the link's device, at that address and a free port. */
int weft_rc_cm_bind(struct rc_cm *cm, void *context, union weft_sockaddr *address, uint8_t tos,
		    struct rdma_cm_id **bound);
/* Harmless for NULL, which it leaves. */
void weft_rc_cm_destroy(struct rdma_cm_id **id);
/* The parameters point into the id. */
struct rdma_conn_param weft_rc_cm_params(const struct rc_cm_id *id);
/* Gives 0 if the private data is too short to hold one. */
uint64_t weft_rc_cm_shown_secret(const struct rdma_conn_param *params);
/* The peer has shown the secret, so its messages count from here on. */
int weft_rc_cm_admit(struct rc_cm_id *id);
/* The queue pair breaks once the completions before this have been taken. */
void weft_rc_cm_end(struct rc_cm_id *id, int err);
