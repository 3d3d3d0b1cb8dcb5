/* A queue pair's address, and the way to it. */
#pragma once

#include <weft/link/link.h>
#include "port_watch.h"

/* What the other end needs to know. This is also the form on the wire. */
struct weft_qp_address {
	uint8_t gid[16];
	uint32_t qpn, first_psn;
	uint16_t lid, pkey;
	uint8_t mtu;	 /* an enum ibv_mtu */
	uint8_t network; /* an enum weft_network */
	uint8_t needs_grh;
	uint8_t rd_atomic_depth; /* reads and atomics that it answers at once */
};

static inline uint32_t weft_mtu_bytes(enum ibv_mtu mtu)
{
	return 128U << mtu;
}

/* Each call draws another first PSN. */
int weft_qp_get_address(struct weft_nic *nic, const struct ibv_qp *qp,
			struct weft_qp_address *address);
/* For an address that was made earlier: the port may have changed since. */
void weft_qp_update_address(struct weft_nic *nic, struct weft_qp_address *address);
/* Checks an address that came from a peer: its MTU, kind of network and partition. */
int weft_path_ah_attr(const struct weft_nic_port *port, const struct weft_qp_address *remote,
		      struct ibv_ah_attr *path);

/* The port as it is now, with the traffic class that an endpoint of that tclass gets. */
static inline struct weft_nic_port weft_path_source(struct weft_nic *nic, uint32_t tclass)
{
	struct weft_nic_port port = weft_nic_port_now(nic);

	port.traffic_class = weft_port_traffic_class(&port, tclass);
	return port;
}
