#include "api/cntr.h"
#include "api/cq.h"
#include "api/info.h"
#include "api/lane.h"

#define EVENT_FLAGS (WEFT_MSG_MODIFIERS | WEFT_RMA_MODIFIERS)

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

static bool runs(const struct weft_lane *lane)
{
	return weft_list_linked(&lane->node);
}

static void detach(struct weft_lane *lane, struct weft_wait *wait, size_t times)
{
	while (runs(lane) && times--)
		weft_wait_detach(wait, lane->transport);
}

/* Once for each side or event that it is bound to. All or nothing. */
static int attach(struct weft_lane *lane, struct weft_wait *wait, size_t times)
{
	for (size_t done = 0; runs(lane) && done < times; done++) {
		int err = weft_wait_attach(wait, lane->transport);

		if (err) {
			detach(lane, wait, done);
			return err;
		}
	}
	return 0;
}

static int set_one_attached(struct weft_lane *lane, struct weft_wait *wait, bool attached,
			    size_t *count)
{
	int err = 0;

	if (attached) {
		err = attach(lane, wait, 1);
		*count += !err;
	} else if (*count) {
		detach(lane, wait, 1);
		--*count;
	}
	return err;
}

/*
 * Attaches to all waits that it feeds and counts them, or detaches from the first count of them.
 * Connections share a transport, so one detach too many would take another's attachment.
 */
static int set_attached(struct weft_lane *lane, bool attached, size_t *count)
{
	struct weft_cntr *wide;
	int err = 0;

	for (int side = 0; side < WEFT_SIDES; side++) {
		if (!err && lane->cq[side])
			err = set_one_attached(lane, &lane->cq[side]->queue.wait, attached, count);
	}
	for (int event = 0; event < WEFT_EVENTS; event++) {
		if (!err && lane->cntr[event])
			err = set_one_attached(lane, &lane->cntr[event]->counter.wait, attached,
					       count);
	}
	weft_list_for_each(wide, &lane->domain->wide_counters, node) {
		if (!err)
			err = set_one_attached(lane, &wide->counter.wait, attached, count);
	}
	return err;
}

static void stop(struct weft_lane *lane, size_t attachments)
{
	if (runs(lane))
		set_attached(lane, false, &attachments);
	weft_list_remove(&lane->node);
}

int weft_lane_run(struct weft_lane *lane, struct weft_listener *listener, unsigned int index,
		  struct weft_directory *directory)
{
	size_t attachments = 0;
	int err;

	if (runs(lane))
		return 0;
	err = lane->started ? 0 : weft_transport_start(lane->transport, listener, index, directory);
	if (err)
		return err;
	lane->started = true;

	weft_list_add_tail(&lane->domain->lanes, &lane->node);
	err = set_attached(lane, true, &attachments);
	if (err)
		stop(lane, attachments);
	return err;
}

void weft_lane_init(struct weft_lane *lane, struct weft_domain *domain)
{
	*lane = (struct weft_lane){ .domain = domain };
	weft_list_init(&lane->node);
}

int weft_lane_claim(struct weft_lane *lane, unsigned int sides,
		    const struct weft_transport_attr *attr)
{
	int err;

	if (lane->sides & sides)
		return -FI_EBUSY;
	if (!lane->sides && attr) {
		err = weft_transport_open(lane->domain->space, attr, &lane->transport);
		if (err)
			return err;
		lane->port = weft_transport_port(lane->transport);
	}
	lane->sides |= sides;
	return 0;
}

static void bind_port_queue(struct weft_lane *lane, enum weft_side side)
{
	if (lane->port && lane->cq[side])
		weft_port_bind_queue(lane->port, side, &lane->cq[side]->queue,
				     lane->selective[side]);
}

static void bind_port_counter(struct weft_lane *lane, enum weft_event event)
{
	if (lane->port && lane->cntr[event])
		weft_port_bind_counter(lane->port, event, &lane->cntr[event]->counter);
}

static void unbind_counter(struct weft_lane *lane, enum weft_event event)
{
	if (lane->transport)
		weft_port_bind_counter(lane->port, event, NULL);
	detach(lane, &lane->cntr[event]->counter.wait, 1);
	lane->cntr[event]->users--;
	lane->cntr[event] = NULL;
}

void weft_lane_adopt(struct weft_lane *lane, struct weft_transport *transport,
		     struct weft_connection *connection)
{
	lane->transport = transport;
	lane->connection = connection;
	lane->port = weft_connection_port(connection);
	lane->started = true;
	for (enum weft_side side = 0; side < WEFT_SIDES; side++)
		bind_port_queue(lane, side);
	for (enum weft_event event = 0; event < WEFT_EVENTS; event++)
		bind_port_counter(lane, event);
}

