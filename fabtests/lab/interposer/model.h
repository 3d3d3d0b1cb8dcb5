/*
 * What a strict NIC would know of a process's queues.
 *
 * The device sees the address of a slot as each request's wr_id, because an error completion says
 * nothing else about its request. The caller's wr_id is put back when the completion is polled.
 *
 * Locking: none here; callers of what model.c defines hold model_lock.
 */
#pragma once

#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <infiniband/verbs.h>

#include "interposer.h"

struct model_cq {
	struct model_cq *next;
	struct ibv_cq *cq;
	uint32_t depth;
	uint64_t wc_flags; /* these two are of an extended one */
	bool single_threaded;
	bool armed_for_all; /* and no event has been taken since */
	bool idle;	    /* the last poll brought nothing */
};

struct model_slot {
	struct model_queue *queue;
	struct model_slot *next_free; /* receives only, which complete in any order */
	uint64_t wr_id;
	enum ibv_wr_opcode opcode;
	bool fenced;
	uint32_t rkey;
	uint64_t address;
	uint64_t length;
	const struct ibv_ah *ah; /* of a datagram */
};

enum model_kind {
	MODEL_SEND,
	MODEL_RECEIVE,
};

/* Ownership: outlives its owner while unpolled completions may point into it. */
struct model_queue {
	struct model_queue *next;
	void *owner; /* the queue pair or shared receive queue; NULL once destroyed or reset */
	enum model_kind kind;
	struct model_cq *cq;	 /* NULL for a shared receive queue that no queue pair uses */
	const struct ibv_pd *pd; /* that it was made in, which may be a parent domain */
	uint32_t depth;
	uint32_t used;
	struct model_slot *free;
	uint32_t to_lose; /* so many of the next receives never reach the device */
	uint32_t lost;	  /* the part of used that has not */

	uint32_t oldest;
	uint32_t max_inline;
	uint64_t send_ops; /* 0 unless it was made by ibv_create_qp_ex() */
	uint64_t undelivered_writes;
	struct ibv_mr *pin;    /* where the driver pins its queues */
	struct ibv_wc failure; /* not yet reported in full, unless its wr_id is 0 */
	uint32_t mtu;	       /* in bytes */
	uint32_t first_rq_psn;
	bool was_reset;
	bool datagram;
	bool signal_all;
	bool ready;
	bool failed; /* it is in the error state */
	bool iwarp;
	bool loopback;
	bool failing;
	bool ordered;
	bool no_atomics;
	bool rnr_is_fatal;

	struct model_slot slots[];
};

static inline bool model_reaches_peer(const struct model_queue *queue)
{
	return queue->ready && !queue->loopback && !queue->datagram;
}

static inline bool model_is_iwarp(const struct ibv_context *context)
{
	return context->device->transport_type == IBV_TRANSPORT_IWARP;
}

extern struct model_queue *model_queues;
extern struct interposer_counts model_peer_counts, model_loopback_counts;
extern struct interposer_totals model_totals;

void model_add_cq(struct ibv_cq *cq, uint32_t depth);
struct model_cq *model_find_cq(const struct ibv_cq *cq);
void model_remove_cq(struct model_cq *cq);

struct model_queue *model_add_queue(void *owner, enum model_kind kind, struct model_cq *cq,
				    uint32_t depth);
struct model_queue *model_find_queue(const void *owner, enum model_kind kind);
void model_abandon_queue(struct model_queue *queue);
/* For a CQ that is empty, on a device that does not flush every request. */
void model_forget_abandoned(const struct model_cq *cq);

/* Each returns 0, or EINVAL for a violation that a test expects. */
int model_attach_srq(struct model_queue *srq, struct model_cq *cq);
int model_check_room(const struct model_queue *queue);
int model_check_send(const struct model_queue *queue, const struct ibv_send_wr *wr);
int model_check_unused(const struct ibv_ah *ah);

/* The wr_id to give the device for the next request, which counts once the device has taken it. */
uint64_t model_next_id(const struct model_queue *queue);
void model_posted_send(struct model_queue *queue, const struct ibv_send_wr *wr);
void model_posted_receive(struct model_queue *queue, const struct ibv_recv_wr *wr);
void model_polled(struct ibv_wc *wc);

/* In hooks.c. The lock is held across the device's data calls, so the model sees them in order. */
extern pthread_mutex_t model_lock;
void model_hook_data_calls(struct ibv_context_ops *ops);
bool model_demands_order(void);

