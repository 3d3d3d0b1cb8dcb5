#include <weft/base/clock.h>
#include "cost.h"

/* One core copies about 11 GB/s from memory that is not in its caches. */
#define COPY_TIME_PER_MIB (95 * WEFT_MICROSECOND)
/* At 200 Gb/s. A copy moves while it is made, and a slower wire only favours that. */
#define WIRE_TIME_PER_MIB (42 * WEFT_MICROSECOND)
/* Below this, no device is likely enough to win that a fresh buffer should be spent on a trial. */
#define TRIAL_MIN (256 << 10)
#define TIME_MAX (1000 * WEFT_SECOND)

enum {
	FIRST_TRIALS = 2,
	TRIAL_PERIOD = 256,
	BETS_MAX = 8,
	/* A sighting is a page's address, with these in its low bits. */
	WAIT_MASK = 0xf, /* sightings for which it still counts as fresh */
	SEEN_AGAIN = 0x40,
	WASTE_UNIT = 0x100, /* pins in a row that had no hit */
	WASTE_MAX = 4,
	COUNTS_MASK = 0xfff,
};

static struct weft_size_cost *size_cost(struct weft_pin_cost *cost, size_t length)
{
	return &cost->sizes[63 - __builtin_clzll(length | 1)];
}

/* Noise only ever adds time. So the estimate falls at once, and rises slowly. */
static void estimate(_Atomic uint64_t *known, size_t length, uint64_t time)
{
	uint64_t old = load_relaxed(known), sample = (weft_min(time, TIME_MAX) << 20) / length;

	if (old && sample > old && time != WEFT_NEVER)
		sample = old + weft_min(sample - old, old) / 8;
	store_relaxed(known, sample);
}

void weft_cost_pinned(struct weft_pin_cost *cost, size_t whole, size_t length, uint64_t time)
{
	struct weft_size_cost *size = size_cost(cost, whole);

	estimate(&size->pin, length, time);
	store_relaxed(&size->samples, weft_min(load_relaxed(&size->samples) + 1, FIRST_TRIALS));
}

void weft_cost_unpinned(struct weft_pin_cost *cost, size_t whole, size_t length, uint64_t time)
{
	estimate(&size_cost(cost, whole)->unpin, length, time);
}

bool weft_cost_beats_copy(struct weft_pin_cost *cost, size_t length, bool overlaps)
{
	struct weft_size_cost *size = size_cost(cost, length);
	uint64_t wire = overlaps ? 0 : WIRE_TIME_PER_MIB;

	if (load_relaxed(&size->samples) < FIRST_TRIALS)
		return length >= TRIAL_MIN;
	if (load_relaxed(&size->pin) + load_relaxed(&size->unpin) + wire < COPY_TIME_PER_MIB)
		return true;
	return length >= TRIAL_MIN && ++size->refusals % TRIAL_PERIOD == 0;
}

static _Atomic uint64_t *set_of(struct weft_pin_cost *cost, uintptr_t page)
{
	return cost->sightings[((page >> 12) * UINT64_C(0x9e3779b97f4a7c15) >> 40) %
			       WEFT_SIGHTING_SETS];
}

/* NULL if it has not been seen lately. */
static _Atomic uint64_t *look_up(struct weft_pin_cost *cost, uintptr_t page, uint64_t *sighting)
{
	_Atomic uint64_t *set = set_of(cost, page);

	for (int way = 0; way < WEFT_SIGHTING_WAYS; way++) {
		*sighting = load_relaxed(&set[way]);
		if ((*sighting & ~(uint64_t)COUNTS_MASK) == page)
			return &set[way];
	}
	return NULL;
}

/* A full set loses one at random. Losing the oldest would miss every buffer of a longer cycle. */
static void remember(struct weft_pin_cost *cost, uintptr_t page)
{
	_Atomic uint64_t *set = set_of(cost, page);
	uint64_t way = 0;

	while (way < WEFT_SIGHTING_WAYS && load_relaxed(&set[way]))
		way++;
	if (way == WEFT_SIGHTING_WAYS)
		way = (weft_now() * UINT64_C(0x9e3779b97f4a7c15) >> 40) % WEFT_SIGHTING_WAYS;
	store_relaxed(&set[way], page);
}

bool weft_cost_is_reused(struct weft_pin_cost *cost, uintptr_t page)
{
	uint64_t sighting;
	_Atomic uint64_t *place = look_up(cost, page, &sighting);

	if (!place) {
		remember(cost, page);
		return false;
	}
	if (sighting & WAIT_MASK)
		sighting--;
	store_relaxed(place, sighting | SEEN_AGAIN);
	return !(sighting & WAIT_MASK);
}

bool weft_cost_may_keep(struct weft_pin_cost *cost, uintptr_t page)
{
	uint64_t sighting;

	if (!look_up(cost, page, &sighting))
		return true;
	if (sighting & SEEN_AGAIN)
		return !(sighting & WAIT_MASK);
	return load_relaxed(&cost->bets) < BETS_MAX;
}

void weft_cost_kept(struct weft_pin_cost *cost, uintptr_t page)
{
	uint64_t sighting;

	if (look_up(cost, page, &sighting) && !(sighting & SEEN_AGAIN))
		cost->bets++;
}

/* One waste is forgiven, and each further one doubles the wait. */
void weft_cost_paid_off(struct weft_pin_cost *cost, uintptr_t page, bool paid)
{
	uint64_t sighting, wastes;
	_Atomic uint64_t *place = look_up(cost, page, &sighting);

	if (paid)
		store_relaxed(&cost->bets, 0);
	if (!place)
		return;
	wastes = paid ? 0 : weft_min((sighting & COUNTS_MASK) / WASTE_UNIT + 1, WASTE_MAX);
	store_relaxed(place,
		      page | SEEN_AGAIN | wastes * WASTE_UNIT | ((UINT64_C(1) << wastes) - 1));
}
