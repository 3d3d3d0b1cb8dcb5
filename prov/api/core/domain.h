/*
 * A domain: a site, and the space that its endpoints share.
 *
 * Locking: its lock guards what is bound to what. It comes before every other lock, and no data
 * transfer takes it.
 */
#pragma once

#include <pthread.h>
#include <weft/base/fork.h>
#include <weft/link/listener.h>
#include <weft/proto/counter.h>
#include <weft/proto/mem_domain.h>
#include <weft/proto/trigger.h>
#include "fabric.h"

struct weft_domain {
	struct fid_domain fid;
	struct weft_fabric *fabric;
	struct weft_mem_domain *md;
	atomic_size_t users;
	unsigned int generation; /* of the process that opened it */

	uint32_t format;
	bool serialised; /* FI_THREAD_DOMAIN */
	bool background, provider_keys, virtual_addresses;
	bool remaps; /* the program has not granted FI_MR_ALLOCATED */
	struct weft_secret key;
	bool has_auth_key; /* that key is the program's, and not the setting's */
	bool keys_in_av; /* FI_AV_AUTH_KEY: that key is random, and each address vector has the real one */
	uint64_t caps; /* of the info that opened it */
	struct weft_resource resource;
	struct weft_settings settings;

	struct weft_triggers triggers;

	pthread_mutex_t lock;
	struct weft_eq *eq;
	bool registration_events;
	struct weft_list running; /* those that run */
	struct weft_list shared_workers;
	struct weft_list domain_counters; /* these progress every lane */

	/* The report's own. */
	struct weft_list unreported;
};

int weft_domain_open(struct fid_fabric *fabric, struct fi_info *info, struct fid_domain **opened,
		     void *context);
/* NULL for another provider's. */
const char *weft_domain_name(const struct fid_domain *domain);

/* Leaves the key as it is if the length is 0. */
int weft_secret_set(struct weft_secret *key, const void *bytes, size_t length);
/* The info's key for a domain, or else the setting's. One for an endpoint replaces it, if there is one. */
int weft_domain_key(const struct weft_fabric *fabric, const struct fi_info *info,
		    const struct weft_settings *settings, struct weft_secret *key);
int weft_endpoint_key(const struct weft_fabric *fabric, const struct fi_info *info,
		      struct weft_secret *key);
/* The index of the site that the info names, where no name means the first. Else -FI_ENODEV. */
int weft_domain_resource(const struct fi_info *info, const struct weft_resource *resources,
			 int count);

static inline struct weft_domain *weft_domain(struct fid_domain *fid)
{
	return weft_container(fid, struct weft_domain, fid);
}

/* A forked child's exit handlers may close it, while its queues and mappings are the parent's. */
static inline bool weft_domain_is_inherited(const struct weft_domain *domain)
{
	return domain->generation != weft_fork_generation();
}
