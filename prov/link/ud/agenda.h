/* Alarms in a binary heap, the earliest first. All zeroes is an empty agenda. */
#pragma once

#include <weft/base/clock.h>
#include <weft/base/compiler.h>

struct ud_alarm {
	uint64_t when;
	uint32_t place;
};

struct ud_agenda {
	struct ud_alarm **alarms;
	uint32_t count, capacity;
};

/* False when memory has run out. */
bool weft_ud_agenda_add(struct ud_agenda *agenda, struct ud_alarm *alarm, uint64_t when);
void weft_ud_agenda_move(struct ud_agenda *agenda, struct ud_alarm *alarm, uint64_t when);
void weft_ud_agenda_remove(struct ud_agenda *agenda, struct ud_alarm *alarm);

static inline uint64_t ud_agenda_next(const struct ud_agenda *agenda)
{
	return agenda->count ? agenda->alarms[0]->when : WEFT_NEVER;
}
