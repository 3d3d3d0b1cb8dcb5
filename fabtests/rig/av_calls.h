/* The calls of an address vector that are newer than the headers of libfabric 1.17. */
#pragma once

#include "rig.h"

#define AUTH_KEY (1ULL << 57)

struct av_calls {
	size_t size;
	void (*older[7])(void);
	int (*insert_key)(struct fid_av *av, const void *key, size_t size, fi_addr_t *handle,
			  uint64_t flags);
	int (*look_up_key)(struct fid_av *av, fi_addr_t address, void *key, size_t *size);
	int (*set_user_id)(struct fid_av *av, fi_addr_t address, fi_addr_t id, uint64_t flags);
};

static inline const struct av_calls *av_calls(struct fid_av *av)
{
	rig_true(av->ops->size >= sizeof(struct av_calls));
	return (const void *)av->ops;
}
