#include <arpa/inet.h>
#include "path.h"
#include "thread_domain.h"

void weft_nic_query(struct weft_nic *nic, struct weft_nic_info *info)
{
	const struct weft_nic_port *port = &nic->port;
	struct weft_thread_domain domain;

	weft_thread_domain_open(nic, &domain);
	*info = (struct weft_nic_info){
		.ethernet = port->ethernet,
		.has_rc = nic->attr.max_srq && nic->attr.max_qp_rd_atom,
		.thread_domains = domain.td != NULL,
		.mtu = weft_mtu_bytes(port->mtu),
		.lid = port->lid,
		.pkey = port->pkey,
		.gid_index = port->gid_index,
		.gid_kind = port->gid_kind,
		.gid_reason = port->gid_reason,
		.claims_atomics = nic->attr.atomic_cap != IBV_ATOMIC_NONE,
		.atomics = weft_nic_atomics(nic),
	};
	weft_thread_domain_close(&domain);
	inet_ntop(AF_INET6, port->gid.raw, info->gid, sizeof(info->gid));
}
