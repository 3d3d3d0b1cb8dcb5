/* Address vectors. Both types give out indices, with the receive context in the top bits. */
#pragma once

#include <weft/proto/av_shared.h>
#include "av_key.h"
#include "api/core/state.h"

struct weft_av {
	struct fid_av fid;
	union weft_av_ops ops;
	struct weft_domain *domain;
	atomic_size_t users;
	uint64_t flags;
	unsigned int rx_ctx_bits;
	struct weft_eq *eq;
	struct weft_av_key key;

	struct weft_av_table *table; /* one of the two below */
	struct weft_av_table own;
	struct weft_av_shared shared;
};

int weft_av_open(struct fid_domain *domain, struct fi_av_attr *attr, struct fid_av **opened,
		 void *context);

/* Says why a named vector is refused user IDs, and returns the error. */
int weft_av_refuse_ids(void);

int weft_av_insert(struct fid_av *fid, const void *addresses, size_t count, fi_addr_t *indices,
		   uint64_t flags, void *context);
int weft_av_insert_service(struct fid_av *fid, const char *node, const char *service,
			   fi_addr_t *index, uint64_t flags, void *context);
int weft_av_insert_range(struct fid_av *fid, const char *node, size_t node_count,
			 const char *service, size_t service_count, fi_addr_t *indices,
			 uint64_t flags, void *context);

static inline struct weft_av *weft_av(struct fid_av *fid)
{
	return weft_container(fid, struct weft_av, fid);
}

static inline fi_addr_t weft_av_index(unsigned int rx_ctx_bits, fi_addr_t address)
{
	return address & UINT64_MAX >> rx_ctx_bits;
}

/* Two shifts, because one by 64 would be undefined. */
static inline uint64_t weft_av_ctx_index(unsigned int rx_ctx_bits, fi_addr_t address)
{
	return address >> 1 >> (63 - rx_ctx_bits);
}

static inline struct weft_av *weft_av_of(struct fid *fid)
{
	return weft_fid_as(fid, FI_CLASS_AV);
}
