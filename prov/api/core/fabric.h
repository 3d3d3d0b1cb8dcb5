/* The fabric: there is one, and it only counts what is open on it. */
#pragma once

#include "object.h"

struct weft_fabric {
	struct fid_fabric fid;
	atomic_size_t users;
};

int weft_fabric_open(struct fi_fabric_attr *attr, struct fid_fabric **opened, void *context);
bool weft_fabric_is_ours(const struct fid_fabric *fabric);

static inline struct weft_fabric *weft_fabric(struct fid_fabric *fid)
{
	return weft_container(fid, struct weft_fabric, fid);
}

/* Whether the consumer asked for this API version or a later one, and so has its structures. */
static inline bool weft_api_since(const struct weft_fabric *fabric, uint32_t version)
{
	return fabric->fid.api_version >= version;
}
