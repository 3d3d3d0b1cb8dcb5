/*
 * Simulated: every message arrives once, in order and in good time, whatever the network does.
 * For larger runs:
 *
 *	WEFT_TEST_SEEDS=5000 sim-tests --filter 'delivery/is_exact*'
 *	WEFT_TEST_PEERS=10000 WEFT_TEST_MESSAGES=20 sim-tests --filter 'delivery/a_crowd*' --verbose
 */
#include <stdio.h>
#include "network.h"

TestSuite(delivery, .timeout = SIM_TIMEOUT);

static uint32_t setting(const char *name, uint32_t otherwise)
{
	const char *text = getenv(name);

	return text ? (uint32_t)strtoul(text, NULL, 10) : otherwise;
}

static void send_all_ways(struct sim *sim, uint32_t messages)
{
	for (uint32_t peer = 0; peer < sim->options.peers; peer++) {
		sim_send(sim_peer(sim, peer), messages);
		sim_send(sim_peer(sim, peer)->other, messages);
	}
}

Test(delivery, a_clean_network_sees_no_repeat_and_few_acknowledgements)
{
	struct sim *sim = sim_open((struct sim_options){ .size = UD_MAX_PAYLOAD });

	sim_send(sim_peer(sim, 0), 5000);
	sim_finish(sim);
	cr_assert_eq(sim_count(sim, retransmits), 0);
	cr_assert_eq(sim_count(sim, datagrams_refused), 0);
	cr_assert_eq(sim->stations[0].woken, 0);
	cr_assert_lt(sim->centre->transmitted[UD_ACK], sim->stations[0].transmitted[UD_DATA] / 16);
	sim_close(sim);
}

Test(delivery, acknowledgements_ride_on_replies)
{
	struct sim *sim = sim_open((struct sim_options){ .size = 8 });
	struct sim_end *end = sim_peer(sim, 0);

	for (int i = 0; i < 1000; i++, end = end->other) {
		sim_send(end, 1);
		sim_deliver(sim);
	}
	sim_finish(sim);
	cr_assert_eq(sim->centre->transmitted[UD_ACK] + sim->stations[0].transmitted[UD_ACK], 1);
	sim_close(sim);
}

/* WEFT_TEST_SEEDS runs more of them. */
Test(delivery, is_exact_under_loss_copies_reordering_stale_frames_and_wrap)
{
	static const uint32_t losses[] = { 0, 10, 50, 150, 300 };
	uint64_t duplicates = 0;

	for (uint32_t seed = 0; seed < setting("WEFT_TEST_SEEDS", 100); seed++) {
		struct sim *sim = sim_open((struct sim_options){
			.seed = seed,
			.peers = 1 + seed % 3,
			.mtu = UD_MTU_MIN << seed / 5 % 5,
			.capacity = seed % 7 ? 0 : 2,
			.budget = seed % 11 ? 0 : 8,
			.loss = losses[seed % 5],
			.copies = 50,
			.late = seed % 4 * 100,
			.stale = 20,
			.delay = seed % 13 ? 0 : 3 * WEFT_MILLISECOND,
			.first = (seed % 2 ? UINT32_MAX : INT32_MAX) - seed % 30 });

		send_all_ways(sim, 150);
		sim_finish(sim);
		cr_assert(sim->options.loss < 150 || sim_count(sim, retransmits));
		cr_assert_gt(sim_peer(sim, 0)->flow.next - sim->options.first, 30,
			     "it never wrapped");
		duplicates += sim_count(sim, datagrams_duplicate);
		sim_close(sim);
	}
	cr_assert_gt(duplicates, 0);
}

Test(delivery, frames_of_an_earlier_incarnation_are_refused)
{
	struct sim *sim = sim_open(
		(struct sim_options){ .loss = 50, .late = 300, .stale = 300, .mtu = 1024 });

	for (int life = 0; life < 100; life++) {
		uint64_t refused = sim_count(sim, datagrams_refused);

		send_all_ways(sim, 100);
		while (sim->undelivered > 100)
			cr_assert(sim_step(sim));
		cr_assert(!life || sim_count(sim, datagrams_refused) > refused);
		sim_restart(sim_peer(sim, 0));
	}
	send_all_ways(sim, 100);
	sim_finish(sim);
	sim_close(sim);
}

