#include "api/core/caps.h"
#include "bindings.h"
#include "cntr.h"
#include "cq.h"

static const uint64_t side_flags[WEFT_SIDES] = { [WEFT_TX] = FI_TRANSMIT, [WEFT_RX] = FI_RECV };

static const struct {
	uint64_t flag;
	enum weft_side side;
} events[WEFT_EVENTS] = {
	[WEFT_EVENT_SEND] = { FI_SEND, WEFT_TX },
	[WEFT_EVENT_RECV] = { FI_RECV, WEFT_RX },
	[WEFT_EVENT_READ] = { FI_READ, WEFT_TX },
	[WEFT_EVENT_WRITE] = { FI_WRITE, WEFT_TX },
	[WEFT_EVENT_REMOTE_READ] = { FI_REMOTE_READ, WEFT_RX },
	[WEFT_EVENT_REMOTE_WRITE] = { FI_REMOTE_WRITE, WEFT_RX },
};

static bool picks_side(unsigned int sides, uint64_t flags, enum weft_side side)
{
	return sides & WEFT_SIDE_BIT(side) && flags & side_flags[side];
}

static bool picks_event(unsigned int sides, uint64_t flags, enum weft_event event)
{
	return sides & WEFT_SIDE_BIT(events[event].side) && flags & events[event].flag;
}

static bool runs(const struct weft_bindings *bindings)
{
	return weft_list_linked(&bindings->node);
}

static void detach(struct weft_bindings *bindings, struct weft_wait *wait, size_t times)
{
	while (runs(bindings) && times--)
		weft_worker_detach(bindings->worker, wait);
}

/* Once for each side or event that it is bound to. All or nothing. */
static int attach(struct weft_bindings *bindings, struct weft_wait *wait, size_t times)
{
	for (size_t done = 0; runs(bindings) && done < times; done++) {
		int err = weft_worker_attach(bindings->worker, wait);

		if (err) {
			detach(bindings, wait, done);
			return err;
		}
	}
	return 0;
}

static int set_one_attached(struct weft_bindings *bindings, struct weft_wait *wait, bool attached,
			    size_t *count)
{
	int err = 0;

	if (attached) {
		err = attach(bindings, wait, 1);
		*count += !err;
	} else if (*count) {
		detach(bindings, wait, 1);
		--*count;
	}
	return err;
}

/*
 * Attaches to all waits that it reports to, and counts them, or detaches from the first count of them.
 * Connections share a worker, so one detach too many would take another's attachment.
 */
static int set_attached(struct weft_bindings *bindings, bool attached, size_t *count)
{
	struct weft_cntr *cntr;
	int err = 0;

	for (int side = 0; side < WEFT_SIDES; side++) {
		if (!err && bindings->cq[side])
			err = set_one_attached(bindings, &bindings->cq[side]->ring.wait, attached,
					       count);
	}
	for (int event = 0; event < WEFT_EVENTS; event++) {
		if (!err && bindings->cntr[event])
			err = set_one_attached(bindings, &bindings->cntr[event]->counter.wait,
					       attached, count);
	}
	weft_list_for_each(cntr, &bindings->domain->domain_counters, node) {
		if (!err)
			err = set_one_attached(bindings, &cntr->counter.wait, attached, count);
	}
	return err;
}

static void stop(struct weft_bindings *bindings, size_t attachments)
{
	if (runs(bindings))
		set_attached(bindings, false, &attachments);
	weft_list_remove(&bindings->node);
}

int weft_bindings_run(struct weft_bindings *bindings, struct weft_listener *listener,
		      unsigned int index, struct weft_av_table *table)
{
	size_t attachments = 0;
	int err;

	if (runs(bindings))
		return 0;
	err = bindings->started ? 0 : weft_worker_start(bindings->worker, listener, index, table);
	if (err)
		return err;
	bindings->started = true;

	weft_list_add_tail(&bindings->domain->running, &bindings->node);
	err = set_attached(bindings, true, &attachments);
	if (err)
		stop(bindings, attachments);
	return err;
}

void weft_bindings_init(struct weft_bindings *bindings, struct weft_domain *domain)
{
	*bindings = (struct weft_bindings){ .domain = domain };
	weft_list_init(&bindings->node);
}

int weft_bindings_claim(struct weft_bindings *bindings, unsigned int sides,
			const struct weft_worker_attr *attr)
{
	int err;

	if (bindings->sides & sides)
		return -FI_EBUSY;
	if (!bindings->sides && attr) {
		err = weft_worker_open(bindings->domain->md, attr, &bindings->worker);
		if (err)
			return err;
		bindings->state = weft_worker_ep_state(bindings->worker);
	}
	bindings->sides |= sides;
	return 0;
}

static void apply_cq(struct weft_bindings *bindings, enum weft_side side)
{
	if (bindings->state && bindings->cq[side])
		weft_ep_bind_cq(bindings->state, side, &bindings->cq[side]->ring,
				bindings->selective[side]);
}

static void apply_counter(struct weft_bindings *bindings, enum weft_event event)
{
	if (bindings->state && bindings->cntr[event])
		weft_ep_bind_counter(bindings->state, event, &bindings->cntr[event]->counter);
}

