/* Opening a domain's rails. */
#include <string.h>
#include <weft/base/alloc.h>
#include <weft/link/rails.h>
#include "nic_impl.h"

/* A port that is some domain's own. */
struct home {
	struct weft_list node;
	struct weft_rail rails[];
};

static struct weft_lock homes_lock; /* a leaf */
static struct weft_list homes = WEFT_LIST_INIT(homes);

/* A child never uses its parent's domains. */
static void forget_in_child(void)
{
	homes_lock = (struct weft_lock){ 0 };
	weft_list_init(&homes);
}

__attribute__((constructor)) static void watch_forks(void)
{
	pthread_atfork(NULL, NULL, forget_in_child);
}

static int open_rail(struct weft_rails *rails, unsigned int rail)
{
	struct weft_nic *nic;
	int err = weft_nic_get(&rails->rail[rail].resource, rails->settings, &nic);

	if (err)
		return err;
	err = rails->opened(rails->owner, rail, nic);
	if (err)
		weft_nic_put(nic);
	else
		atomic_store(&rails->rail[rail].nic, nic);
	return err;
}

int weft_rail_open(struct weft_rails *rails, unsigned int rail, struct weft_nic **nic)
{
	int err = 0;

	if (!weft_rail_nic(rails, rail)) {
		pthread_mutex_lock(&rails->mutex);
		err = weft_rail_nic(rails, rail) ? 0 : open_rail(rails, rail);
		pthread_mutex_unlock(&rails->mutex);
	}
	*nic = weft_rail_nic(rails, rail);
	return err;
}

int weft_rails_open(struct weft_rails *rails, const struct weft_rail *chosen, unsigned int count,
		    const struct weft_settings *settings, weft_rail_opened_fn *opened, void *owner)
{
	struct home *home = weft_malloc(sizeof(*home) + count * sizeof(*chosen));
	int err;

	*rails = (struct weft_rails){ 0 };
	if (!home)
		return -FI_ENOMEM;
	memcpy(home->rails, chosen, count * sizeof(*chosen));
	*rails = (struct weft_rails){ count,  home->rails, settings,
				      opened, owner,	   PTHREAD_MUTEX_INITIALIZER };
	err = open_rail(rails, WEFT_HOME_RAIL);
	if (err) {
		free(home);
		*rails = (struct weft_rails){ 0 };
		return err;
	}
	weft_lock(&homes_lock);
	weft_list_add_tail(&homes, &home->node);
	weft_unlock(&homes_lock);
	return 0;
}

void weft_rails_close(struct weft_rails *rails)
{
	struct home *home;

	if (!rails->count)
		return;
	home = (struct home *)((char *)rails->rail - offsetof(struct home, rails));
	weft_lock(&homes_lock);
	weft_list_remove(&home->node);
	weft_unlock(&homes_lock);
	for (unsigned int rail = 0; rail < rails->count; rail++) {
		if (weft_rail_nic(rails, rail))
			weft_nic_put(weft_rail_nic(rails, rail));
	}
	pthread_mutex_destroy(&rails->mutex);
	free(home);
}

/* A program with a domain on each port spreads its own traffic, and pieces would only cost it pins. */
bool weft_rail_stripes(const struct weft_rails *rails, unsigned int rail)
{
	const struct home *home;

	if (rail == WEFT_HOME_RAIL || !rails->rail[rail].stripes)
		return rails->rail[rail].stripes;
	weft_lock(&homes_lock);
	weft_list_for_each(home, &homes, node) {
		if (!strcmp(home->rails->resource.name, rails->rail[rail].resource.name))
			break;
	}
	weft_unlock(&homes_lock);
	return !home;
}
