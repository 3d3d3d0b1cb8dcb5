/*
 * Where peers connect to an endpoint. The service thread authenticates clients here, without any
 * worker's lock, and queues each for the context that it asks for.
 *
 * Ownership: the endpoint's, and closed after all its workers.
 */
#pragma once

#include <weft/base/name.h>
#include <weft/base/settings.h>

#define WEFT_WIRE_VERSION 4

/* A plain endpoint has one context index, and a scalable one up to this many. */
#define WEFT_CONTEXTS_MAX 256

struct weft_listener;

/* An auth_key, or FI_WEFT_KEY. */
struct weft_secret {
	size_t length;
	uint8_t bytes[WEFT_KEY_MAX];
};

static inline bool weft_secret_equals(const struct weft_secret *one,
				      const struct weft_secret *other)
{
	return one->length == other->length && !memcmp(one->bytes, other->bytes, one->length);
}

struct weft_listener_attr {
	struct weft_name bind;	    /* may be a wildcard, and have port 0 */
	struct weft_name advertise; /* the address for the name, when bind is a wildcard */
	bool opaque;
	bool unconfined;     /* the user has not chosen its network: peers may use any interface */
	uint16_t other_port; /* where to listen on those if it is free, or 0 */
	unsigned int ctx_count;
	const void *key; /* copied */
	size_t key_length;
	bool key_later; /* clients wait in the backlog until weft_listener_set_secret() */
};

int weft_listener_open(const struct weft_listener_attr *attr, struct weft_listener **opened);
/*
 * Before any context starts: takes over a name that has the listener's address, with or without a
 * token. Ignores any other name.
 */
void weft_listener_assume(struct weft_listener *listener, const struct weft_name *name);
/* For one that was opened with key_later. It may be called again only if it fails. */
int weft_listener_set_secret(struct weft_listener *listener, const struct weft_secret *secret);
void weft_listener_close(struct weft_listener *listener);
const struct weft_name *weft_listener_name(const struct weft_listener *listener);
const struct weft_secret *weft_listener_secret(const struct weft_listener *listener);
