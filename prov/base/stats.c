#include <weft/base/stats.h>

#define STAT_NAME(name) #name,

const char *weft_stat_name(size_t index)
{
	static const char *const names[] = { WEFT_STATS(STAT_NAME) };

	return index < WEFT_STAT_COUNT ? names[index] : NULL;
}

void weft_stats_merge(struct weft_stats *total, const struct weft_stats *part)
{
	for (enum weft_stat stat = 0; stat < WEFT_STAT_COUNT; stat++)
		weft_stats_add(total, stat, load_relaxed(&part->value[stat]));
}
