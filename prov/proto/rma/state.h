/* What RMA keeps in the structures of core/. Only this folder names these fields. */
#pragma once

#include <weft/base/map.h>
#include <weft/base/pool.h>

struct weft_rma_worker {
	/* By key, those that it has used: the memory domain's lock is shared with other threads. */
	struct weft_map regions;
	struct weft_map exports; /* by key, one of that rkey's */
	struct weft_pool export_pool;
	uint32_t postponing; /* peers with postponed messages */
	char *results;	     /* of one fragment, on its way into a reply */
};

struct weft_rma_active {
	/* As initiator. */
	struct weft_map rkeys;	/* struct weft_remote_mr, by key */
	uint64_t revokes_heard; /* from a neighbour */

	/* As target. */
	struct weft_postponed *postponed; /* or NULL */
	struct weft_map exports;	  /* by key */
	uint64_t revoked_at;		  /* when the first of the next was sent */
	uint32_t revokes;		  /* that it has not answered */
	uint8_t inbound_status;		  /* of the access whose fragments are arriving */
};

struct weft_rma_op_flags {
	bool asked : 1;	     /* for an rkey */
	bool fenced : 1;     /* its next offload is */
	bool notifies : 1;   /* a message tells the target that its data is placed */
	bool latched : 1;    /* another process had its latch at the last try */
	bool unanswered : 1; /* it was applied, and its result is lost */
	bool placed : 1;     /* only that message is left: an empty last fragment */
};