Test(delivery, a_long_path_fills_the_window_and_no_more)
{
	for (uint32_t mtu = UD_MTU_MIN; mtu <= 1024; mtu *= 4) {
		struct sim *sim = sim_open((struct sim_options){ .mtu = mtu,
								 .capacity = 2 * UD_WINDOW,
								 .size = mtu,
								 .loss = 1,
								 .delay = WEFT_MILLISECOND });

		sim_send(sim_peer(sim, 0), 200000);
		sim_finish(sim);
		cr_assert_leq(sim_peer(sim, 0)->span, ud_window(mtu));
		cr_assert_gt(sim_peer(sim, 0)->span, ud_window(mtu) - UD_WORD_BITS);
		sim_close(sim);
	}
}

static uint64_t stream(struct sim_options options, uint64_t *repeats)
{
	struct sim *sim;
	uint64_t time;

	options.size = UD_MAX_PAYLOAD;
	sim = sim_open(options);
	sim_send(sim_peer(sim, 0), 20000);
	time = sim_finish(sim);
	*repeats = sim_count(sim, retransmits);
	sim_close(sim);
	return time;
}

/* The clock is virtual, so these times are the same on any machine. 40,000 packets cross. */
Test(delivery, one_percent_loss_leaves_most_of_the_bandwidth)
{
	uint64_t repeats, clean = stream((struct sim_options){ 0 }, &repeats);
	uint64_t lossy = stream((struct sim_options){ .loss = 10 }, &repeats);

	cr_log_info("%ju%% of the bandwidth", (uintmax_t)(100 * clean / lossy));
	cr_assert_gt(100 * clean / lossy, 70);
	cr_assert_lt(repeats, 600, "%ju repeats for about 400 losses", (uintmax_t)repeats);
}

Test(delivery, reordering_is_not_taken_for_loss)
{
	uint64_t repeats;

	stream((struct sim_options){ .late = 250 }, &repeats);
	cr_assert_lt(repeats, 400, "%ju repeats for about 10,000 late packets", (uintmax_t)repeats);
}

Test(delivery, a_loss_in_a_stream_is_repaired_without_the_timer)
{
	struct sim *sim = sim_open((struct sim_options){ .size = 2000 });

	sim_peer(sim, 0)->to_drop = 1;
	sim_send(sim_peer(sim, 0), 20);
	cr_assert_lt(sim_finish(sim), 100 * WEFT_MICROSECOND);
	cr_assert_eq(sim_count(sim, retransmits), 1);
	cr_assert_eq(sim->stations[0].woken, 0);
	sim_close(sim);
}

Test(delivery, the_timer_follows_the_round_trip)
{
	for (uint64_t delay = WEFT_MILLISECOND; delay < WEFT_SECOND / 8; delay *= 10) {
		struct sim *sim = sim_open((struct sim_options){ .size = 8, .delay = delay });
		uint64_t repeats, time;

		for (int i = 0; i < 30; i++) {
			sim_send(sim_peer(sim, 0), 1);
			sim_finish(sim);
		}
		repeats = sim_count(sim, retransmits);
		sim_peer(sim, 0)->to_drop = 1;
		sim_send(sim_peer(sim, 0), 1);
		time = sim_finish(sim);
		cr_assert_eq(sim_count(sim, retransmits), repeats + 1);
		cr_assert_eq(sim->stations[0].woken, repeats + 1);
		cr_assert(time > 3 * delay && time < 5 * delay);
		sim_close(sim);
	}
}

/* WEFT_TEST_PEERS and WEFT_TEST_MESSAGES make it larger. */
Test(delivery, a_crowd_that_sends_to_one_backs_off)
{
	uint32_t peers = setting("WEFT_TEST_PEERS", 500);
	uint32_t messages = setting("WEFT_TEST_MESSAGES", 50);
	struct sim *sim = sim_open((struct sim_options){
		.peers = peers, .size = UD_MAX_PAYLOAD, .loss = 10, .copies = 10, .late = 100 });
	uint64_t time, packets = 0;

	for (uint32_t peer = 0; peer < peers; peer++)
		sim_send(sim_peer(sim, peer), messages);
	time = sim_finish(sim);
	for (uint32_t peer = 0; peer < peers; peer++)
		packets += sim_peer(sim, peer)->flow.next - sim->options.first;
	cr_log_info("%u peers: %ju packets, %ju repeats, %ju overflows, %ju held at most, %ju ms",
		    peers, (uintmax_t)packets, (uintmax_t)sim_count(sim, retransmits),
		    (uintmax_t)sim->overflows, (uintmax_t)sim->most_ooo,
		    (uintmax_t)(time / WEFT_MILLISECOND));
	cr_assert_gt(sim->overflows, 0);
	cr_assert_lt(sim_count(sim, retransmits), packets);
	sim_close(sim);
}
