/* Sockets that are reset, cut off or slow to come, on tcp. */
#include <netinet/in.h>
#include <signal.h>
#include <sys/resource.h>
#include "rig/stream.h"

#define STREAM_EP .ep.caps = DIRECTED_CAPS, .ep.order = FI_ORDER_RAW

static unsigned int resets_left;

/* A path that breaks four times before it has carried a byte is given up, so this stops at three. */
static void reset_now_and_then(struct stream *stream)
{
	if (resets_left && rig_random(&stream->seed) % 8 == 0) {
		resets_left--;
		reset_a_socket(rig_random(&stream->seed));
	}
}

static void stream_through_resets(struct rig *rig)
{
	struct rig_ep sender, receiver;
	struct stream stream;

	rig_ep_open(&sender, &rig->options.ep);
	rig_ep_open(&receiver, &rig->options.ep);
	stream_open(&stream, &sender, &receiver, 600 * KIB);
	rig_while(rig_counter(&sender, "reconnects") < 60 || !rig_counter(&sender, "retransmits") ||
		  !rig_counter(&receiver, "retransmits")) {
		resets_left = stream.rounds % 4;
		stream_round(&stream, reset_now_and_then);
	}
	rig_equal(rig_counter(&sender, "peers_tcp"), 1);
	rig_equal(rig_counter(&sender, "peers_lost") + rig_counter(&receiver, "peers_lost"), 0);
	rig_ep_close(&sender);
	rig_ep_close(&receiver);
	stream_close(&stream);
}

RIG_TEST(resets, lose_and_repeat_nothing, ALONE, STREAM_EP)
{
	stream_through_resets(rig);
}

RIG_TEST(resets, are_recovered_from_by_the_service_thread, ALONE, STREAM_EP,
	 .ep.progress = FI_PROGRESS_AUTO)
{
	stream_through_resets(rig);
}

RIG_TEST(outages, that_last_end_everything_and_the_peer_is_reached_afterwards, ALONE, STREAM_EP,
	 .prepare = enter_own_network, .env = SHORT_TIMEOUT)
{
	struct rig_ep sender, receiver;
	struct rig_remote to;
	struct word_op add;
	fi_addr_t back;
	uint64_t word;

	rig_ep_open(&sender, &rig->options.ep);
	rig_ep_open(&receiver, &rig->options.ep);
	to = rig_insert_ep(&sender, &receiver);
	back = rig_insert(&receiver, sender.name);
	pass_message(&sender, to.addr, &receiver, back);

	set_loopback(false);
	post_receive(&receiver, &word, WORD, back, 0);
	op_post(&sender, op_word(&add, OP_FETCH, &to, 0, 1));
	await_error(&sender, &add, "the host");
	await_error(&receiver, &word, "the host");

	set_loopback(true);
	pass_message(&sender, to.addr, &receiver, back);
	rig_equal(*(uint64_t *)receiver.window.memory, 0);
	rig_equal(rig_counter(&sender, "peers_tcp"), 2);
	rig_ep_close(&sender);
	rig_ep_close(&receiver);
}

RIG_TEST(outages, that_lose_a_completed_send_say_so_and_let_none_pass_it, ALONE, STREAM_EP,
	 .prepare = enter_own_network, .env = SHORT_TIMEOUT)
{
	uint64_t words[2] = { 1, 2 }, received = 0;
	struct rig_ep sender, receiver;
	fi_addr_t to;

	rig_ep_open(&sender, &rig->options.ep);
	rig_ep_open(&receiver, &rig->options.ep);
	to = rig_insert(&sender, receiver.name);
	pass_message(&sender, to, &receiver, FI_ADDR_UNSPEC);
	post_receive(&receiver, &received, WORD, FI_ADDR_UNSPEC, 0);

	set_loopback(false);
	rig_ok(fi_tsend(sender.fid, &words[0], WORD, NULL, to, 0, &words[0]));
	rig_done(&sender, &words[0]);
	rig_await(rig_counter(&sender, "peers_lost"));
	set_loopback(true);

	rig_ok(fi_tsend(sender.fid, &words[1], WORD, NULL, to, 0, &words[1]));
	await_error(&sender, NULL, "may not have arrived");
	await_error(&sender, &words[1], "would have passed");
	expect_silence(&receiver, 0.1);
	rig_equal(received, 0);
	pass_message(&sender, to, &receiver, FI_ADDR_UNSPEC);
	rig_equal(rig_counter(&sender, "gaps"), 1);
	rig_ep_close(&sender);
	rig_ep_close(&receiver);
}

/* The reset stands for the silence that would break the connection, which would take much longer. */
static void cut_once(struct stream *stream)
{
	if (!resets_left)
		return;
	resets_left = 0;
	set_loopback(false);
	reset_a_socket(rig_random(&stream->seed));
	for (int i = 0; i < 100; i++) {
		rig_idle();
		usleep(3000);
	}
	set_loopback(true);
}

