/*
 * A call on one path, up to the server's proof that it is the peer. A stranger who has that address
 * gets only a hello, which shows nothing but that its sender knows some random token.
 */
#pragma once

#include "paths.h"

/* Ownership: embedded in its user, who stops it. */
struct weft_dial {
	struct weft_watch watch;
	struct weft_link_set *set;
	/* Called once. Without an error, the next thing on the socket is the client's first message. */
	void (*done)(struct weft_dial *dial, int err);
	uint64_t token;
	bool connected;
	struct weft_cm_io io;
};

/* Without a path it calls the name, by the kernel's route. After an error there is nothing to stop. */
int weft_dial_start(struct weft_dial *dial, const struct weft_ip_paths *paths,
		    const struct weft_ip_path *path, const struct weft_name *name);
/* Returns the socket, which is no longer watched. */
int weft_dial_take(struct weft_dial *dial);
void weft_dial_stop(struct weft_dial *dial);
