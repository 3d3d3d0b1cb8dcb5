#include <weft/base/alloc.h>
#include "dial.h"
#include "race.h"

/* A first contact is in no hurry, and at the start of a job many are slow. */
#define FIRST_HEAD_START (200 * WEFT_MILLISECOND)
#define HEAD_START (40 * WEFT_MILLISECOND)
#define STEP (15 * WEFT_MILLISECOND)
/* Between two rounds. A call keeps its socket through that, and the next round calls afresh. */
#define PAUSE (200 * WEFT_MILLISECOND)

enum {
	PAUSE_DOUBLINGS = 3,
	/* Beyond so many calls with no answer, the oldest makes room. */
	RINGING_MAX = 8,
	/* In place of a path's interface. */
	BY_NAME = UINT8_MAX,
};

struct call {
	struct weft_dial dial;
	struct weft_list node;
	struct weft_race *race;
	struct weft_ip_path path;
	bool is_detour; /* the peer's host has proved itself on this path */
	bool on_link;
};

struct weft_race {
	struct weft_list node, calls;
	struct weft_ip *ip;
	struct weft_channel *channel;
	enum weft_race_goal goal;
	weft_race_end *end;
	void *owner;
	uint64_t due;
	unsigned int round, next, count;
	struct weft_ip_path order[WEFT_NETIFS_MAX * WEFT_NETIFS_MAX + 1];
};

static void hang_up(struct call *call)
{
	weft_dial_stop(&call->dial);
	weft_list_remove(&call->node);
	free(call);
}

void weft_race_stop(struct weft_race *race)
{
	struct call *call, *next;

	weft_list_for_each_safe(call, next, &race->calls, node)
		hang_up(call);
	weft_list_remove(&race->node);
	free(race);
}

static void finish(struct weft_race *race, struct weft_cm_io *winner)
{
	weft_race_end *end = race->end;
	void *owner = race->owner;

	weft_race_stop(race);
	end(owner, winner);
}

static void set_timer(struct weft_race *race, uint64_t delay)
{
	race->due = weft_now() + delay;
	weft_progress_tick_at(race->ip->set, race->due);
}

void weft_race_hurry(struct weft_race *race)
{
	if (!race->round && !race->next)
		set_timer(race, 0);
}

/* Anywhere else, a refusal may be a stranger's. */
static bool shows_death(const struct call *call, int err)
{
	return err == -FI_ECONNREFUSED && call->is_detour && call->race->channel->opened;
}

static void call_done(struct weft_dial *dial, int err)
{
	struct call *call = weft_container(dial, struct call, dial);
	struct weft_race *race = call->race;
	struct weft_cm_io winner = dial->io;

	if (!err) {
		weft_dial_take(dial);
		finish(race, &winner);
	} else if (shows_death(call, err)) {
		finish(race, NULL);
	} else {
		if (dial->connected && race->due > weft_now() + PAUSE)
			set_timer(race, PAUSE);
		hang_up(call);
	}
}

static bool is_same(struct weft_ip_path one, struct weft_ip_path other)
{
	return one.local == other.local && one.remote == other.remote;
}

/* False if a call to that address has been answered, and waits for the proof. */
static bool make_room(struct weft_race *race, struct weft_ip_path path)
{
	struct call *call, *replaced = NULL;
	unsigned int ringing = 0;
	bool again = false;

	weft_list_for_each(call, &race->calls, node) {
		if (call->dial.connected && (is_same(call->path, path) ||
					     (race->round && call->path.remote == path.remote)))
			return false;
		if (call->dial.connected)
			continue;
		again |= is_same(call->path, path);
		if (!ringing++ || is_same(call->path, path))
			replaced = call;
	}
	if (again || ringing >= RINGING_MAX)
		hang_up(replaced);
	return true;
}

static bool place_call(struct weft_race *race, const struct weft_ip_paths *paths,
		       struct weft_ip_path path)
{
	const struct weft_host *host = weft_host_of(race->ip, race->channel);
	bool by_name = path.local == BY_NAME;
	struct call *call;

