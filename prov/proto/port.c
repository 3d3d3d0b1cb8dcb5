/* Binding a port, and reporting through it. */
#include <stdio.h>
#include <weft/base/alloc.h>
#include <weft/base/clock.h>
#include "describe.h"
#include "order.h"
#include "post.h"
#include "receive.h"

void weft_port_init(struct weft_port *port, struct weft_transport *transport,
		    const struct weft_port_attr *attr)
{
	*port = (struct weft_port){ .transport = transport, .attr = *attr };
	weft_order_init(port);
}

void weft_port_mute(struct weft_port *port, const struct weft_inbox *own_inbox)
{
	port->muted = true;
	weft_inbox_leave(port);
	weft_sink_unbind(&port->sinks[WEFT_TX]);
	/* A shared context stays open, and its owner has to learn when a buffer is free again. */
	if (port->inbox == own_inbox)
		weft_sink_unbind(&port->sinks[WEFT_RX]);
}

struct weft_inbox *weft_port_inbox(struct weft_port *port)
{
	return port->inbox;
}

void weft_port_bind_queue(struct weft_port *port, enum weft_side side, struct weft_queue *queue,
			  bool selective)
{
	weft_lock(port->transport->hub.lock);
	weft_sink_bind(&port->sinks[side], queue, selective, &port->transport->hub.lock);
	weft_unlock(port->transport->hub.lock);
}

void weft_port_bind_counter(struct weft_port *port, enum weft_event event,
			    struct weft_counter *counter)
{
	weft_lock(port->transport->hub.lock);
	port->counters[event] = counter;
	if (counter && (event == WEFT_EVENT_REMOTE_READ || event == WEFT_EVENT_REMOTE_WRITE))
		weft_withdraw_all(port, WEFT_NOW_COUNTED);
	weft_unlock(port->transport->hub.lock);
}

static bool has_told_peers(struct weft_port *port)
{
	bool told;

	weft_lock(port->transport->hub.lock);
	told = weft_all_holders_are_told(port);
	if (!told)
		weft_hub_drive(&port->transport->hub);
	weft_unlock(port->transport->hub.lock);
	return told;
}

int weft_port_await_counting(struct weft_port *port)
{
	uint64_t deadline = weft_withdrawal_deadline(port->transport->space);
	unsigned int rounds = 0;

	while (!has_told_peers(port)) {
		if (weft_now() >= deadline)
			return -FI_EBUSY;
		weft_back_off(&rounds);
	}
	return 0;
}

void weft_port_set_caps(struct weft_port *port, uint64_t caps)
{
	weft_lock(port->transport->hub.lock);
	/* Descriptions that allow too little would keep their holders on messages. */
	if ((port->attr.caps ^ caps) & (FI_RMA | FI_ATOMIC | FI_REMOTE_READ | FI_REMOTE_WRITE))
		weft_withdraw_all(port, 0);
	port->attr.caps = caps;
	weft_unlock(port->transport->hub.lock);
}

int weft_port_claim(struct weft_port *port, enum weft_side side)
{
	bool claimed;

	weft_lock(port->transport->hub.lock);
	claimed = weft_sink_claim(&port->sinks[side]);
	weft_unlock(port->transport->hub.lock);
	return claimed ? 0 : -FI_ENOMEM;
}

void weft_port_unclaim(struct weft_port *port, enum weft_side side)
{
	weft_lock(port->transport->hub.lock);
	weft_sink_skip(&port->sinks[side]);
	weft_unlock(port->transport->hub.lock);
}

/* No peer has had a part in it yet. */
static char *explain(enum weft_side side, int error)
{
	char *detail = !error || error == FI_ECANCELED ? NULL : weft_malloc(WEFT_DETAIL_MAX);

	if (detail)
		snprintf(detail, WEFT_DETAIL_MAX, "the triggered operation could not start: %s",
			 side == WEFT_TX && error == FI_EINVAL ?
				 "its address is not in the address vector" :
				 fi_strerror(error));
	return detail;
}

void weft_port_report(struct weft_port *port, enum weft_side side, void *context, uint64_t flags,
		      int error)
{
	struct weft_completion completion = {
		.context = context,
		.flags = flags,
		.source = FI_ADDR_NOTAVAIL,
		.error = error,
		.detail = explain(side, error),
	};

	weft_lock(port->transport->hub.lock);
	weft_sink_push(&port->sinks[side], &completion);
	weft_unlock(port->transport->hub.lock);
}

size_t weft_port_room(struct weft_port *port)
{
	size_t active;

	weft_lock(port->transport->hub.lock);
	active = port->active;
	weft_unlock(port->transport->hub.lock);
	return port->attr.tx_size - weft_min(active, port->attr.tx_size);
}
