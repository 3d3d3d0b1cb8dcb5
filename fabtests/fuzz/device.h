/*
 * A verbs device in memory, which is as strict as a NIC about keys, bounds and receive buffers.
 * device.c has its objects, and requests.c does the work, whenever any queue is polled.
 */
#pragma once

#include <infiniband/verbs.h>
#include <weft/base/list.h>
#include "world.h"

/* Few, which keeps the links' slabs small and makes them run short. */
#define RECEIVES_MAX 24

struct mock_mr {
	struct ibv_mr mr;
	uint64_t iova;
	unsigned int access;
	struct weft_list node;
};

struct mock_completion {
	struct ibv_wc wc;
	struct weft_list node;
};

struct mock_cq {
	struct ibv_cq cq;
	struct weft_list completions;
	int count;
	bool solicited; /* an urgent message or an error has come; whoever looks clears this */
};

struct mock_receives {
	struct ibv_srq srq; /* unused in a queue pair's own */
	struct weft_list buffers;
};

struct mock_qp {
	struct ibv_qp qp;
	uint32_t peer, sending, depth;
	uint32_t rq_psn, mtu;
	struct weft_list node, requests;
	struct mock_receives own;
	unsigned int events; /* that are still to be read, a bit for each type */
	bool doomed;	     /* its next request is done, and then fails */
	bool stuck;	     /* its requests get no answer */
};

extern struct weft_list mock_mrs, mock_qps;
extern const struct ibv_context_ops mock_ops;
/* Whether a reliable queue pair that fails completes its own receives. Not every device does. */
extern bool mock_flushes_receives;
/* Then only a queue pair that is connected to itself works. */
extern bool mock_port_is_down;

/* Does what has been posted, as a poll does. */
void mock_work(void);
/* Puts it in the error state. */
void mock_qp_fail(struct mock_qp *qp);
/* Frees what was posted, without completions. */
void mock_qp_clear(struct mock_qp *qp);
void mock_receives_clear(struct mock_receives *receives);
