/*
 * What a strict NIC would know of a process's queues.
 *
 * The device sees the address of a slot as each request's wr_id, because an error completion says
 * nothing else about its request. The caller's wr_id is put back when the completion is polled.
 *
 * Locking: none here; callers hold the interposer's one lock.
 */
#pragma once

#include <stdbool.h>
#include <infiniband/verbs.h>

#include "interposer.h"

struct model_cq {
	struct model_cq *next;
	struct ibv_cq *cq;
	uint32_t depth;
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
};

enum model_kind {
	MODEL_SEND,
	MODEL_RECEIVE,
};

/* Ownership: outlives its owner until the CQ goes, since unpolled completions point into it. */
struct model_queue {
	struct model_queue *next;
	void *owner; /* the queue pair or shared receive queue; NULL once destroyed or reset */
	enum model_kind kind;
	struct model_cq *cq; /* NULL for a shared receive queue that no queue pair uses */
	uint32_t depth;
	uint32_t used;
	struct model_slot *free;

	uint32_t oldest;
	uint32_t max_inline;
	uint64_t undelivered_writes;
	bool signal_all;
	bool ready;
	bool loopback;
	bool failing;
	bool ordered;
	bool no_atomics;

	struct model_slot slots[];
};

extern struct model_queue *model_queues;
extern struct interposer_counts model_peer_counts, model_loopback_counts;

void model_add_cq(struct ibv_cq *cq, uint32_t depth);
struct model_cq *model_find_cq(const struct ibv_cq *cq);
void model_remove_cq(struct model_cq *cq);

struct model_queue *model_add_queue(void *owner, enum model_kind kind, struct model_cq *cq,
				    uint32_t depth);
struct model_queue *model_find_queue(const void *owner, enum model_kind kind);
void model_abandon_queue(struct model_queue *queue);

/* Each returns 0, or EINVAL for a violation that a test expects. */
int model_attach_srq(struct model_queue *srq, struct model_cq *cq);
int model_check_room(const struct model_queue *queue);
int model_check_send(const struct model_queue *queue, const struct ibv_send_wr *wr);

/* The wr_id to give the device for the next request, which counts once the device has taken it. */
uint64_t model_next_id(const struct model_queue *queue);
void model_posted_send(struct model_queue *queue, const struct ibv_send_wr *wr);
void model_posted_receive(struct model_queue *queue, const struct ibv_recv_wr *wr);
void model_polled(struct ibv_wc *wc);

/* In hooks.c */
void *model_real_symbol(const char *name, const char *version);
#define REAL_SINCE(name, version) ((__typeof__(&(name)))model_real_symbol(#name, version))
#define REAL(name) REAL_SINCE(name, "IBVERBS_1.1")

/* In regions.c, which has its own lock */
int model_check_receive(const struct ibv_pd *pd, const struct ibv_recv_wr *wr);

/* In violation.c */
int model_violation(const char *format, ...) __attribute__((format(printf, 1, 2)));
void model_fatal(const char *format, ...) __attribute__((format(printf, 1, 2), noreturn));
void *model_allocate(size_t size);