static void unbind_counter(struct weft_bindings *bindings, enum weft_event event)
{
	if (bindings->worker)
		weft_ep_bind_counter(bindings->state, event, NULL);
	detach(bindings, &bindings->cntr[event]->counter.wait, 1);
	bindings->cntr[event]->users--;
	bindings->cntr[event] = NULL;
}

void weft_bindings_adopt(struct weft_bindings *bindings, struct weft_worker *worker,
			 struct weft_msg_ep *connection)
{
	bindings->worker = worker;
	bindings->connection = connection;
	bindings->state = weft_msg_ep_state(connection);
	bindings->started = true;
	for (enum weft_side side = 0; side < WEFT_SIDES; side++)
		apply_cq(bindings, side);
	for (enum weft_event event = 0; event < WEFT_EVENTS; event++)
		apply_counter(bindings, event);
}

static void close_worker(struct weft_bindings *bindings)
{
	stop(bindings, SIZE_MAX);
	/* Closing may wait, without the lock. Meanwhile nobody may claim a side. */
	bindings->sides = WEFT_BOTH_SIDES;
	pthread_mutex_unlock(&bindings->domain->lock);
	if (bindings->connection)
		weft_msg_ep_close(bindings->connection);
	else if (bindings->worker)
		weft_worker_close(bindings->worker);
	pthread_mutex_lock(&bindings->domain->lock);
	bindings->worker = NULL;
	bindings->state = NULL;
	bindings->connection = NULL;
	bindings->started = false;
	bindings->sides = 0;
}

/* It may wait. Meanwhile the side counts as in use, so the other one may have to be closed here too. */
static void end_side(struct weft_bindings *bindings, unsigned int sides)
{
	bindings->sides |= sides;
	pthread_mutex_unlock(&bindings->domain->lock);
	weft_worker_end_side(bindings->worker, sides & WEFT_SIDE_BIT(WEFT_TX) ? WEFT_TX : WEFT_RX);
	pthread_mutex_lock(&bindings->domain->lock);
	bindings->sides &= ~sides;
	if (!bindings->sides)
		close_worker(bindings);
}

void weft_bindings_release(struct weft_bindings *bindings, unsigned int sides)
{
	bindings->sides &= ~sides;
	if (!bindings->sides)
		close_worker(bindings);

	for (enum weft_side side = 0; side < WEFT_SIDES; side++) {
		if (!bindings->cq[side] || !picks_side(sides, WEFT_MODIFIERS, side))
			continue;
		if (bindings->worker)
			weft_ep_bind_cq(bindings->state, side, NULL, false);
		detach(bindings, &bindings->cq[side]->ring.wait, 1);
		bindings->cq[side]->users--;
		bindings->cq[side] = NULL;
	}
	for (enum weft_event event = 0; event < WEFT_EVENTS; event++) {
		if (bindings->cntr[event] && picks_event(sides, WEFT_MODIFIERS, event))
			unbind_counter(bindings, event);
	}
	if (bindings->worker)
		end_side(bindings, sides);
}

int weft_bindings_bind_cq(struct weft_bindings *bindings, unsigned int sides, struct weft_cq *cq,
			  uint64_t flags)
{
	size_t picked = 0;
	int err;

	for (enum weft_side side = 0; side < WEFT_SIDES; side++) {
		if (picks_side(sides, flags, side) && bindings->cq[side])
			return -FI_EINVAL;
		picked += picks_side(sides, flags, side);
	}
	if (!picked || flags & ~(WEFT_MODIFIERS | FI_SELECTIVE_COMPLETION))
		return -FI_EBADFLAGS;
	err = attach(bindings, &cq->ring.wait, picked);
	if (err)
		return err;

	cq->users += picked;
	for (enum weft_side side = 0; side < WEFT_SIDES; side++) {
		if (!picks_side(sides, flags, side))
			continue;
		bindings->cq[side] = cq;
		bindings->selective[side] = flags & FI_SELECTIVE_COMPLETION;
		apply_cq(bindings, side);
	}
	return 0;
}

/* Without flags a counter counts nothing here, and is not held. */
int weft_bindings_bind_cntr(struct weft_bindings *bindings, unsigned int sides,
			    struct weft_cntr *cntr, uint64_t flags)
{
	size_t picked = 0;
	int err;

	if (flags & ~WEFT_MODIFIERS)
		return -FI_EBADFLAGS;
	for (enum weft_event event = 0; event < WEFT_EVENTS; event++) {
		if (picks_event(sides, flags, event) && bindings->cntr[event])
			return -FI_EINVAL;
		picked += picks_event(sides, flags, event);
	}
	err = attach(bindings, &cntr->counter.wait, picked);
	if (err)
		return err;

	cntr->users += picked;
	for (enum weft_event event = 0; event < WEFT_EVENTS; event++) {
		if (!picks_event(sides, flags, event))
			continue;
		bindings->cntr[event] = cntr;
		apply_counter(bindings, event);
	}
	if (bindings->state && flags & (FI_REMOTE_READ | FI_REMOTE_WRITE))
		err = weft_ep_await_counting(bindings->state);
	for (enum weft_event event = 0; err && event < WEFT_EVENTS; event++) {
		if (picks_event(sides, flags, event))
			unbind_counter(bindings, event);
	}
	return err;
}
