#include <weft/base/log.h>
#include "port_watch.h"

#define RETRY_TIME (100 * WEFT_MILLISECOND)

struct weft_nic_port weft_nic_port_now(struct weft_nic *nic)
{
	struct weft_nic_port port;

	weft_lock(&nic->port_lock);
	port = nic->port_now;
	weft_unlock(&nic->port_lock);
	return port;
}

void weft_nic_watch(struct weft_nic *nic, struct weft_nic_watch *watch)
{
	weft_lock(&nic->port_lock);
	weft_list_add_tail(&nic->port_watches, &watch->node);
	weft_unlock(&nic->port_lock);
}

void weft_nic_unwatch(struct weft_nic *nic, struct weft_nic_watch *watch)
{
	weft_lock(&nic->port_lock);
	weft_list_remove(&watch->node);
	weft_unlock(&nic->port_lock);
}

void weft_nic_port_outdate(struct weft_nic *nic)
{
	weft_lock(&nic->port_lock);
	nic->port_now.outdated = true;
	weft_unlock(&nic->port_lock);
}

bool weft_nic_has_failed(const struct weft_nic *nic)
{
	return atomic_load(&nic->failed);
}

bool weft_nic_is_down(const struct weft_nic *nic)
{
	return atomic_load(&nic->down) || atomic_load(&nic->failed);
}

/* While no reconnect could succeed, an idle connection is better left alone. */
static void publish(struct weft_nic *nic, const struct weft_nic_port *port)
{
	bool moved = port->generation != nic->port_now.generation;
	bool down = port->down || port->lost || atomic_load(&nic->failed);
	bool usable = moved && !down && !port->makeshift;
	bool changed = atomic_exchange(&nic->down, down) != down;
	struct weft_nic_watch *watch;

	weft_lock(&nic->port_lock);
	nic->port_now = *port;
	if (moved)
		atomic_store(&nic->loopback.stale, true);
	weft_list_for_each(watch, &nic->port_watches, node) {
		if (usable || changed)
			watch->changed(watch, usable);
	}
	weft_unlock(&nic->port_lock);

	if (moved && port->lost)
		weft_warn(DOMAIN, "%s has lost its GID or partition", nic->name);
	else if (moved)
		weft_warn(DOMAIN, "%s now has LID %u, GID index %u and P_Key index %u", nic->name,
			  port->lid, port->gid_index, port->pkey_index);
}

uint64_t weft_nic_port_update(struct weft_nic *nic)
{
	struct weft_nic_port port = nic->port_now;
	bool failed = atomic_load(&nic->failed);

	if (!port.outdated && !failed)
		return WEFT_NEVER;
	if (!failed && weft_port_refresh(nic->context, &nic->port, &port))
		return weft_now() + RETRY_TIME;
	port.outdated = false;
	publish(nic, &port);
	return WEFT_NEVER;
}
