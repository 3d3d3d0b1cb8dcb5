#include <string.h>
#include <rdma/fi_errno.h>
#include <weft/base/random.h>
#include "path.h"

enum {
	READ_DEPTH_MAX = 128,
	HOP_LIMIT = 255,
};

void weft_qp_update_address(struct weft_nic *nic, struct weft_qp_address *address)
{
	const struct weft_nic_port port = weft_nic_port_now(nic);

	memcpy(address->gid, port.gid.raw, sizeof(address->gid));
	address->lid = port.lid;
	address->pkey = port.pkey;
}

int weft_qp_get_address(struct weft_nic *nic, const struct ibv_qp *qp,
			struct weft_qp_address *address)
{
	uint32_t psn;
	int err = weft_random(&psn, sizeof(psn));

	if (err)
		return err;
	*address = (struct weft_qp_address){
		.qpn = qp->qp_num,
		.first_psn = psn & WEFT_PSN_MASK,
		.mtu = nic->port.mtu,
		.network = weft_port_network(&nic->port),
		.needs_grh = nic->port.needs_grh,
		.rd_atomic_depth = (uint8_t)weft_min(nic->attr.max_qp_rd_atom, READ_DEPTH_MAX),
	};
	weft_qp_update_address(nic, address);
	return 0;
}

/* A LID means nothing in another InfiniBand subnet, and would lead to a stranger in this one. */
static bool is_within_reach(const struct weft_nic_port *port, const struct weft_qp_address *remote)
{
	if (remote->network != weft_port_network(port) ||
	    (remote->pkey ^ port->pkey) & WEFT_PKEY_BASE_MASK)
		return false;
	return port->ethernet ||
	       !memcmp(remote->gid, port->gid.raw, sizeof(port->gid.global.subnet_prefix));
}

int weft_path_ah_attr(const struct weft_nic_port *port, const struct weft_qp_address *remote,
		      struct ibv_ah_attr *path)
{
	if (remote->mtu < IBV_MTU_256 || remote->mtu > IBV_MTU_4096)
		return -FI_EINVAL;
	if (port->lost)
		return -FI_ENETDOWN;
	if (!is_within_reach(port, remote))
		return -FI_ENETUNREACH;

	*path = (struct ibv_ah_attr){
		.port_num = port->number,
		.dlid = remote->lid,
		.sl = port->service_level,
		.is_global = port->needs_grh || remote->needs_grh,
	};
	if (!path->is_global)
		return 0;
	memcpy(path->grh.dgid.raw, remote->gid, sizeof(remote->gid));
	path->grh.sgid_index = port->gid_index;
	path->grh.hop_limit = HOP_LIMIT;
	path->grh.traffic_class = port->traffic_class;
	return 0;
}
