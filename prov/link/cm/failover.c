#include <weft/base/alloc.h>
#include <weft/base/file.h>
#include <weft/base/log.h>
#include "link/verbs/nic_impl.h"
#include "failover.h"

#define REST_MIN WEFT_SECOND
#define REST_MAX (256 * WEFT_SECOND)
/* Between the trials of a pair that has worked before. Those of any other get as rare as REST_MAX. */
#define PAUSE_MAX (4 * WEFT_SECOND)
/* A pair that has worked for this long, and for its last rest, is forgiven. */
#define PROBATION (60 * WEFT_SECOND)
/* A trial costs a queue pair. With many peers away, the pause grows by this for each. */
#define PAUSE_PER_PEER (50 * WEFT_MILLISECOND)
#define BURST_TIME (100 * WEFT_MILLISECOND)

enum {
	/* Trials that start together. Their queue pairs are beyond the cap. */
	BURST_MAX = 8,
};

/* Of a NIC's faults_said. */
enum fault {
	FAULT_DOWN = 1 << 0,
	FAULT_PATH = 1 << 1,
	FAULT_AT_FIRST = 1 << 2, /* by the diagnosis of a first contact */
};

struct detour {
	struct weft_list node;
	struct weft_channel *channel;
	struct weft_pair home;
	enum weft_link_kind link; /* the verbs link that it had there */
	bool away, leads;
	bool unproven;	   /* that pair has never worked, and is tried only for a channel in use */
	uint32_t position; /* the sum of the channel's, at the last trial */
	uint64_t rest, pause;
	uint64_t due; /* for a trial while it is away, and else for being forgiven */
};

bool weft_failover_has_way(const struct weft_link_set *set, unsigned int links)
{
	return links & ~(WEFT_VERBS_LINKS | WEFT_LOCAL_LINKS) || set->config.rails->count > 1;
}

static struct detour *find(const struct weft_channel *channel)
{
	return weft_map_get(&channel->set->cm->detours.by_id, channel->id);
}

void weft_failover_forget(struct weft_channel *channel)
{
	struct detour *detour = find(channel);

	if (!detour)
		return;
	weft_map_remove(&channel->set->cm->detours.by_id, channel->id);
	weft_list_remove(&detour->node);
	free(detour);
}

static void set_due(struct detour *detour, uint64_t delay)
{
	struct weft_link_set *set = detour->channel->set;

	detour->due = weft_now() + delay;
	set->cm->detours.due = weft_min(set->cm->detours.due, detour->due);
	weft_progress_tick_at(set, detour->due);
}

/* Without memory for it, the channel stays where it goes. */
static struct detour *add(struct weft_channel *channel, enum weft_link_kind link,
			  struct weft_pair home)
{
	struct detour *detour = weft_malloc(sizeof(*detour));

	if (!detour || weft_map_put(&channel->set->cm->detours.by_id, channel->id, detour)) {
		free(detour);
		return NULL;
	}
	*detour = (struct detour){ .channel = channel, .home = home, .link = link };
	weft_list_add_tail(&channel->set->cm->detours.all, &detour->node);
	return detour;
}

static void rest(struct detour *detour, bool leads)
{
	detour->away = true;
	detour->leads = leads;
	detour->rest = weft_min(weft_max(2 * detour->rest, REST_MIN), REST_MAX);
	detour->pause = 0;
	set_due(detour, detour->rest);
}

static struct weft_nic *nic_of(const struct weft_channel *channel, struct weft_pair pair)
{
	return weft_rail_nic(channel->set->config.rails, pair.local);
}

/* Once for a rail of this process, however many peers and endpoints it had. */
static void say_failed(const struct weft_channel *channel)
{
	struct weft_nic *nic = nic_of(channel, weft_channel_pair(channel));
	enum fault fault = weft_nic_is_down(nic) ? FAULT_DOWN : FAULT_PATH;
	const struct weft_conn *conn = channel->conn;
	const char *next = weft_is_verbs(conn->ops->kind) ? nic_of(channel, conn->pair)->name :
							    weft_link_name(conn->ops->kind);
	char peer[WEFT_NAME_TEXT_MAX];

	if (atomic_fetch_or(&nic->faults_said, fault) & fault || weft_log_is_muted())
		return;
	if (fault == FAULT_DOWN)
		weft_print_stderr("rail %s is down; its traffic goes on over %s", nic->name, next);
	else
		weft_print_stderr("rail %s has lost its path to %s; that traffic goes on over %s",
				  nic->name, weft_name_text(&channel->name, peer), next);
}

/* What has kept one peer away has likely ended for the others too. */
static void hurry_others(struct weft_detours *detours)
{
	struct detour *detour;

	if (!detours->slowed)
		return;
	detours->slowed = false;
	weft_list_for_each(detour, &detours->all, node) {
		if (detour->away && !detour->unproven && detour->pause)
			set_due(detour, 0);
	}
}

/* A server has no detour if the first connection was away already. */
static void note_restored(struct weft_channel *channel, struct detour *detour)
{
	struct weft_nic *nic = nic_of(channel, channel->conn->pair);

	weft_count(channel->set->stats, rails_restored);
	if (atomic_exchange(&nic->faults_said, 0) && !weft_log_is_muted())
		weft_print_stderr("rail %s is in use again", nic->name);
	if (detour && weft_pair_equals(channel->conn->pair, detour->home)) {
		detour->away = detour->unproven = false;
		set_due(detour, PROBATION + detour->rest);
	}
	hurry_others(&channel->set->cm->detours);
}

