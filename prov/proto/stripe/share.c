#include <weft/link/rails.h>
#include "share.h"

/* What is left of the earlier samples' weight after each new one. */
#define MEMORY 0.75
#define BENEFIT_OF_DOUBT 1.0625

enum {
	/* Of the least size, that an untried lane may have at once. */
	FIRST_PIECES = 4,
};

void weft_meter_start(struct weft_meter *meter, size_t length, uint64_t now)
{
	if (!meter->queued)
		meter->since = now;
	meter->queued += length;
}

/* Sums are kept, not rates, because pieces that are found finished in one poll seem to take no time. */
void weft_meter_finish(struct weft_meter *meter, size_t length, uint64_t now)
{
	meter->bytes = meter->bytes * MEMORY + (double)length;
	meter->time = meter->time * MEMORY + (double)(now - meter->since + 1);
	meter->since = now;
	meter->queued -= length;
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

/*
 * Gives the shares with which the lanes in that mask finish together. Returns the lane whose share falls
 * shortest of its least, or count if none does.
 */
static size_t level(struct weft_meter *const *meters, const double *rates, size_t count,
		    unsigned int lanes, size_t length, size_t least, size_t *shares)
{
	double bytes = (double)length, rate = 0, worst = 0;
	size_t shortest = count;

	for (size_t i = 0; i < count; i++) {
		bytes += lanes & 1U << i ? (double)meters[i]->queued : 0;
		rate += lanes & 1U << i ? rates[i] : 0;
	}
	for (size_t i = 0; i < count; i++) {
		double share = bytes * rates[i] / rate - (double)meters[i]->queued;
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
		    size_t *shares)
{
	unsigned int lanes = (1U << count) - 1;
	size_t dropped, largest = 0, others = 0;
	double rates[WEFT_RAILS_MAX];

	find_rates(meters, count, rates);
	while ((dropped = level(meters, rates, count, lanes, length, least, shares)) < count &&
	       lanes & (lanes - 1))
		lanes &= ~(1U << dropped);
	/* What rounding has left over. */
	for (size_t i = 0; i < count; i++) {
		others += shares[i];
		largest = shares[i] > shares[largest] ? i : largest;
	}
	shares[largest] += length - others;
}
