#include <weft/base/alloc.h>
#include "agenda.h"

static void place(struct ud_agenda *agenda, struct ud_alarm *alarm, uint32_t at)
{
	agenda->alarms[at] = alarm;
	alarm->place = at;
}

void weft_ud_agenda_move(struct ud_agenda *agenda, struct ud_alarm *alarm, uint64_t when)
{
	struct ud_alarm **alarms = agenda->alarms;
	uint32_t at = alarm->place, child;

	alarm->when = when;
	for (; at && alarms[(at - 1) / 2]->when > when; at = (at - 1) / 2)
		place(agenda, alarms[(at - 1) / 2], at);
	for (; (child = 2 * at + 1) < agenda->count; at = child) {
		if (child + 1 < agenda->count && alarms[child + 1]->when < alarms[child]->when)
			child++;
		if (alarms[child]->when >= when)
			break;
		place(agenda, alarms[child], at);
	}
	place(agenda, alarm, at);
}

bool weft_ud_agenda_add(struct ud_agenda *agenda, struct ud_alarm *alarm, uint64_t when)
{
	if (agenda->count == agenda->capacity) {
		uint32_t capacity = agenda->capacity ? 2 * agenda->capacity : 16;
		struct ud_alarm **alarms = weft_calloc(capacity, sizeof(void *));

		if (!alarms)
			return false;
		for (uint32_t i = 0; i < agenda->count; i++)
			alarms[i] = agenda->alarms[i];
		free(agenda->alarms);
		agenda->alarms = alarms;
		agenda->capacity = capacity;
	}
	alarm->place = agenda->count++;
	weft_ud_agenda_move(agenda, alarm, when);
	return true;
}

void weft_ud_agenda_remove(struct ud_agenda *agenda, struct ud_alarm *alarm)
{
	struct ud_alarm *last = agenda->alarms[--agenda->count];

	if (last == alarm)
		return;
	last->place = alarm->place;
	weft_ud_agenda_move(agenda, last, last->when);
}
