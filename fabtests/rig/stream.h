/* Numbered traffic of every kind between two endpoints of one thread, checked as it arrives. */
#pragma once

#include "peers.h"

#define STREAM_DEPTH 8

struct stream {
	struct rig_ep *from, *to;
	struct rig_remote remote;
	size_t size_max;
	uint64_t seed;
	uint64_t rounds; /* that have ended */
	char *out, *in;	 /* STREAM_DEPTH messages, and then one write and its reading back */
};

/* Both need DIRECTED_CAPS and FI_ORDER_RAW. A receiver takes one stream. */
void stream_open(struct stream *stream, struct rig_ep *from, struct rig_ep *to, size_t size_max);
void stream_close(struct stream *stream);
/*
 * Messages with one tag, which must arrive in order, a write and a read, and adds, which must each
 * count once. It calls disturb, if there is one, each time that it polls.
 */
void stream_round(struct stream *stream, void (*disturb)(struct stream *stream));
