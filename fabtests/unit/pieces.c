/* A receiver that breaks the rules for the pieces of a large send. Nothing is ever sent to it. */
#include "proto/stripe/piece.h"
#include "proto/worker/events.h"
#include "unit.h"

static char payload[1 << 20];
static struct weft_worker *worker;
static struct weft_peer *peer;
static struct weft_op *large_send;
static int completions;

static void count_completion(struct weft_op *op, struct weft_error error)
{
	completions++;
}

static void await_the_receiver(void)
{
	static struct weft_mem_domain md;

	cr_assert_eq(weft_worker_open(&md, &(struct weft_worker_attr){ 0 }, &worker), 0);
	peer = weft_peer_of(weft_worker_events.create(&worker->links));
	peer->channel.set = &worker->links;
	weft_list_init(&peer->channel.node);
	large_send = weft_op_alloc(peer);
	cr_assert(large_send);
	large_send->request = (struct weft_request){
		.opcode = WEFT_OP_SEND,
		.length = sizeof(payload),
		.source = { .count = 1, .iov = { { payload, sizeof(payload) } } },
	};
	large_send->done = count_completion;
	large_send->is.msg.rndv = large_send->is.parked = true;
	weft_op_start(large_send, WEFT_PATH_AM);
	weft_op_await(large_send, peer);
}

static void expect_rejection(void)
{
	cr_assert_eq(peer->channel.error, FI_EIO);
	cr_assert_eq(completions, 0);
	weft_list_remove(&peer->channel.node);
	weft_worker_events.lost(&peer->channel);
	cr_assert_eq(completions, 1);
	weft_worker_close(worker);
}

static void ask(uint8_t type)
{
	struct weft_get get = { .hdr.type = type, .rts_id = large_send->id, .end = 1 };

	weft_worker_events.receive(&peer->channel, &get, sizeof(get));
}

Test(pieces, are_limited_by_the_length_of_the_send)
{
	await_the_receiver();
	for (size_t asked = 0; asked <= sizeof(payload); asked += 4096)
		ask(WEFT_TYPE_PIECE_REQUEST);
	cr_assert_eq(peer->channel.error, 0);
	ask(WEFT_TYPE_PIECE_REQUEST);
	expect_rejection();
}

/* The send ends with its last piece, and the stream would go on reading its buffer. */
Test(pieces, keep_no_send_open_for_a_get_after_its_reply)
{
	struct weft_ctrl_msg reply = { .hdr = { .type = WEFT_TYPE_REPLY, .flags = WEFT_LAST } };

	await_the_receiver();
	ask(WEFT_TYPE_PIECE_REQUEST);
	reply.hdr.id = large_send->id;
	weft_worker_events.receive(&peer->channel, &reply, sizeof(reply));
	cr_assert_eq(peer->channel.error, 0);
	ask(WEFT_TYPE_GET);
	expect_rejection();
}
