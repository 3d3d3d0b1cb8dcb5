/*
 * An endpoint with its own fabric, domain, AV, CQ and window. A rank may open several.
 *
 * Ownership: the thread that opened it polls it whenever that thread waits, and closes it. The
 * struct must not move in between.
 */
#pragma once

#include <rdma/fabric.h>
#include <rdma/fi_atomic.h>
#include <rdma/fi_cm.h>
#include <rdma/fi_domain.h>
#include <rdma/fi_endpoint.h>
#include <rdma/fi_errno.h>
#include <rdma/fi_rma.h>
#include <rdma/fi_tagged.h>
#include "wait.h"

#define RIG_PROVIDER "weft"
#define RIG_API_VERSION FI_VERSION(1, 17)
#define RIG_MAX_RANKS 16
#define RIG_NAME_MAX 128
#define RIG_WINDOW_SIZE (1 << 20)
#define ALL_CLASSES (FI_MSG | FI_TAGGED | FI_RMA | FI_ATOMIC | FI_FENCE)

#define close_fid(object) rig_ok(fi_close(&(object)->fid))
/* Closes the object unless it is NULL, and sets it to NULL. */
#define rig_close(object)                  \
	do {                               \
		if (object)                \
			close_fid(object); \
		(object) = NULL;           \
	} while (0)

/* Zero gives the default throughout. */
struct rig_region_options {
	size_t size;	 /* RIG_WINDOW_SIZE */
	uint64_t access; /* every local and remote right of RMA */
	uint64_t key;	 /* one that this process has not used */
	void *memory;	 /* a fresh private mapping, which goes when the region closes */
};

struct rig_region {
	struct fid_mr *mr;
	char *memory;
	size_t size;
	uint64_t base; /* what peers call the first byte */
	bool owns_memory;
};

/* A region as an initiator knows it. */
struct rig_remote {
	fi_addr_t addr;
	uint64_t base;
	uint64_t key;
	size_t size;
	int rank;
	char *memory;		   /* in the owner's address space */
	struct rig_region *region; /* likewise */
};

/* Zero gives the default throughout. */
struct rig_ep_options {
	uint64_t caps;		   /* FI_RMA | FI_ATOMIC | FI_FENCE */
	enum fi_progress progress; /* FI_PROGRESS_MANUAL */
	enum fi_threading threading;
	uint64_t order;
	uint64_t op_flags;
	int mr_mode; /* FI_MR_ALLOCATED, which the NIC and windows need */
	bool remaps; /* that default is 0 instead */
	uint32_t addr_format;
	enum fi_av_type av_type;
	const char *auth_key;
	int domain;		     /* an index into the listed domains, which wraps */
	enum fi_cq_format cq_format; /* FI_CQ_FORMAT_DATA */
	size_t cq_size;
	enum fi_wait_obj cq_wait;
	bool connected; /* for rig_hints() alone: FI_EP_MSG */
	bool selective;
	bool no_shared_memory; /* by FI_OPT_SHARED_MEMORY_PERMITTED */
	size_t window_size;
	void *window_memory;
	uint64_t window_key;
	void *name; /* for fi_setname() */
	size_t name_size;
	const char *node, *service; /* for fi_getinfo() */
	uint64_t flags;		    /* likewise */
};

struct rig_ep {
	struct fid_ep *connection; /* or NULL: another way into its memory, for rig_sync() */
	struct fi_info *info;
	struct fid_fabric *fabric;
	struct fid_domain *domain;
	struct fid_av *av;
	struct fid_cq *cq;
	struct fid_ep *fid;
	char name[RIG_NAME_MAX];
	size_t name_size;
	struct rig_region window;
	struct rig_remote peer[RIG_MAX_RANKS]; /* each rank's window, after rig_connect() */
	struct rig_ep *next;
};

/* What rig_ep_open() passes to fi_getinfo(). For fi_freeinfo(). */
struct fi_info *rig_hints(const struct rig_ep_options *options);
void rig_ep_open(struct rig_ep *ep, const struct rig_ep_options *options);
/* Opens only the fabric and the domain, and takes over the info. */
void rig_domain_open(struct rig_ep *ep, struct fi_info *info);
/* Passes over what the test has closed and set to NULL, so it may be called twice. */
void rig_ep_close(struct rig_ep *ep);
fi_addr_t rig_insert(struct rig_ep *ep, const void *name);
/* The window of another endpoint of this rank, made reachable from ep. */
struct rig_remote rig_insert_ep(struct rig_ep *ep, struct rig_ep *other);
uint64_t rig_counter(const struct rig_ep *ep, const char *name);

void rig_region_open(struct rig_region *region, const struct rig_ep *ep,
		     struct rig_region_options options);
void rig_region_close(struct rig_region *region);
/* Leaves addr and rank to the caller. */
struct rig_remote rig_region_describe(struct rig_region *region);

/*
 * Under ThreadSanitizer, which sees no order that passes through another process or a ring, takes
 * and drops the locks of this thread's endpoints. It makes no progress. Barriers and calls do this,
 * and so does a group before each post and after each entry of a sender.
 */
void rig_sync(void);
/* Reads a word while a peer may be changing it, as OpenSHMEM's waits do. */
uint64_t rig_watch_word(const void *word);

/* Takes the next entry, if there is one. entry->err is 0 for a success. */
bool rig_poll(struct rig_ep *ep, struct fi_cq_err_entry *entry);
struct fi_cq_err_entry rig_next_entry(struct rig_ep *ep);
/* The text of fi_cq_strerror must name the peer, the link and the cause. */
void rig_check_explained(int err, const char *text);
struct fi_cq_err_entry rig_next_outcome(struct rig_ep *ep, const void *context, int err);
void rig_next_successes(struct rig_ep *ep, size_t count);

/* Waits for the next entry, of either kind. */
#define rig_next(ep) RIG_HERE(rig_next_entry(ep))
/* The next entry must be the success, or that error, of the operation with this context. */
#define rig_done(ep, context) RIG_HERE(rig_next_outcome(ep, context, 0))
#define rig_failed(ep, context, err) RIG_HERE(rig_next_outcome(ep, context, err))
/* The next entries must be that many successes. */
#define rig_drain(ep, count) RIG_HERE(rig_next_successes(ep, count))

/* Makes a call that must be accepted, as often as it says -FI_EAGAIN. */
#define rig_post(ep, call)                                                                     \
	do {                                                                                   \
		ssize_t rig_status;                                                            \
		rig_wait_for("room for " #call, (rig_status = RIG_HERE(call)) == -FI_EAGAIN) { \
			fi_cq_read((ep)->cq, NULL, 0);                                         \
			rig_idle();                                                            \
		}                                                                              \
		rig_equal_at(__FILE__, __LINE__, #call, rig_status, 0);                        \
	} while (0)
