/* How to use one verbs port: its GID, partition, MTU and class, chosen unaided unless a setting says. */
#pragma once

#include <infiniband/verbs.h>
#include <weft/link/discovery.h>
#include "gid_table.h"

struct weft_nic_port {
	uint8_t number;
	bool ethernet;	/* RoCE or iWARP */
	bool iwarp;	/* it has no datagrams, and its GID is its IP address */
	bool needs_grh; /* even within the subnet */
	enum ibv_mtu mtu;
	uint32_t max_message;
	enum ibv_gid_type gid_type;
	uint8_t service_level, traffic_class;
	bool class_is_configured; /* by a setting or the port's administrator */

	/* These may change while the port is open. */
	uint16_t lid;
	uint8_t gid_index;
	union ibv_gid gid;
	uint32_t ifindex; /* of the port's own interface, or 0 */
	uint16_t pkey_index, pkey;
	bool down;	/* it is not active */
	bool lost;	/* the GID or partition is gone, so its index must not be used */
	bool makeshift; /* the GID is of another reach than the first, and only stands in */
	bool outdated;	/* an event has come since these were read */
	unsigned int generation; /* grows with each change */

	/* For discovery and the host report. The texts are constants. */
	uint16_t sm_lid;
	uint8_t mac[WEFT_MAC_SIZE];
	bool on_named_iface;
	const char *gid_kind, *gid_reason, *class_reason;
	struct weft_obstacle obstacle;
};

/* Fails with -FI_ENODEV and an obstacle for a port that is not active or cannot be used. */
int weft_port_query(struct ibv_context *context, uint8_t number,
		    const struct weft_settings *settings, struct weft_nic_port *port);
/*
 * Brings a copy of the port up to date: finds the first one's GID and partition again, and the
 * LID. A port that is not active is only marked as down. A failure leaves the copy as it was.
 */
int weft_port_refresh(struct ibv_context *context, const struct weft_nic_port *first,
		      struct weft_nic_port *port);
/* The traffic class of the packets of an endpoint with that tclass. */
uint8_t weft_port_traffic_class(const struct weft_nic_port *port, uint32_t tclass);

static inline enum weft_network weft_port_network(const struct weft_nic_port *port)
{
	return port->iwarp ? WEFT_IWARP : port->ethernet ? WEFT_ROCE : WEFT_INFINIBAND;
}
