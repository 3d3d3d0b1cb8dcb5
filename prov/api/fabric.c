#include <stdlib.h>
#include <string.h>
#include <weft/base/alloc.h>
#include "api/cm/pep.h"
#include "api/cq/eq.h"
#include "api/cq/wait_set.h"
#include "api/domain.h"
#include "api/ext/host_report.h"
#include "api/fabric.h"
#include "api/info/check.h"

static int fabric_close(struct fid *fid)
{
	struct weft_fabric *fabric = weft_container(fid, struct weft_fabric, fid.fid);

	/* MPICH aborts on this error, which a window that was not freed causes. The memory stays. */
	if (fabric->users)
		return fabric->closes_in_use ? 0 : -FI_EBUSY;
	free(fabric);
	return 0;
}

static int domain_with_flags(struct fid_fabric *fabric, struct fi_info *info,
			     struct fid_domain **domain, uint64_t flags, void *context)
{
	return flags ? -FI_EBADFLAGS : weft_domain_open(fabric, info, domain, context);
}

static struct fi_ops fid_ops =
	WEFT_FID_OPS(fabric_close, weft_no_bind, weft_no_control, weft_host_report_ops_open);

static struct fi_ops_fabric fabric_ops = {
	.size = sizeof(struct fi_ops_fabric),
	.domain = weft_domain_open,
	.passive_ep = weft_pep_open,
	.eq_open = weft_eq_open,
	.wait_open = weft_wait_set_open,
	.trywait = weft_trywait,
	.domain2 = domain_with_flags,
};

int weft_fabric_open(struct fi_fabric_attr *attr, struct fid_fabric **opened, void *context)
{
	struct weft_fabric *fabric;

	if (!attr || !opened)
		return -FI_EINVAL;
	if (attr->name && strcmp(attr->name, WEFT_FABRIC_NAME) != 0)
		return -FI_ENODATA;

	fabric = weft_calloc(1, sizeof(*fabric));
	if (!fabric)
		return -FI_ENOMEM;
	fabric->fid.fid = weft_fid(FI_CLASS_FABRIC, context, &fid_ops);
	fabric->fid.ops = &fabric_ops;
	*opened = &fabric->fid;
	return 0;
}
