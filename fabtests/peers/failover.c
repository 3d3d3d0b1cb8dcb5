/*
 * Traffic outlives a cable: on tcp between the host's namespaces, and on rc in the VM. Each host's
 * first port is the one on which its endpoints listen. On rc, more_failover runs only with
 * WEFT_TEST_FULL.
 */
#include <arpa/inet.h>
#include <stdio.h>
#include "exchange.h"

/* Within a test's time, only a port's event can then tell of a fault. */
#define BY_EVENT .env = "FI_WEFT_TIMEOUT=20min"
#define BY_SILENCE .env = "FI_WEFT_TIMEOUT=4s"
#define HOSTS(layout) .cables = (layout), .prepare = listen_to_stderr, EXCHANGE_OPTIONS

static void listen_to_stderr(struct rig *rig)
{
	keep_stderr();
}

static uint64_t counter(struct rig *rig, const char *name)
{
	return rig_counter(&rig->ep, name);
}

static enum cable_traffic traffic_of(const struct rig *rig)
{
	return rig_on_verbs(rig->link) ? CABLE_RDMA : CABLE_IP;
}

/* Until every rank has its loan, and large transfers have gone for long enough to be striped. */
static void warm_up(struct rig *rig)
{
	rig_equal(address_in(rig->ep.name).sin_addr.s_addr, cable_address(rig->rank % 2, 0).s_addr);
	for (int round = 0; round < 3; round++)
		exchange(rig, NULL);
	if (rig_lends(rig->link))
		exchange_until(rig, counter(rig, "atomic_nic") && counter(rig, "rma_nic"));
	rig_equal(counter(rig, "failovers"), 0);
	rig_barrier(rig);
}

/* Rounds go on until that port of the first host carries a good part of one. */
static void await_traffic_on(struct rig *rig, int port, enum cable_traffic traffic)
{
	uint64_t before;

	do {
		before = cable_bytes(0, port, traffic);
		exchange(rig, NULL);
	} while (!everywhere(rig, cable_bytes(0, port, traffic) - before > LARGE / 2));
}

static void await_loan(struct rig *rig)
{
	uint64_t before = counter(rig, "atomic_nic");

	if (rig_lends(rig->link))
		exchange_until(rig, counter(rig, "atomic_nic") > before);
}

static void restore(struct rig *rig, int host, int port)
{
	uint64_t before = counter(rig, "rails_restored");

	rig_barrier(rig);
	if (rig->rank == 0)
		cable_restore(host, port);
	exchange_until(rig, counter(rig, "rails_restored") > before);
}

/* All that the first host sends arrives, and it learns of none of it. */
static void lose_answers(struct rig *rig, int port)
{
	if (rig->rank == 0)
		cable_silence(0, port, CABLE_IN);
}

static void expect_failed_over(struct rig *rig, int port, enum cable_traffic traffic)
{
	exchange_until(rig, counter(rig, "failovers"));
	await_traffic_on(rig, port, traffic);
	rig_equal(counter(rig, "peers_lost"), 0);
}

/* Counters and lines may come a moment apart. */
static void expect_said(size_t failures, size_t returns)
{
	rig_await(times_said("goes on over") >= failures && times_said(" again") >= returns);
	rig_equal(times_said("goes on over"), failures);
	rig_equal(times_said(" again"), returns);
}

static void cut_first(void)
{
	cable_cut(0, 0);
}

static void cut_second(void)
{
	cable_cut(0, 1);
}

RIG_TEST_ALL(failover, goes_to_another_rail_and_comes_back, HOSTS("ab ab"), BY_EVENT)
{
	warm_up(rig);
	lose_answers(rig, 0);
	exchange(rig, cut_first);
	expect_failed_over(rig, 1, traffic_of(rig));
	await_loan(rig);
	expect_said(1, 0);
	restore(rig, 0, 0);
	await_traffic_on(rig, 0, traffic_of(rig));
	expect_said(1, 1);

	lose_answers(rig, 1);
	exchange(rig, cut_second);
	await_traffic_on(rig, 0, traffic_of(rig));
	await_loan(rig);
}