	/* Before the first handshake, what is known of the host may change in a round. */
	if ((!by_name && path.remote >= paths->ways.count) || !make_room(race, path))
		return false;
	call = weft_malloc(sizeof(*call));
	if (!call)
		return false;
	call->dial.done = call_done;
	call->race = race;
	call->path = path;
	call->is_detour = host && host->has_detour && is_same(host->detour, path);
	call->on_link = !by_name && weft_ip_path_is_on_link(paths, path);
	if (weft_dial_start(&call->dial, paths, by_name ? NULL : &path, &race->channel->name)) {
		free(call);
		return false;
	}
	weft_list_add_tail(&race->calls, &call->node);
	return true;
}

/* Adds each interface's path of that rank, if it is of that kind. */
static void add_paths(struct weft_race *race, const struct weft_ip_paths *paths, unsigned int rank,
		      bool fast)
{
	struct weft_ip_path found[WEFT_NETIFS_MAX];

	for (unsigned int local = 0; local < race->ip->netifs->count; local++) {
		if (weft_ip_paths_from(paths, local, found) > rank &&
		    weft_ip_path_is_fast(paths, found[rank]) == fast &&
		    !(race->count && is_same(race->order[0], found[rank])))
			race->order[race->count++] = found[rank];
	}
}

/* Slow paths come a rank later than fast ones, and not last, since all fast ones may be silent. */
static void plan_round(struct weft_race *race, const struct weft_ip_paths *paths)
{
	const struct weft_host *host = weft_host_of(race->ip, race->channel);

	race->count = 0;
	if (race->goal != WEFT_RACE_ANY && !weft_ip_is_cut_off(race->ip, &race->channel->name))
		race->order[race->count++] = (struct weft_ip_path){ BY_NAME, BY_NAME };
	if (race->goal == WEFT_RACE_ANY && host && host->has_detour)
		race->order[race->count++] = host->detour;
	for (unsigned int rank = 0; rank <= paths->ways.count && race->goal != WEFT_RACE_NAME;
	     rank++) {
		add_paths(race, paths, rank, true);
		if (rank && race->goal == WEFT_RACE_ANY)
			add_paths(race, paths, rank - 1, false);
	}
}

static void step(struct weft_race *race)
{
	struct weft_ip_paths paths;

	weft_ip_paths_get(race->ip, race->channel, &paths);
	if (!race->next)
		plan_round(race, &paths);
	while (race->next < race->count && !place_call(race, &paths, race->order[race->next++]))
		;
	if (race->next < race->count) {
		set_timer(race, STEP);
		return;
	}
	race->next = 0;
	set_timer(race, PAUSE << weft_min(race->round++, PAUSE_DOUBLINGS));
}

void weft_races_run_timers(struct weft_ip *ip)
{
	uint64_t now = weft_now();
	struct weft_race *race;

	weft_list_for_each(race, &ip->races, node) {
		if (race->due <= now)
			step(race);
		else
			weft_progress_tick_at(ip->set, race->due);
	}
}

static uint64_t head_start(const struct weft_race *race)
{
	const struct weft_host *host = weft_host_of(race->ip, race->channel);

	if (race->goal != WEFT_RACE_ANY || (host && host->has_detour))
		return 0;
	return race->channel->opened ? HEAD_START : FIRST_HEAD_START;
}

struct weft_race *weft_race_start(struct weft_ip *ip, struct weft_channel *channel,
				  enum weft_race_goal goal, weft_race_end *end, void *owner)
{
	struct weft_race *race = weft_malloc(sizeof(*race));

	if (!race)
		return NULL;
	*race = (struct weft_race){
		.ip = ip, .channel = channel, .goal = goal, .end = end, .owner = owner
	};
	weft_list_init(&race->calls);
	weft_list_add_tail(&ip->races, &race->node);
	set_timer(race, head_start(race));
	return race;
}

bool weft_race_is_young(const struct weft_race *race)
{
	return !race->round || (race->round == 1 && !race->next && !weft_list_empty(&race->calls));
}

bool weft_race_has_hope(const struct weft_race *race)
{
	return !race->round || !weft_list_empty(&race->calls);
}

/* Beyond a router, some middleboxes answer every call. */
bool weft_race_has_host(const struct weft_race *race)
{
	const struct call *call;

	weft_list_for_each(call, &race->calls, node) {
		if (call->dial.connected && (call->on_link || call->is_detour))
			return true;
	}
	return false;
}
