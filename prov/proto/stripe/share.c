#include <weft/link/rails.h>
#include "share.h"

/* What is left of the earlier samples' weight after each new piece. */
#define MEMORY 0.75
#define BENEFIT_OF_DOUBT 1.0625

enum {
	/* Of the least size, that an untried lane may have at once. */
	FIRST_PIECES = 4,
};

/*
 * Of the pieces that are found finished in one poll, the first seems to take all the time and the others
 * none. They are right only together. So sums are kept, not rates, and those age when a piece starts.
 */
void weft_meter_start(struct weft_meter *meter, size_t length, uint64_t now)
{
	if (!meter->pieces++)
		meter->since = now;
	meter->queued += length;
	if (meter->bytes * MEMORY < (double)length)
		return;
	meter->bytes *= MEMORY;
	meter->time *= MEMORY;
}

void weft_meter_finish(struct weft_meter *meter, size_t length, uint64_t now)
{
	meter->bytes += (double)length;
	meter->time += (double)(now - meter->since + 1);
	meter->since = now;
	meter->queued -= length;
	meter->pieces--;
	meter->total += length;
}

size_t weft_meter_room(const struct weft_meter *meter, size_t least)
{
	size_t window = weft_max(meter->total, FIRST_PIECES * least);

	return window - weft_min(window, meter->queued);
}

void weft_meter_pass_over(struct weft_meter *meter)
{
	if (meter->queued || meter->time < BENEFIT_OF_DOUBT)
		return;
	meter->time /= BENEFIT_OF_DOUBT;
}

/* A lane that has finished nothing yet is taken to be as fast as the others' mean. */
static void find_rates(struct weft_meter *const *meters, size_t count, double *rates)
{
	double sum = 0, known = 0;

	for (size_t i = 0; i < count; i++) {
		rates[i] = weft_meter_rate(meters[i]);
		sum += rates[i];
		known += rates[i] > 0;
	}
	for (size_t i = 0; i < count; i++) {
		if (rates[i] <= 0)
			rates[i] = known > 0 ? sum / known : 1;
	}
}

/* Its oldest piece is partly done. No more than one is taken to be, since the lane may be stuck. */
static double backlog(const struct weft_meter *meter, double rate, uint64_t now)
{
	double queued = (double)meter->queued, done = rate * (double)(now - meter->since);

	return meter->pieces ? queued - weft_min(done, queued / meter->pieces) : 0;
}

/*
 * Gives the shares with which the lanes in that mask finish together. Returns the lane whose share falls
 * shortest of its least, or count if none does.
 */
static size_t level(const double *backlogs, const double *rates, size_t count, unsigned int lanes,
		    size_t length, size_t least, size_t *shares)
{
	double bytes = (double)length, rate = 0, worst = 0;
	size_t shortest = count;

	for (size_t i = 0; i < count; i++) {
		bytes += lanes & 1U << i ? backlogs[i] : 0;
		rate += lanes & 1U << i ? rates[i] : 0;
	}
	for (size_t i = 0; i < count; i++) {
		double share = bytes * rates[i] / rate - backlogs[i];
		double shortfall = (i ? (double)least : 0) - share;

		shares[i] = lanes & 1U << i && share > 0 ? (size_t)share : 0;
		if (lanes & 1U << i && shortfall > worst) {
			worst = shortfall;
			shortest = i;
		}
	}
	return shortest;
}

void weft_share_out(struct weft_meter *const *meters, size_t count, size_t length, size_t least,
		    uint64_t now, size_t *shares)
{
	unsigned int lanes = (1U << count) - 1;
	size_t dropped, largest = 0, others = 0;
	double rates[WEFT_RAILS_MAX], backlogs[WEFT_RAILS_MAX];

	find_rates(meters, count, rates);
	for (size_t i = 0; i < count; i++)
		backlogs[i] = backlog(meters[i], weft_meter_rate(meters[i]), now);
	while ((dropped = level(backlogs, rates, count, lanes, length, least, shares)) < count &&
	       lanes & (lanes - 1))
		lanes &= ~(1U << dropped);
	/* What rounding has left over. */
	for (size_t i = 0; i < count; i++) {
		others += shares[i];
		largest = shares[i] > shares[largest] ? i : largest;
	}
	shares[largest] += length - others;
}