static void fall_silent(struct rig *rig)
{
	warm_up(rig);
	if (rig->rank == 0)
		cable_silence(0, 0, *(const enum cable_direction *)rig->options.arg);
	exchange(rig, NULL);
	expect_failed_over(rig, 1, traffic_of(rig));
	await_loan(rig);
	restore(rig, 0, 0);
	await_traffic_on(rig, 0, traffic_of(rig));
}

RIG_TEST_CASE(more_failover, outlives_silence_in_one_direction, fall_silent, HOSTS("ab ab"),
	      BY_SILENCE, .arg = &(enum cable_direction){ CABLE_IN })
RIG_TEST_CASE(more_failover, outlives_silence_in_both, fall_silent, HOSTS("ab ab"), BY_SILENCE,
	      .arg = &(enum cable_direction){ CABLE_BOTH })

RIG_TEST_ALL(failover, goes_to_tcp_when_no_rail_is_left_and_comes_back, HOSTS("a0 a0"), BY_EVENT)
{
	warm_up(rig);
	lose_answers(rig, 0);
	exchange(rig, cut_first);
	expect_failed_over(rig, 1, CABLE_IP);
	restore(rig, 0, 0);
	await_traffic_on(rig, 0, traffic_of(rig));
	await_loan(rig);
	expect_said(1, 1);
}

/* The first host's second port is in the other's subnet, and does not reach it. */
RIG_TEST_ALL(more_failover, finds_the_one_pair_that_works, HOSTS("aBc acb"), BY_SILENCE)
{
	warm_up(rig);
	exchange(rig, cut_first);
	await_traffic_on(rig, 2, traffic_of(rig));
	rig_equal(counter(rig, "peers_lost"), 0);
}

static void disable_the_peers(void)
{
	cable_disable(1, 0);
}

/* The address comes back in a later place of the port's table. */
RIG_TEST_ALL(more_failover, finds_a_gid_that_has_moved, HOSTS("ab ab"), BY_EVENT)
{
	char command[64];

	warm_up(rig);
	exchange(rig, disable_the_peers);
	expect_failed_over(rig, 1, traffic_of(rig));
	if (rig->rank == 0) {
		cable_ip(1, 0, "-4 address flush");
		cable_ip(1, 0, "address add 10.99.0.1/32");
		snprintf(command, sizeof(command), "address add %s/24",
			 inet_ntoa(cable_address(1, 0)));
		cable_ip(1, 0, command);
	}
	restore(rig, 1, 0);
	await_traffic_on(rig, 0, traffic_of(rig));
}

RIG_TEST_ALL(more_failover, moves_a_connection_that_was_idle, HOSTS("ab ab"), BY_EVENT)
{
	warm_up(rig);
	if (rig->rank == 0)
		cable_cut(0, 0);
	exchange(rig, NULL);
	await_traffic_on(rig, 1, traffic_of(rig));
}

static void flap(void)
{
	cable_flap(0, 0, 6, 20, 20);
}

RIG_TEST_ALL(more_failover, outlives_a_flap_of_the_only_cable, HOSTS("a a"),
	     .env = "FI_WEFT_TIMEOUT=45s")
{
	warm_up(rig);
	lose_answers(rig, 0);
	exchange(rig, flap);
	await_traffic_on(rig, 0, traffic_of(rig));
	rig_equal(counter(rig, "peers_lost"), 0);
}

static void await_count(struct rig *rig, const char *name, uint64_t count)
{
	struct word_op word;

	rig_while(counter(rig, name) < count)
		op_run(&rig->ep, op_word(&word, OP_READ, rig->remote, 0, 0));
	rig_equal(counter(rig, name), count);
}

/* A rest starts at half a second or more, and doubles. Load can only lengthen it. */
RIG_TEST(more_failover, rests_for_longer_after_each_flap, HOSTS("a0 a0"), BY_EVENT)
{
	op_flush(&rig->ep, rig->remote);
	for (unsigned int flaps = 1; flaps <= 3; flaps++) {
		uint64_t began = rig_now();

		cable_cut(0, 0);
		await_count(rig, "failovers", flaps);
		cable_restore(0, 0);
		await_count(rig, "rails_restored", flaps);
		rig_true(rig_now() - began >= RIG_SECOND / 4 << flaps);
		expect_said(flaps, flaps);
	}
}
