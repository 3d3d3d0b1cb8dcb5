/* Sharing a transfer among lanes so that they all finish at once. */
#pragma once

#include <weft/base/compiler.h>

/* How fast a lane finishes its pieces in one direction. It starts as zeros. */
struct weft_meter {
	unsigned int pieces; /* that are unfinished */
	size_t queued;	     /* bytes in those */
	uint64_t since;	     /* when the last one finished, or the lane got busy */
	uint64_t total;	     /* bytes so far */
	double bytes, time;  /* of recent pieces, the older ones counting less */
};

void weft_meter_start(struct weft_meter *meter, size_t length, uint64_t now);
void weft_meter_finish(struct weft_meter *meter, size_t length, uint64_t now);
/* The bytes that it may take now. A lane is trusted with no more at once than it has carried before. */
size_t weft_meter_room(const struct weft_meter *meter, size_t least);

/*
 * Gives the share of each of count lanes in that many bytes. A share is 0 or at least least bytes, but
 * for the first lane's.
 */
void weft_share_out(struct weft_meter *const *meters, size_t count, size_t length, size_t least,
		    uint64_t now, size_t *shares);
/* For a lane that was given nothing of a transfer. It gets another try in time, since it may have recovered. */
void weft_meter_pass_over(struct weft_meter *meter);

/* Bytes a nanosecond; 0 if that is not known. */
static inline double weft_meter_rate(const struct weft_meter *meter)
{
	return meter->time > 0 ? meter->bytes / meter->time : 0;
}
