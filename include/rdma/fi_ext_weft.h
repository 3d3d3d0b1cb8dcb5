/* What weft offers beyond the libfabric API: its protocol, its counters, and a survey of the host. */
#ifndef FI_EXT_WEFT_H
#define FI_EXT_WEFT_H

#include <stddef.h>
#include <stdint.h>
#include <rdma/fi_domain.h>

#ifdef __cplusplus
extern "C" {
#endif

/* ep_attr->protocol. The top bit marks it as a provider's own, so as an int it is negative. */
#define FI_PROTO_WEFT 0xf7656674U

/* fi_open_ops(&domain->fid, FI_WEFT_DOMAIN_OPS, 0, (void **)&ops, NULL) */
#define FI_WEFT_DOMAIN_OPS "weft_domain_ops"

/* Any thread may call these at any time while the domain is open. */
struct fi_weft_domain_ops {
	size_t size;
	/* Sums a counter over the domain's endpoints, closed ones too. -FI_ENOENT: no such name. */
	int (*counter)(struct fid_domain *domain, const char *name, uint64_t *value);
	/* Lists the names from index 0; NULL follows the last. */
	const char *(*counter_name)(size_t index);
};

/*
 * fi_open_ops(&fabric->fid, FI_WEFT_FABRIC_OPS, 0, (void **)&ops, NULL)
 *
 * fi_fabric opens weft's fabric by the name and prov_name "weft", even when fi_getinfo finds nothing.
 */
#define FI_WEFT_FABRIC_OPS "weft_fabric_ops"

struct fi_weft_fabric_ops {
	size_t size;
	/*
	 * Says what weft makes of this host and of the settings, and why: one JSON object, which the
	 * caller must free(). weft(1) lists its members. It opens each verbs port for a moment.
	 */
	int (*survey)(struct fid_fabric *fabric, char **json);
};

#ifdef __cplusplus
}
#endif

#endif