/* The client knows why the first connection is not on the two domains' own ports. */
static void note_first(struct weft_channel *channel, const struct weft_change *change)
{
	struct detour *detour =
		change->home_failed ? add(channel, change->home_link, WEFT_HOME_PAIR) : NULL;

	if (!detour)
		return;
	atomic_fetch_or(&nic_of(channel, WEFT_HOME_PAIR)->faults_said, FAULT_AT_FIRST);
	detour->unproven = !change->home_down;
	if (detour->unproven)
		detour->rest = channel->set->config.timeout / 2;
	rest(detour, true);
	detour->pause = detour->unproven ? detour->rest : 0;
}

static void note_failover(struct weft_channel *channel, const struct weft_change *change,
			  struct detour *detour)
{
	weft_count(channel->set->stats, failovers);
	say_failed(channel);
	/* The pair that has worked is the one to come back to. */
	if (detour && detour->unproven) {
		weft_failover_forget(channel);
		detour = NULL;
	}
	if (!detour)
		detour = add(channel, channel->link, weft_channel_pair(channel));
	if (detour)
		rest(detour, change->leads);
}

void weft_failover_note(struct weft_channel *channel, const struct weft_change *change)
{
	struct weft_pair pair = channel->conn->pair;
	struct detour *detour = find(channel);
	bool was_on_rail = weft_is_verbs(channel->link), away = detour && detour->away;
	bool on_rail = weft_is_verbs(channel->conn->ops->kind);
	bool at_home = on_rail && weft_pair_equals(pair, away ? detour->home : WEFT_HOME_PAIR);
	bool returns = at_home || (on_rail && !was_on_rail);

	if (!channel->opened) {
		if (!at_home && !channel->is_lane)
			note_first(channel, change);
		return;
	}
	if (on_rail == was_on_rail && weft_pair_equals(pair, weft_channel_pair(channel)))
		return;
	/* A move may find its goal dead, and end anywhere. */
	if (was_on_rail && (!change->moved || (!away && !returns)))
		note_failover(channel, change, detour);
	if (returns && (change->moved || away))
		note_restored(channel, find(channel));
}

void weft_failover_ports_changed(struct weft_link_set *set, unsigned int rails)
{
	struct detour *detour;

	weft_list_for_each(detour, &set->cm->detours.all, node) {
		if (detour->away && rails & 1U << detour->home.local) {
			detour->pause = 0;
			set_due(detour, detour->rest);
		}
	}
}

static bool has_port_for(const struct detour *detour)
{
	const struct weft_link_set *set = detour->channel->set;
	bool up = !weft_link_set_rail_is_down(set, detour->home.local);

	/* From tcp, any rail will do. */
	for (unsigned int rail = 0; rail < set->config.rails->count; rail++)
		up |= !weft_is_verbs(detour->channel->link) &&
		      !weft_link_set_rail_is_down(set, rail);
	return up;
}

static uint64_t next_pause(struct detour *detour)
{
	struct weft_detours *detours = &detour->channel->set->cm->detours;
	uint64_t most = weft_max(PAUSE_MAX, detours->by_id.count * PAUSE_PER_PEER);

	detour->pause =
		weft_min(weft_max(2 * detour->pause, REST_MIN), detour->unproven ? REST_MAX : most);
	detours->slowed |= detour->pause > PAUSE_MAX;
	return detour->pause;
}

/* Returns whether it has started a trial. */
static bool try_home(struct detour *detour, weft_trial_start *start)
{
	struct weft_channel *channel = detour->channel;
	uint32_t position = channel->sent + channel->received + channel->traffic;
	bool wanted = detour->leads && channel->up && !channel->handshake && has_port_for(detour) &&
		      (!detour->unproven || position != detour->position);

	set_due(detour, next_pause(detour));
	detour->position = position;
	if (wanted)
		start(channel, weft_is_verbs(channel->link) ? channel->link : detour->link,
		      detour->home);
	return wanted;
}

/* Those that have had a trial go to the back, so that all get their turn. */
static void run_timers(struct weft_detours *detours, uint64_t now, weft_trial_start *start)
{
	struct weft_list tried = WEFT_LIST_INIT(tried);
	struct detour *detour, *next;
	unsigned int count = 0;

	detours->due = WEFT_NEVER;
	weft_list_for_each_safe(detour, next, &detours->all, node) {
		if (detour->due > now || count == BURST_MAX) {
			detours->due = weft_min(detours->due, detour->due);
		} else if (!detour->away) {
			weft_failover_forget(detour->channel);
		} else if (try_home(detour, start)) {
			weft_list_move_tail(&tried, &detour->node);
			count++;
		}
	}
	weft_list_splice(&detours->all, &tried);
	detours->due = weft_max(detours->due, now + BURST_TIME);
}

void weft_failover_tick(struct weft_link_set *set, weft_trial_start *start)
{
	struct weft_detours *detours = &set->cm->detours;

	if (weft_list_empty(&detours->all))
		return;
	if (weft_now() >= detours->due)
		run_timers(detours, weft_now(), start);
	weft_progress_tick_at(set, detours->due);
}
