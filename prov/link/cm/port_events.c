#include "connect.h"
#include "failover.h"
#include "port_events.h"

/* For the channels that have not got away from a port that is down. */
#define RETRY_TIME (250 * WEFT_MILLISECOND)

static bool is_on_rail(const struct weft_channel *channel)
{
	return channel->conn && weft_is_verbs(weft_channel_link(channel));
}

/* This is no sign of a path that keeps breaking. */
static void reconnect(struct weft_channel *channel, const char *cause)
{
	weft_channel_path_ok(channel);
	weft_channel_broken(channel, cause);
}

/* Otherwise each would find out by its next operation, which would wait out its retries or fail. */
static void follow_addresses(struct weft_link_set *set, unsigned int rails)
{
	struct weft_channel *channel, *next;

	weft_list_for_each_safe(channel, next, &set->channels, node) {
		if (weft_channel_is_connected(channel) && is_on_rail(channel) &&
		    rails & 1U << channel->conn->pair.local)
			reconnect(channel, "the port's address has changed");
	}
}

/*
 * A connection that may yet recover is left alone until the peer has answered by another way. A client
 * sees for itself that its probes are in vain, but must be told by a server.
 */
static void leave_port(struct weft_channel *channel)
{
	struct weft_link_set *set = channel->set;
	struct weft_handshake *handshake = channel->handshake;
	bool failed =
		weft_nic_has_failed(weft_rail_nic(set->config.rails, channel->conn->pair.local));

	if (handshake && !handshake->migrating) {
		if (handshake->io.role == WEFT_SERVER && handshake->links && handshake->io.fd >= 0)
			weft_handshake_failed(handshake, -FI_ENETDOWN);
	} else if (failed || (handshake && !weft_channel_is_connected(channel))) {
		reconnect(channel, "the port is down");
	} else if (weft_channel_is_connected(channel) && !(handshake && handshake->leaving) &&
		   weft_failover_has_way(set, set->usable)) {
		weft_connect_to_leave(channel);
	}
}

/* Returns whether there were any. */
static bool leave_ports(struct weft_link_set *set)
{
	struct weft_channel *channel, *next;
	bool any = false;

	weft_list_for_each_safe(channel, next, &set->channels, node) {
		if (is_on_rail(channel) &&
		    weft_link_set_rail_is_down(set, channel->conn->pair.local)) {
			leave_port(channel);
			any = true;
		}
	}
	return any;
}

void weft_port_events_tick(struct weft_link_set *set)
{
	unsigned int moved = atomic_exchange(&set->ports_moved, 0);
	unsigned int changed = atomic_exchange(&set->ports_changed, 0);
	struct weft_cm *cm = set->cm;

	if (moved)
		follow_addresses(set, moved);
	if (moved || changed)
		weft_failover_ports_changed(set, moved | changed);
	if (changed || (cm->ports_due && weft_now() >= cm->ports_due))
		cm->ports_due = leave_ports(set) ? weft_now() + RETRY_TIME : 0;
	if (cm->ports_due)
		weft_progress_tick_at(set, cm->ports_due);
}
