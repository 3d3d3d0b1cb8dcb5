/* An open verbs port, for the links that use it. */
#pragma once

#include <pthread.h>
#include <weft/base/lock.h>
#include <weft/base/service.h>
#include <weft/base/limits.h>
#include <weft/link/nic.h>
#include "fork.h"
#include "link/port/port.h"
#include "quirks.h"

/* The largest MTU. */
#define WEFT_PROBE_PAGE_SIZE 4096

/* Memory that the NIC may use for weft's own purposes. */
struct weft_nic_scratch {
	/* Peers write and read it to probe a path, and read it to make their earlier writes visible. */
	char probe_page[WEFT_PROBE_PAGE_SIZE];
	uint64_t test_word;
	uint64_t result[WEFT_LOOPBACK_BATCH];
};

/* A queue pair connected to itself. */
struct weft_loopback {
	atomic_bool stale;     /* the port has changed since the queue pair was connected */
	struct weft_lock lock; /* guards the rest; a leaf */
	bool probed, works;
	bool failed; /* since it was last probed */
	uint64_t next_probe;
	bool psn_probed;
	atomic_bool tells_psn;	    /* may be read without the lock */
	atomic_bool windows_probed; /* after which the next two may be read without the lock */
	bool windows_work, windows_leak;
	struct ibv_cq *cq;
	struct ibv_qp *qp;
	uint32_t psn;	     /* of the next atomic */
	uint64_t canary;     /* stands where an answer is yet to come */
	struct weft_pin pin; /* of test_word and result */
};

struct weft_nic {
	/* Guarded by the lock of the process's list. */
	struct weft_list node;
	unsigned int users;
	struct weft_verbs_context record;

	/* Constant. */
	char name[WEFT_RESOURCE_NAME_MAX];
	struct ibv_context *context;
	struct ibv_pd *pd;
	struct ibv_device_attr attr;
	const char *family;
	unsigned int quirks;	   /* of enum weft_quirk */
	struct weft_nic_port port; /* as it was at first; see port_watch.h for its addresses */
	struct weft_nic_scratch *scratch;
	struct weft_pin probe_pin;

	atomic_bool failed;	 /* the device is gone, and may never complete anything again */
	atomic_bool down;	 /* see weft_nic_is_down() */
	atomic_uint faults_said; /* since it was last restored; for link/cm/failover.c */
	_Atomic uint64_t next_iova;
	struct weft_task events;
	struct weft_lock handlers_lock; /* guards each queue pair's qp_context, and this list */
	struct weft_list joined;	/* the handlers of those that peers reach */
	struct weft_loopback loopback;

	struct weft_lock port_lock; /* guards these two; a leaf */
	struct weft_nic_port port_now;
	struct weft_list port_watches;
};

/* A queue pair's qp_context, or NULL. The event comes on the service thread, and may take no lock. */
struct weft_qp_handler {
	void (*event)(struct weft_qp_handler *handler, enum ibv_event_type type);
	struct ibv_qp *joined; /* or NULL */
	struct weft_list node;
};

void weft_loopback_close(struct weft_nic *nic);
/* Finds out weft_nic_tells_psn(), unless that is known. It comes with no lock held, while the port is up. */
void weft_nic_try_psn(struct weft_nic *nic);
/* The first pin of a port. */
int weft_nic_pin_probe_page(struct weft_nic *nic);

/* Whether a queue pair in the error state gives the PSN at which it has stopped. */
static inline bool weft_nic_tells_psn(const struct weft_nic *nic)
{
	return atomic_load(&nic->loopback.tells_psn);
}

static inline bool weft_nic_has_rc(const struct weft_nic *nic)
{
	return !(nic->quirks & WEFT_QUIRK_NO_RC);
}

static inline bool weft_nic_has_srq(const struct weft_nic *nic)
{
	return !(nic->quirks & WEFT_QUIRK_NO_SRQ);
}

static inline bool weft_nic_is_iwarp(const struct weft_nic *nic)
{
	return nic->quirks & WEFT_QUIRK_IWARP;
}

/* A type 2B window serves only the queue pair and protection domain that it was bound in. */
static inline bool weft_nic_claims_windows(const struct weft_nic *nic)
{
	return nic->attr.device_cap_flags & IBV_DEVICE_MEM_WINDOW_TYPE_2B;
}

static inline bool weft_nic_is_rxe(const struct weft_nic *nic)
{
	return nic->quirks & WEFT_QUIRK_LOOSE_ACKS;
}

/* Most verbs calls set errno when they fail; none may pass for a success or for back-pressure. */
static inline int weft_verbs_error(void)
{
	int err = -errno;

	return err < 0 && err != -EAGAIN ? err : -EIO;
}

/* The same after a call that makes something. Says which limit it met, if it met one. */
static inline int weft_verbs_alloc_error(enum weft_limit limit)
{
	if (errno == ENOMEM || errno == ENOSPC)
		weft_limit_hit(limit);
	else
		weft_limit_check_errno();
	return weft_verbs_error();
}