/* In devices.c. Of these four, the first wants the lock held and the last wants it free. */
const struct ibv_context_ops *model_real_ops(const struct ibv_context *context);
int model_atomic_cap(void);
/* Sets errno if so. */
bool model_lacks_rc(const struct ibv_context *context);
/* These change what passes through them once interposer_set_subnet() has been called. */
void model_subnet_port(const struct ibv_context *context, struct ibv_port_attr *attr);
ssize_t model_subnet_gids(const struct ibv_context *context, struct ibv_gid_entry *entries,
			  ssize_t count);
bool model_subnet_pkey(int index, __be16 *pkey);
int model_subnet_path(const struct ibv_context *context, struct ibv_ah_attr *path);
int model_subnet_qp(const struct ibv_context *context, struct ibv_qp_attr *attr, int mask);

extern atomic_bool model_ports_down;
int model_query_port(struct ibv_context *context, uint8_t number, struct ibv_port_attr *attr);
/* These take and drop the lock. In between async_fd is the device's, which new queues are told. */
void model_enter_device(struct ibv_context *context);
void model_leave_device(struct ibv_context *context);

/* The extended calls that the device had. The lock is held. */
const struct verbs_context *model_real_context(const struct ibv_context *context);

/* In drivers.c. The lock is held for the last three. */
struct model_driver {
	const char *name; /* NULL for the real one */
	uint32_t vendor, part;
	bool no_srq, srq_crashes, srq_loses, no_last_wqe;
	bool blames_oldest, loose_writes;
	bool reset_is_final; /* it then refuses INIT */
	bool reset_spoils;   /* it then seems to work, but its rings are out of step */
	bool first_psn_only; /* a query gives the rq_psn that was set */
	bool relaxed_only, pages_by_address;
	bool pins_queues; /* they count against the memlock limit */
	bool limits_inline, grants_inline;
	uint32_t max_inline;
};

const struct model_driver *model_driver(void);
void model_set_vendor(struct ibv_device_attr *attr);
bool model_grant_inline(struct ibv_qp_cap *cap);
int model_check_keys(const void *address, uint64_t iova, unsigned int access);
int model_check_chain(const struct ibv_send_wr *wrs);
struct ibv_mr *model_pin_queue(struct ibv_pd *pd, const struct ibv_qp_cap *cap);
void model_unpin_queue(struct ibv_mr *mr);
int model_poll_device(const struct model_cq *cq, int entries, struct ibv_wc *wc);
void model_qp_failed(struct model_queue *sends);
void model_check_poll(const struct model_cq *cq);

/* In fork.c. Something is being pinned, or a queue made. */
void model_note_pin(void);

/* In queues.c */
void model_hook_queues(struct verbs_context *context);

/* In extended.c: these put the extended calls on top of the classic ones, which are modelled. */
void model_extend_qp(struct ibv_qp_ex *qp);
void model_extend_cq(struct ibv_cq_ex *cq);

/* In windows.c. The lock is held for all but the first two. */
void model_hook_windows(struct ibv_context_ops *ops);
bool model_lacks_windows(void);
int model_check_bind(const struct ibv_send_wr *wr);
void model_posted_bind(const void *qp, const struct ibv_send_wr *wr);
void model_invalidated(const struct ibv_context *context, uint32_t rkey);
/* For a queue pair or a region. */
int model_check_unbound(const void *object, const char *what);

/* In domains.c */
void model_hook_domains(struct verbs_context *context);
struct ibv_pd *model_real_pd(struct ibv_pd *pd);

/* In faults.c, which takes no lock. Where the first two say yes, they have set errno. */
bool model_fails(const char *call, int error);
bool model_exhausted(enum interposer_object kind, const char *limit_setting);
/* These count an object, and return what its maker or its destroyer should. */
void *model_made(enum interposer_object kind, void *object);
int model_released(enum interposer_object kind, const char *call, int err);

/* In settings.c. The index of a setting's value among the choices, or -1 when it is not set. */
int model_setting(const char *name, const char *const *choices);
/* -1 when it is not set. */
long model_number_setting(const char *name);
/* Whether the setting is "all", or the device's name. */
bool model_names_device(const char *name, const struct ibv_device *device);

#define REAL_SINCE(name, version) ((__typeof__(&(name)))model_real_symbol(#name, version))
#define REAL(name) REAL_SINCE(name, "IBVERBS_1.1")

/* In regions.c, which has its own lock */
int model_check_receive(const struct ibv_pd *pd, const struct ibv_recv_wr *wr);
int model_check_sink(const struct ibv_pd *pd, const struct ibv_send_wr *wr);

/* In violation.c */
void *model_real_symbol(const char *name, const char *version);
int model_violation(const char *format, ...) __attribute__((format(printf, 1, 2)));
void model_fatal(const char *format, ...) __attribute__((format(printf, 1, 2), noreturn));
void *model_allocate(size_t size);
