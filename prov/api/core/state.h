/*
 * The state of a fabric and of a domain, which every object that is opened on them may use.
 * fabric.c and domain.c open and close them.
 *
 * Locking: a domain's lock guards what is bound to what. It comes before every other lock, and no
 * data transfer takes it.
 */
#pragma once

#include <pthread.h>
#include <weft/base/fork.h>
#include <weft/proto/counter.h>
#include <weft/proto/mem_domain.h>
#include "auth_key.h"
#include "object.h"

struct weft_fabric {
	struct fid_fabric fid;
	atomic_size_t users;
	atomic_bool closes_in_use;
};

struct weft_domain {
	struct fid_domain fid;
	struct weft_fabric *fabric;
	struct weft_mem_domain *md;
	atomic_size_t users;
	unsigned int generation; /* of the process that opened it */

	uint32_t format, tclass;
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
	struct weft_list running; /* the bindings of enabled endpoints */
	struct weft_list shared_workers;
	struct weft_list domain_counters; /* reading one of these progresses all of those */
	struct weft_report *report;	  /* ext/stats_report.c's, or NULL */
};

static inline struct weft_fabric *weft_fabric(struct fid_fabric *fid)
{
	return weft_container(fid, struct weft_fabric, fid);
}

static inline struct weft_domain *weft_domain(struct fid_domain *fid)
{
	return weft_container(fid, struct weft_domain, fid);
}

/* A forked child's exit handlers may close it, while its queues and mappings are the parent's. */
static inline bool weft_domain_is_inherited(const struct weft_domain *domain)
{
	return domain->generation != weft_fork_generation();
}
