#include <string.h>
#include "fuzz.h"

enum {
	PLANS_MAX = 8,
	SKIPS = 4,
};

enum how {
	SET_BYTE,
	FLIP_BIT,
	SET_HALF,
	SET_WORD,
	ADD_TO_HALF,
	ADD_TO_WORD,
	/* These do not suit memory. */
	RESIZE,
	GROW,
	DROP,
	REPEAT,
	HOWS,
};

struct change {
	enum how how;
	size_t offset;
	uint64_t value;
};

static struct plan {
	bool waiting;
	enum place place;
	unsigned int kind, skip;
	struct change change;
} plans[PLANS_MAX];

bool honest;

void tamper_reset(void)
{
	memset(plans, 0, sizeof(plans));
	honest = true;
}

static struct change take_change(enum how limit)
{
	struct change change = { .how = take_below(limit) };

	change.offset = take_byte();
	change.value = take_number();
	return change;
}

void tamper_plan(enum place place, unsigned int kind)
{
	struct plan plan = { true, place, kind, take_below(SKIPS), { 0 } };
	size_t free = 0;

	plan.change = take_change(HOWS);
	while (free < PLANS_MAX - 1 && plans[free].waiting)
		free++;
	plans[free] = plan;
}

bool tamper_is_planned(enum place place)
{
	for (size_t i = 0; i < PLANS_MAX; i++) {
		if (plans[i].waiting && plans[i].place == place)
			return true;
	}
	return false;
}

static void change_field(const struct change *change, char *bytes, size_t length)
{
	static const size_t sizes[RESIZE] = { 1, 1, 4, 8, 4, 8 };
	size_t size = sizes[change->how];
	uint64_t field = 0;

	if (length < size)
		return;
	bytes += change->offset % length / size % (length / size) * size;
	memcpy(&field, bytes, size);
	if (change->how == FLIP_BIT)
		field ^= 1U << change->value % 8;
	else
		field = change->value + (change->how >= ADD_TO_HALF ? field : 0);
	memcpy(bytes, &field, size);
}

static void resize(char *bytes, size_t *length, size_t wanted)
{
	if (wanted > *length)
		memset(bytes + *length, 0, wanted - *length);
	*length = wanted;
}

enum passage tamper(enum place place, unsigned int kind, void *bytes, size_t *length,
		    size_t capacity)
{
	enum passage passage = PASS_ONCE;

	for (struct plan *plan = plans; plan < plans + PLANS_MAX; plan++) {
		const struct change *change = &plan->change;

		if (!plan->waiting || plan->place != place || plan->kind != kind)
			continue;
		if (plan->skip) {
			plan->skip--;
			continue;
		}
		plan->waiting = false;
		honest = false;
		tally.changes[place]++;
		if (place == AT_MESSAGE)
			tally.changed_types |= UINT64_C(1) << kind;

		if (change->how < RESIZE)
			change_field(change, bytes, *length);
		else if (change->how == RESIZE)
			resize(bytes, length, weft_min(change->value, capacity));
		else if (change->how == GROW)
			resize(bytes, length, weft_min(*length + change->value, capacity));
		else
			passage = change->how == DROP ? PASS_NEVER : PASS_TWICE;
	}
	return passage;
}

void scribble(void *bytes, size_t length)
{
	struct change change = take_change(RESIZE);

	honest = false;
	change_field(&change, bytes, length);
}