static void close_transport(struct weft_lane *lane)
{
	stop(lane, SIZE_MAX);
	/* It may linger. Meanwhile nobody can claim the lane. */
	lane->sides = WEFT_BOTH_SIDES;
	pthread_mutex_unlock(&lane->domain->lock);
	if (lane->connection)
		weft_connection_close(lane->connection);
	else if (lane->transport)
		weft_transport_close(lane->transport);
	pthread_mutex_lock(&lane->domain->lock);
	lane->transport = NULL;
	lane->port = NULL;
	lane->connection = NULL;
	lane->started = false;
	lane->sides = 0;
}

/* It may wait. Meanwhile the side counts as in use, so the other one may have to be closed here too. */
static void end_side(struct weft_lane *lane, unsigned int sides)
{
	lane->sides |= sides;
	pthread_mutex_unlock(&lane->domain->lock);
	weft_transport_end_side(lane->transport,
				sides & WEFT_SIDE_BIT(WEFT_TX) ? WEFT_TX : WEFT_RX);
	pthread_mutex_lock(&lane->domain->lock);
	lane->sides &= ~sides;
	if (!lane->sides)
		close_transport(lane);
}

void weft_lane_release(struct weft_lane *lane, unsigned int sides)
{
	lane->sides &= ~sides;
	if (!lane->sides)
		close_transport(lane);

	for (enum weft_side side = 0; side < WEFT_SIDES; side++) {
		if (!lane->cq[side] || !picks_side(sides, EVENT_FLAGS, side))
			continue;
		if (lane->transport)
			weft_port_bind_queue(lane->port, side, NULL, false);
		detach(lane, &lane->cq[side]->queue.wait, 1);
		lane->cq[side]->users--;
		lane->cq[side] = NULL;
	}
	for (enum weft_event event = 0; event < WEFT_EVENTS; event++) {
		if (lane->cntr[event] && picks_event(sides, EVENT_FLAGS, event))
			unbind_counter(lane, event);
	}
	if (lane->transport)
		end_side(lane, sides);
}

int weft_lane_bind_cq(struct weft_lane *lane, unsigned int sides, struct weft_cq *cq,
		      uint64_t flags)
{
	size_t picked = 0;
	int err;

	for (enum weft_side side = 0; side < WEFT_SIDES; side++) {
		if (picks_side(sides, flags, side) && lane->cq[side])
			return -FI_EINVAL;
		picked += picks_side(sides, flags, side);
	}
	if (!picked || flags & ~(EVENT_FLAGS | FI_SELECTIVE_COMPLETION))
		return -FI_EBADFLAGS;
	err = attach(lane, &cq->queue.wait, picked);
	if (err)
		return err;

	cq->users += picked;
	for (enum weft_side side = 0; side < WEFT_SIDES; side++) {
		if (!picks_side(sides, flags, side))
			continue;
		lane->cq[side] = cq;
		lane->selective[side] = flags & FI_SELECTIVE_COMPLETION;
		bind_port_queue(lane, side);
	}
	return 0;
}

/* Without flags a counter counts nothing here, and is not held. */
int weft_lane_bind_cntr(struct weft_lane *lane, unsigned int sides, struct weft_cntr *cntr,
			uint64_t flags)
{
	size_t picked = 0;
	int err;

	if (flags & ~EVENT_FLAGS)
		return -FI_EBADFLAGS;
	for (enum weft_event event = 0; event < WEFT_EVENTS; event++) {
		if (picks_event(sides, flags, event) && lane->cntr[event])
			return -FI_EINVAL;
		picked += picks_event(sides, flags, event);
	}
	err = attach(lane, &cntr->counter.wait, picked);
	if (err)
		return err;

	cntr->users += picked;
	for (enum weft_event event = 0; event < WEFT_EVENTS; event++) {
		if (!picks_event(sides, flags, event))
			continue;
		lane->cntr[event] = cntr;
		bind_port_counter(lane, event);
	}
	if (lane->port && flags & (FI_REMOTE_READ | FI_REMOTE_WRITE))
		err = weft_port_await_counting(lane->port);
	for (enum weft_event event = 0; err && event < WEFT_EVENTS; event++) {
		if (picks_event(sides, flags, event))
			unbind_counter(lane, event);
	}
	return err;
}