RIG_TEST(outages, that_pass_cost_nothing, ALONE, STREAM_EP, .prepare = enter_own_network)
{
	struct rig_ep sender, receiver;
	struct stream stream;

	setenv("FI_WEFT_TIMEOUT", "1 min", 1);
	rig_ep_open(&sender, &rig->options.ep);
	rig_ep_open(&receiver, &rig->options.ep);
	stream_open(&stream, &sender, &receiver, 600 * KIB);
	stream_round(&stream, NULL);
	resets_left = 1;
	stream_round(&stream, cut_once);
	stream_round(&stream, NULL);
	rig_equal(rig_counter(&sender, "reconnects"), 1);
	rig_equal(rig_counter(&sender, "peers_lost"), 0);
	rig_ep_close(&sender);
	rig_ep_close(&receiver);
	stream_close(&stream);
}

#define SILENT_PEERS 200

/* One listener that never accepts stands for many stopped peers, under an address for each. */
RIG_TEST(calls, take_turns_and_silent_peers_hold_up_no_other, ALONE, .prepare = enter_own_network,
	 .ep.addr_format = FI_SOCKADDR_IN, .ep.caps = DIRECTED_CAPS)
{
	struct sockaddr_in address = { .sin_family = AF_INET };
	int silent = socket(AF_INET, SOCK_STREAM, 0);
	fi_addr_t peers[SILENT_PEERS];
	struct rig_ep caller, awake;
	size_t before;

	rig_ok(listen(silent, 2 * SILENT_PEERS));
	rig_ok(getsockname(silent, (struct sockaddr *)&address, &(socklen_t){ sizeof(address) }));
	rig_ep_open(&caller, &rig->options.ep);
	rig_ep_open(&awake, &rig->options.ep);
	for (uint32_t i = 0; i < SILENT_PEERS; i++) {
		address.sin_addr.s_addr = htonl(INADDR_LOOPBACK + 1 + i);
		peers[i] = rig_insert(&caller, &address);
	}

	before = count_descriptors();
	for (size_t i = 0; i < SILENT_PEERS; i++)
		rig_ok(fi_tsend(caller.fid, NULL, 0, NULL, peers[i], 0, NULL));
	rig_true(rig_counter(&caller, "calls_queued") > 0);
	pass_message(&caller, rig_insert(&caller, awake.name), &awake, FI_ADDR_UNSPEC);
	rig_true(count_descriptors() >= before + SILENT_PEERS);
	rig_equal(rig_counter(&caller, "peers_lost"), 0);

	close(silent);
	for (size_t i = 0; i < SILENT_PEERS; i++)
		rig_true(rig_next(&caller).err);
	rig_ep_close(&caller);
	rig_ep_close(&awake);
}

#define STORM_RANKS 4
#define STORM_ENDPOINTS 60

/* Its listener takes a quarter of these at a time, and so keeps most callers waiting. */
static void limit_target(struct rig *rig)
{
	struct rlimit limit = { .rlim_cur = STORM_RANKS * STORM_ENDPOINTS };

	limit.rlim_max = limit.rlim_cur;
	if (rig->rank == rig->target)
		rig_ok(setrlimit(RLIMIT_NOFILE, &limit));
}

RIG_TEST_ALL(calls, in_a_storm_are_all_answered, .ranks = STORM_RANKS, .prepare = limit_target,
	     .ep.progress = FI_PROGRESS_AUTO)
{
	const size_t count = rig->rank == rig->target ? 0 : STORM_ENDPOINTS;
	struct rig_remote *to = rig->remote;
	struct fid_ep *eps[STORM_ENDPOINTS];
	const uint64_t one = 1;

	for (size_t i = 0; i < count; i++) {
		eps[i] = endpoint_open(&rig->ep, rig->ep.cq);
		rig_ok(fi_enable(eps[i]));
	}
	rig_barrier(rig);
	if (rig->rank == 0)
		rig_stop(rig, rig->target);
	for (size_t i = 0; i < count; i++)
		rig_ok(fi_atomic(eps[i], &one, 1, NULL, to->addr, to->base, to->key, FI_UINT64,
				 FI_SUM, NULL));
	rig->board[0] += count != 0;
	rig_while(rig->rank == 0 && rig->board[0] < STORM_RANKS - 1)
		rig_idle();
	if (rig->rank == 0)
		rig_resume(rig, rig->target);
	rig_drain(&rig->ep, count);
	rig_barrier(rig);
	if (!count) {
		rig_equal(rig_counter(&rig->ep, "peers_tcp"), (STORM_RANKS - 1) * STORM_ENDPOINTS);
		rig_equal(*(uint64_t *)rig->ep.window.memory, (STORM_RANKS - 1) * STORM_ENDPOINTS);
	}
	rig_barrier(rig);
	for (size_t i = 0; i < count; i++)
		close_fid(eps[i]);
}
