/* The ledger's calls to UCX. */
#pragma once

#include <ucp/api/ucp.h>
#include "workload.h"

#define UCX_CHECK(call)                                                                 \
	do {                                                                            \
		ucs_status_t status_ = (call);                                          \
		EXPECT(status_ == UCS_OK, "%s: %s", #call, ucs_status_string(status_)); \
	} while (0)

enum {
	RKEY_SLOT = MAX_RANKS - 1, /* of the board's names */
	WITH_CALLBACK = UCP_OP_ATTR_FIELD_CALLBACK,
};

static ucp_worker_h worker;
static ucp_ep_h target;
static ucp_rkey_h rkey;

static void on_sent(void *request, ucs_status_t status, void *unused)
{
	UCX_CHECK(status);
	completions++;
	ucp_request_free(request);
}

static void on_received(void *request, ucs_status_t status, const ucp_tag_recv_info_t *about,
			void *unused)
{
	on_sent(request, status, NULL);
}

static const ucp_request_param_t sending = { .op_attr_mask = WITH_CALLBACK, .cb.send = on_sent };
static const ucp_request_param_t receiving = { .op_attr_mask = WITH_CALLBACK,
					       .cb.recv = on_received };

static void publish(int slot, const void *bytes, size_t length)
{
	EXPECT(length <= sizeof(board->rank[slot].name), "a name of %zu bytes", length);
	memcpy(board->rank[slot].name, bytes, length);
}

static void open_window(ucp_context_h context)
{
	ucp_mem_map_params_t params = { .field_mask = UCP_MEM_MAP_PARAM_FIELD_ADDRESS |
						      UCP_MEM_MAP_PARAM_FIELD_LENGTH,
					.address = window = allocate(false),
					.length = WINDOW_SIZE };
	ucp_address_t *address;
	ucp_mem_h memory;
	size_t length;
	void *packed;

	UCX_CHECK(ucp_mem_map(context, &params, &memory));
	UCX_CHECK(ucp_rkey_pack(context, memory, &packed, &length));
	publish(RKEY_SLOT, packed, length);
	UCX_CHECK(ucp_worker_get_address(worker, &address, &length));
	publish(0, address, length);
	board->rank[0].base = (uintptr_t)window;
}

static void library_open(void)
{
	ucp_params_t features = { .field_mask = UCP_PARAM_FIELD_FEATURES,
				  .features =
					  UCP_FEATURE_TAG | UCP_FEATURE_RMA | UCP_FEATURE_AMO64 };
	ucp_worker_params_t one_thread = { .field_mask = UCP_WORKER_PARAM_FIELD_THREAD_MODE,
					   .thread_mode = UCS_THREAD_MODE_SINGLE };
	ucp_ep_params_t to_target = { .field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS,
				      .address = (void *)board->rank[0].name };
	ucp_context_h context;

	setenv("UCX_NET_DEVICES", me ? "rxe1:1" : "rxe0:1", true);
	UCX_CHECK(ucp_init(&features, NULL, &context));
	UCX_CHECK(ucp_worker_create(context, &one_thread, &worker));
	if (!me)
		open_window(context);
	barrier();
	if (!me)
		return;
	UCX_CHECK(ucp_ep_create(worker, &to_target, &target));
	UCX_CHECK(ucp_ep_rkey_unpack(target, board->rank[RKEY_SLOT].name, &rkey));
}

static bool accept_request(void *request)
{
	EXPECT(!UCS_PTR_IS_ERR(request), "a post failed: %s",
	       ucs_status_string(UCS_PTR_STATUS(request)));
	completions += !request;
	return true;
}

static bool library_post(const struct transfer *transfer)
{
	uint64_t *buffer = transfer->buffer, tag = transfer->tag;
	uint64_t address = board->rank[0].base + transfer->offset;
	size_t size = transfer->size;
	ucp_request_param_t fetching = { .op_attr_mask = WITH_CALLBACK |
							 UCP_OP_ATTR_FIELD_DATATYPE |
							 UCP_OP_ATTR_FIELD_REPLY_BUFFER,
					 .cb.send = on_sent,
					 .datatype = ucp_dt_make_contig(sizeof(*buffer)),
					 .reply_buffer = buffer };
	void *request;

	switch (transfer->operation) {
	case SEND:
		spent = METER(request = ucp_tag_send_nbx(target, buffer, size, tag, &sending));
		break;
	case RECEIVE:
		spent = METER(request =
				      ucp_tag_recv_nbx(worker, buffer, size, tag, -1, &receiving));
		break;
	case WRITE:
	case DELIVERED:
		spent = METER(request = ucp_put_nbx(target, buffer, size, address, rkey, &sending));
		break;
	case READ:
		spent = METER(request = ucp_get_nbx(target, buffer, size, address, rkey, &sending));
		break;
	case FETCH_ADD:
		spent = METER(request = ucp_atomic_op_nbx(target, UCP_ATOMIC_OP_ADD, buffer + 1, 1,
							  address, rkey, &fetching));
		break;
	default:
		buffer[0] = buffer[1];
		spent = METER(request = ucp_atomic_op_nbx(target, UCP_ATOMIC_OP_CSWAP, buffer + 2,
							  1, address, rkey, &fetching));
	}
	return accept_request(request);
}

/* A put is complete once its buffer is free. On rc_verbs a flush waits for the acknowledgement. */
static int library_finish(enum operation operation)
{
	static uint64_t word;
	void *request;

	spent = 0;
	if (operation == WRITE)
		spent = METER(request = ucp_ep_flush_nbx(target, &sending));
	else if (operation == DELIVERED)
		spent = METER(request = ucp_get_nbx(target, &word, sizeof(word),
						    board->rank[0].base, rkey, &sending));
	else
		return 0;
	return accept_request(request);
}

static bool library_progress(void)
{
	unsigned int count;

	spent = METER(count = ucp_worker_progress(worker));
	return count;
}
