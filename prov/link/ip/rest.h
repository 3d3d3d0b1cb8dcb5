/* How long a path that has failed is left alone: twice as long each time that it soon fails again. */
#pragma once

#include <weft/base/clock.h>
#include <weft/base/compiler.h>

#define WEFT_IP_REST (500 * WEFT_MILLISECOND)
#define WEFT_IP_REST_DOUBLINGS 7
/* A path that has worked for this long starts afresh. */
#define WEFT_IP_STEADY_TIME (60 * WEFT_SECOND)

/* Starts as zeroes. */
struct weft_ip_rest {
	uint64_t until, ended_at; /* at least one is 0 */
	unsigned int doublings;
};

/* Returns when the rest is over. */
static inline uint64_t weft_ip_rest_begin(struct weft_ip_rest *rest)
{
	uint64_t now = weft_now();

	if (rest->ended_at)
		rest->doublings = now - rest->ended_at < WEFT_IP_STEADY_TIME ?
					  weft_min(rest->doublings + 1, WEFT_IP_REST_DOUBLINGS) :
					  0;
	rest->ended_at = 0;
	rest->until = now + (WEFT_IP_REST << rest->doublings);
	return rest->until;
}

/* The path is in use again. */
static inline void weft_ip_rest_end(struct weft_ip_rest *rest)
{
	rest->until = 0;
	rest->ended_at = weft_now();
}
