/*
 * What the tests of connected endpoints share. A desk adds an event queue to a rig endpoint, whose
 * domain, completion queue and window its connections use.
 *
 * Ownership: the thread that opened the rig endpoint.
 */
#pragma once

#include "peers/common.h"

#define CM_DATA_MAX 256

enum {
	CLIENT,
	SERVER
};

struct desk {
	struct rig_ep *ep;
	struct fi_info *info;
	struct fid_eq *eq;
	struct fid_pep *pep;	 /* or NULL */
	struct fid_ep *srx;	 /* or NULL; new endpoints are bound to it */
	char name[RIG_NAME_MAX]; /* the passive endpoint's, here or at the server */
};

/* An event, or an error entry. */
struct event {
	int err;
	uint32_t kind;
	struct fid *fid;
	struct fi_info *info;
	size_t length;
	char data[CM_DATA_MAX];
	char text[256];
};

/* Runs the body in a client and a server, whose desks are open and closed around it. */
#define DESK_TEST(suite, name, ...)                                                            \
	static void suite##_##name##_at(struct rig *rig, struct desk *desk);                   \
	RIG_DEFINE_TEST(rig_run, suite, name, .ranks = 2, .ep.caps = ALL_CLASSES, __VA_ARGS__) \
	{                                                                                      \
		desk_run(rig, suite##_##name##_at);                                            \
	}                                                                                      \
	static void suite##_##name##_at(struct rig *rig, struct desk *desk)

void desk_run(struct rig *rig, void (*body)(struct rig *rig, struct desk *desk));
void desk_open(struct desk *desk, struct rig_ep *ep, const struct rig_ep_options *options);
void desk_listen(struct desk *desk);
/* Both ranks call this, and the client learns the server's name. */
void desk_publish(struct rig *rig, struct desk *desk);
void desk_close(struct desk *desk);

/* Bound, and not enabled. Its context is the desk. */
struct fid_ep *desk_endpoint(struct desk *desk, struct fi_info *info);
/* These two leave the outcome to an event. The second frees the request's info. */
struct fid_ep *desk_dial(struct desk *desk, const void *data, size_t length);
struct fid_ep *desk_accept(struct desk *desk, const struct event *request);
/* Both ranks call this, and get the two ends of a connection on the link under test. */
struct fid_ep *desk_join(struct rig *rig, struct desk *desk);
/* Likewise: the client closes its end, and the server its own once it has heard of that. */
void desk_part(struct rig *rig, struct desk *desk, struct fid_ep *ep);

/* Takes the next event or error. A negative time waits for ever, and 0 only polls. */
bool desk_poll(struct desk *desk, struct event *event, int milliseconds);
struct event desk_next_event(struct desk *desk, uint32_t kind, const struct fid *fid);
struct event desk_next_error(struct desk *desk, const struct fid_ep *ep, int err,
			     const char *words);

/* The next entry must be that event, or that error with these words in its text. */
#define desk_event(desk, kind, object) RIG_HERE(desk_next_event(desk, kind, &(object)->fid))
#define desk_request(desk) desk_event(desk, FI_CONNREQ, (desk)->pep)
#define desk_error(...) RIG_HERE(desk_next_error(__VA_ARGS__))

/* The rig endpoint with a connection in place of its own, for the calls of op.h. */
struct rig_ep desk_view(const struct desk *desk, struct fid_ep *connected);
/* Both ranks call this: a word goes from the client to the server, and one comes back. */
void desk_exchange_words(struct rig *rig, struct fid_ep *connected);
