/* Simulated: peers that are dead, stuck, leaving or talking nonsense. */
#include "network.h"

TestSuite(silence, .timeout = SIM_TIMEOUT);

static void expect_silent_after_patience(struct sim_end *end)
{
	struct sim *sim = end->station->sim;
	uint64_t start = sim->now;

	sim_run_for(sim, 2 * SIM_FLOW_TIMEOUT);
	cr_assert_eq(end->errors[UD_ERR_TIMEOUT], 1);
	cr_assert_geq(end->error_at - start, SIM_FLOW_TIMEOUT - WEFT_SECOND / 10);
	cr_assert_leq(end->error_at - start, SIM_FLOW_TIMEOUT + WEFT_SECOND / 4);
}

Test(silence, a_cut_path_is_reported)
{
	for (uint32_t seed = 0; seed < 10; seed++) {
		struct sim *sim = sim_open((struct sim_options){ .seed = seed, .loss = 20 });
		struct sim_end *end = sim_peer(sim, 0);
		uint64_t repeats;

		sim_send(end, 1000);
		sim_send(end->other, 1000);
		while (sim->undelivered > 1500)
			sim_step(sim);
		repeats = sim_count(sim, retransmits);
		end->longest = end->other->longest = 0;
		expect_silent_after_patience(end);
		cr_assert_not(weft_ud_flow_drained(&end->flow));
		cr_assert_lt(sim_count(sim, retransmits) - repeats, 200, "it did not back off");
		sim_close(sim);
	}
}

Test(silence, a_peer_that_talks_but_never_acknowledges_is_reported)
{
	struct sim *sim = sim_open((struct sim_options){ .size = 2000 });
	struct sim_end *end = sim_peer(sim, 0);

	end->longest = 1000;
	end->other->expects = true;
	sim_send(end, 1);
	expect_silent_after_patience(end);
	cr_assert_gt(end->station->transmitted[UD_ECHO], 0);
	sim_close(sim);
}

Test(silence, an_awaited_peer_is_probed_and_an_idle_one_is_not)
{
	struct sim *sim = sim_open((struct sim_options){ .peers = 2, .loss = 300 });
	struct sim_end *end = sim_peer(sim, 0)->other;

	sim_finish(sim);
	end->expects = true;
	weft_ud_flow_keepalive(sim_engine(end), &end->flow);
	sim_run_for(sim, 20 * SIM_FLOW_TIMEOUT);
	cr_assert_eq(end->errors[UD_ERR_TIMEOUT], 0);
	cr_assert_gt(sim->stations[0].transmitted[UD_ECHO], 20);
	cr_assert_eq(sim->centre->woken, sim->centre->transmitted[UD_PROBE]);
	cr_assert_eq(sim->stations[1].transmitted[UD_ECHO], 0);
	cr_assert_null(sim_peer(sim, 1)->other->flow.active);

	sim_send(end->other, 1);
	sim_deliver(sim);
	end->other->longest = 0;
	expect_silent_after_patience(end);
	sim_close(sim);
}

Test(silence, a_pause_of_this_side_is_not_blamed_on_the_peer)
{
	struct sim *sim = sim_open((struct sim_options){ .size = 8 });
	struct sim_end *end = sim_peer(sim, 0);

	end->to_drop = 1;
	sim_send(end, 1);
	sim_run_for(sim, 1);
	sim->now += 3 * SIM_FLOW_TIMEOUT;
	sim_engine(end);
	sim_engine(end->other);
	sim_finish(sim);
	cr_assert_eq(sim_count(sim, retransmits), 1);
	sim_close(sim);
}

/* The last peer is the healthy one. Returns how long its messages took, both ways. */
static uint64_t beside_stuck_peers(uint32_t stuck)
{
	struct sim *sim =
		sim_open((struct sim_options){ .peers = stuck + 1, .budget = 256, .loss = 10 });
	struct sim_end *healthy = sim_peer(sim, stuck);
	uint64_t start;

	for (uint32_t peer = 0; peer < stuck; peer++) {
		sim_peer(sim, peer)->drops_gap = true;
		sim_send(sim_peer(sim, peer), 1000);
		sim_peer(sim, peer)->other->drops_gap = true;
		sim_send(sim_peer(sim, peer)->other, 1000);
	}
	sim_run_for(sim, 20 * WEFT_MILLISECOND);
	cr_assert(!stuck || sim->centre->engine.ooo >= 256, "the budget is not used up");
	start = sim->now;
	sim_send(healthy, 2000);
	sim_send(healthy->other, 2000);
	while (healthy->received < 2000 || healthy->other->received < 2000)
		cr_assert(sim_step(sim));
	start = sim->now - start;
	cr_assert_leq(sim->most_ooo, 2 * 256);
	cr_assert_leq(sim->most_queued, 2 * 256 + 4 * stuck);
	sim_close(sim);
	return start;
}

