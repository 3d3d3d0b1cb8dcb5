/*
 * Connected endpoints. A cm adds an event queue to a rig endpoint, whose domain, completion queue
 * and window its connections use.
 *
 *	RIG_TEST_ALL(calls, connect, CLIENT_SERVER)
 *	{
 *		struct fid_ep *ep = cm_establish(rig);
 *
 *		cm_exchange_words(rig, ep);
 *		cm_disconnect(rig, ep);
 *	}
 *
 * Ownership: the thread that opened the rig endpoint.
 */
#pragma once

#include "peers.h"

#define CM_DATA_MAX 256
/* Options for two ranks that each have a rig->cm. The server's listens. */
#define CLIENT_SERVER .ranks = 2, .client_server = true, .ep.caps = ALL_CLASSES

enum {
	CLIENT,
	SERVER
};

struct cm {
	struct rig_ep *ep;
	struct fi_info *info;
	struct fid_eq *eq;
	struct fid_pep *pep;	 /* or NULL */
	struct fid_ep *srx;	 /* or NULL; new endpoints are bound to it */
	char name[RIG_NAME_MAX]; /* the passive endpoint's, here or at the server */
};

/* An event, or an error entry. */
struct cm_event {
	int err;
	uint32_t kind;
	struct fid *fid;
	struct fi_info *info;
	size_t length;
	char data[CM_DATA_MAX];
	char text[256];
};

/* The rig calls these around the body. No event may be left at the end. */
void cm_set_up(struct rig *rig);
void cm_tear_down(struct rig *rig);

void cm_open(struct cm *cm, struct rig_ep *ep, const struct rig_ep_options *options);
void cm_listen(struct cm *cm);
/* Both ranks call this, and the client learns the server's name. */
void cm_publish(struct rig *rig);
void cm_close(struct cm *cm);

/* Bound, and not enabled. Its context is the cm. */
struct fid_ep *cm_endpoint(struct cm *cm, struct fi_info *info);
/* These two leave the outcome to an event. The second frees the request's info. */
struct fid_ep *cm_connect(struct cm *cm, const void *data, size_t length);
struct fid_ep *cm_accept(struct cm *cm, const struct cm_event *request);
/* Both ranks call this, and get the two ends of a connection on the link under test. */
struct fid_ep *cm_establish(struct rig *rig);
/* Likewise: the client closes its end, and the server its own once it has heard of that. */
void cm_disconnect(struct rig *rig, struct fid_ep *ep);

/* Takes the next event or error. A negative time has no limit, and 0 only polls. */
bool cm_poll(struct cm *cm, struct cm_event *event, int milliseconds);
struct cm_event cm_next_event(struct cm *cm, uint32_t kind, const struct fid *fid);
struct cm_event cm_next_error(struct cm *cm, const struct fid_ep *ep, int err, const char *words);

/* The next entry must be that event, or that error with these words in its text. */
#define cm_expect(cm, kind, object) RIG_HERE(cm_next_event(cm, kind, &(object)->fid))
#define cm_request(cm) cm_expect(cm, FI_CONNREQ, (cm)->pep)
#define cm_error(...) RIG_HERE(cm_next_error(__VA_ARGS__))

/* The rig endpoint with a connection in place of its own, for the calls of op.h. */
struct rig_ep cm_view(const struct cm *cm, struct fid_ep *connected);
/* Both ranks call this: a word goes from the client to the server, and one comes back. */
void cm_exchange_words(struct rig *rig, struct fid_ep *connected);
