/*
 * FI_AV_AUTH_KEY: endpoints and regions take their authorization key from an address vector. An
 * endpoint has one key, so a vector holds one, and it goes with every address there.
 *
 * Locking: the domain's lock.
 */
#pragma once

#include "api/core/auth_key.h"
#include "api/core/compat.h"

struct weft_av;
struct weft_domain;

struct weft_av_key {
	struct weft_secret secret; /* empty until it is inserted */
};

/* These two give -FI_ENOSYS unless the domain has FI_AV_AUTH_KEY. */
int weft_av_key_insert(struct fid_av *fid, const void *key, size_t size, fi_addr_t *handle,
		       uint64_t flags);
int weft_av_key_look_up(struct fid_av *fid, fi_addr_t address, void *key, size_t *size);
int weft_av_key_set_id(struct weft_av *av, fi_addr_t handle, fi_addr_t id);
/* With FI_AUTH_KEY in flags, an insertion's array for the indices comes in holding key handles. */
int weft_av_key_check_handles(struct weft_av *av, const fi_addr_t *handles, size_t count,
			      uint64_t flags);
/* -FI_EBUSY while an endpoint is bound. */
int weft_av_key_remove(struct weft_av *av, const fi_addr_t *handles, size_t count);
/* The caller holds the lock. -FI_EINVAL if there is none yet. */
int weft_av_key_copy(const struct weft_av *av, struct weft_secret *key);
/* The key that a registration's attributes and flags name. */
int weft_av_key_of_region(struct weft_domain *domain, const struct fi_mr_attr *attr, uint64_t flags,
			  struct weft_secret *key);