Test(silence, stuck_peers_neither_starve_a_healthy_one_nor_take_all_memory)
{
	uint64_t alone = beside_stuck_peers(0), crowded = beside_stuck_peers(20);

	cr_log_info("%ju us alone, %ju us crowded", (uintmax_t)alone / 1000,
		    (uintmax_t)crowded / 1000);
	cr_assert_lt(crowded, 20 * alone);
}

static enum weft_probe_result check_path(uint32_t there, uint32_t back)
{
	struct sim *sim = sim_open((struct sim_options){ .loss = 300 });
	struct sim_end *end = sim_peer(sim, 0);
	enum weft_probe_result passage = WEFT_PROBE_NO_ANSWER;

	sim_rejoin(end);
	end->longest = there;
	end->other->longest = back;
	for (int i = 0; i < 2000; i++) {
		passage = weft_ud_flow_probe(sim_engine(end), &end->flow);
		sim_run_for(sim, WEFT_MILLISECOND);
	}
	sim_close(sim);
	return passage;
}

Test(silence, a_check_tells_a_dead_path_from_a_narrow_one)
{
	cr_assert_eq(check_path(UD_MTU_MAX, UD_MTU_MAX), WEFT_PROBE_OK);
	cr_assert_eq(check_path(UD_MTU_MAX - 1, UD_MTU_MAX), WEFT_PROBE_SMALL_ONLY);
	cr_assert_eq(check_path(UD_MTU_MAX, UD_MTU_MAX - 1), WEFT_PROBE_SMALL_ONLY);
	cr_assert_eq(check_path(0, UD_MTU_MAX), WEFT_PROBE_NO_ANSWER);
	cr_assert_eq(check_path(UD_MTU_MAX, 0), WEFT_PROBE_NO_ANSWER);
}

Test(silence, a_farewell_follows_the_data_and_carries_the_last_acknowledgement)
{
	for (uint32_t seed = 0; seed < 50; seed++) {
		struct sim *sim = sim_open((struct sim_options){ .seed = seed, .loss = 200 });
		struct sim_end *end = sim_peer(sim, 0);

		sim_send(end->other, 10);
		sim_deliver(sim);
		sim_send(end, 10);
		while (end->to_send)
			sim_step(sim);
		weft_ud_flow_send_fin(sim_engine(end), &end->flow);
		while (!weft_ud_flow_drained(&end->flow))
			cr_assert(sim_step(sim));
		weft_ud_flow_stop(sim_engine(end), &end->flow);
		sim_run_for(sim, WEFT_SECOND);
		cr_assert_eq(sim->undelivered, 0);
		cr_assert_eq(end->other->errors[UD_ERR_CLOSED], 1);
		cr_assert(weft_ud_flow_drained(&end->other->flow));
		sim_close(sim);
	}
}

struct forgery {
	struct ud_header header;
	struct ud_record record;
	char rest[UD_MTU_MAX];
};

static struct forgery forge(const struct ud_flow *to)
{
	return (struct forgery){ .header = { .incarnation = to->incarnation,
					     .slot = to->slot,
					     .sequence = to->expected,
					     .expected = to->next,
					     .echo = to->serial,
					     .rwnd = 1 },
				 .record.length = UD_MESSAGE_MAX + 1 };
}

#define expect_refused(change)                                              \
	do {                                                                \
		uint64_t before = sim_count(sim, datagrams_refused);        \
		packet = forge(&end->flow);                                 \
		length = offsetof(struct forgery, rest);                    \
		(change);                                                   \
		weft_ud_input(sim_engine(end), &packet, length);            \
		cr_assert_eq(sim_count(sim, datagrams_refused), before + 1, \
			     "it took a packet with " #change);             \
	} while (0)

Test(silence, a_packet_with_any_wrong_field_is_refused)
{
	struct sim *sim = sim_open((struct sim_options){ .mtu = 1024 });
	struct sim_end *end = sim_peer(sim, 0);
	struct forgery packet;
	size_t length;

	expect_refused(packet.header.incarnation++);
	expect_refused(packet.header.slot++);
	expect_refused(packet.header.sequence += UD_WINDOW);
	expect_refused(packet.header.expected++);
	expect_refused(packet.header.echo++);
	expect_refused(packet.header.rwnd = 0);
	expect_refused(packet.header.rwnd = UD_WINDOW + 1);
	expect_refused(packet.header.kind = UD_KINDS);
	expect_refused(packet.header.flags = 4);
	expect_refused(packet.header.sack_words = 1);
	expect_refused(packet.header.sack_words = 2);
	expect_refused((packet.header.sack_words = UD_SACK_WORDS + 1, length = 1024));
	expect_refused(length = sizeof(packet.header) - 8);
	expect_refused(length++);
	expect_refused(length = 1024 + 8);
	sim_send(end->other, 10);
	sim_finish(sim);

	/* Unchanged, it is taken, and its record ends the flow. */
	packet = forge(&end->flow);
	weft_ud_input(sim_engine(end), &packet, offsetof(struct forgery, rest));
	cr_assert_eq(end->errors[UD_ERR_PROTOCOL], 1);
	sim_close(sim);
}
