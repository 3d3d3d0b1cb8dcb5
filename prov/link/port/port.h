/* How to use one verbs port: its GID, partition and MTU, chosen unaided unless a setting says. */
#pragma once

#include <infiniband/verbs.h>
#include <weft/link/discovery.h>

struct weft_nic_port {
	uint8_t number;
	bool ethernet;
	bool needs_grh; /* even within the subnet */
	uint16_t lid;
	enum ibv_mtu mtu;
	uint32_t max_message;
	uint8_t gid_index;
	union ibv_gid gid;
	uint32_t ifindex; /* of the port's own interface, or 0 */
	uint16_t pkey_index, pkey;
	uint8_t service_level, traffic_class;

	/* For the host report. The texts are constants. */
	const char *gid_kind, *gid_reason;
	struct weft_obstacle obstacle;
};

/* Fails, with the reason in the log and in the obstacle, for a port that is not active or cannot be used. */
int weft_port_query(struct ibv_context *context, uint8_t number,
		    const struct weft_settings *settings, struct weft_nic_port *port);
