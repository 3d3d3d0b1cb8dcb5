#include <string.h>
#include <rdma/fi_errno.h>
#include <weft/base/random.h>
#include "path.h"

enum {
	READ_DEPTH_MAX = 128,
	HOP_LIMIT = 255,
};

int weft_qp_get_address(const struct weft_nic *nic, const struct ibv_qp *qp,
			struct weft_qp_address *address)
{
	const struct weft_nic_port *port = &nic->port;
	uint32_t psn;
	int err = weft_random(&psn, sizeof(psn));

	if (err)
		return err;
	*address = (struct weft_qp_address){
		.qpn = qp->qp_num,
		.first_psn = psn & WEFT_PSN_MASK,
		.lid = port->lid,
		.pkey = port->pkey,
		.mtu = port->mtu,
		.ethernet = port->ethernet,
		.needs_grh = port->needs_grh,
		.rd_atomic_depth = (uint8_t)weft_min(nic->attr.max_qp_rd_atom, READ_DEPTH_MAX),
	};
	memcpy(address->gid, port->gid.raw, sizeof(address->gid));
	return 0;
}

int weft_path_ah_attr(const struct weft_nic_port *port, const struct weft_qp_address *remote,
		      struct ibv_ah_attr *path)
{
	bool other_subnet =
		memcmp(remote->gid, port->gid.raw, sizeof(port->gid.global.subnet_prefix));

	if (remote->mtu < IBV_MTU_256 || remote->mtu > IBV_MTU_4096)
		return -FI_EINVAL;
	if (remote->ethernet != port->ethernet || (remote->pkey ^ port->pkey) & WEFT_PKEY_BASE_MASK)
		return -FI_ENETUNREACH;

	*path = (struct ibv_ah_attr){
		.port_num = port->number,
		.dlid = remote->lid,
		.sl = port->service_level,
		.is_global = port->ethernet || port->needs_grh || remote->needs_grh || other_subnet,
	};
	if (!path->is_global)
		return 0;
	memcpy(path->grh.dgid.raw, remote->gid, sizeof(remote->gid));
	path->grh.sgid_index = port->gid_index;
	path->grh.hop_limit = HOP_LIMIT;
	path->grh.traffic_class = port->traffic_class;
	return 0;
}
