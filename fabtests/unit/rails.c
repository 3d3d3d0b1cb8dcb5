/* The choice of a domain's rails and of pairs, and the shares of a transfer. */
#include <arpa/inet.h>
#include <stdio.h>
#include <weft/link/link_set.h>
#include "link/cm/pairing.h"
#include "proto/stripe/share.h"
#include "unit.h"

#define GIGABIT UINT64_C(1000000000)
#define LEAST (64 << 10)

static struct weft_resource ports[12];
static size_t count;

static struct weft_resource *add(unsigned int gigabits, long distance, uint8_t card)
{
	struct weft_resource *port = &ports[count];

	*port = (struct weft_resource){ .info.speed = gigabits * GIGABIT,
					.info.bus = { FI_BUS_PCI, { .pci.bus_id = card } },
					.numa_distance = distance };
	snprintf(port->name, sizeof(port->name), "%zu", count);
	snprintf(port->device, sizeof(port->device), "%zu", count++);
	return port;
}

/* A rail that does not stripe is in brackets. */
static const char *choose(size_t own)
{
	static char text[64];
	struct weft_rail rails[WEFT_RAILS_MAX];
	unsigned int chosen = weft_rails_choose(ports, count, own, rails);
	int used = 0;

	for (unsigned int i = 0; i < chosen; i++)
		used += snprintf(text + used, sizeof(text) - (size_t)used,
				 rails[i].stripes ? "%s%s" : "%s[%s]", i ? " " : "",
				 rails[i].resource.name);
	return text;
}

Test(rails, stripe_if_fast_and_near_and_other_cards_come_first)
{
	add(200, 10, 1);
	add(200, 10, 1);
	add(25, 10, 2);
	add(200, 21, 3);
	add(100, 12, 4);
	add(200, 10, 5)->obstacle.reason = "it is down";
	cr_assert_str_eq(choose(0), "0 4 1 [2] [3]");
	cr_assert_str_eq(choose(3), "3 4 0 1 [2]");
}

Test(rails, are_at_most_eight_and_follow_the_setting)
{
	for (uint8_t i = 0; i < 10; i++)
		add(400, 10, i);
	cr_assert_str_eq(choose(5), "5 6 7 8 9 0 1 2");
	for (size_t i = 0; i < count; i++)
		ports[i].place = i + 1;
	cr_assert_str_eq(choose(5), "5 0 1 2 3 4 6 7");
}

static struct weft_rail own_rails[WEFT_RAILS_MAX];
static struct weft_rails own = { .rail = own_rails };
static struct weft_link_set set = { .config = { .rails = &own, .timeout = 30 * WEFT_SECOND } };

/* Each character is the subnet of a port of that host. */
static void list_rails(const char *subnets, int host)
{
	for (own.count = 0; subnets[own.count]; own.count++) {
		struct weft_rail *rail = &own_rails[own.count];
		char address[INET6_ADDRSTRLEN];

		*rail = (struct weft_rail){ .resource.info.network = WEFT_ROCE, .stripes = true };
		snprintf(address, sizeof(address), "::ffff:10.%d.%d.%u", subnets[own.count], host,
			 own.count);
		snprintf(rail->resource.name, sizeof(rail->resource.name), "%d:%u", host,
			 own.count);
		inet_pton(AF_INET6, address, &rail->resource.info.gid);
	}
}

static struct weft_pairing meet(const char *ours, const char *theirs)
{
	struct weft_pairing pairing = { 0 };
	struct weft_cm_rails rails;

	list_rails(theirs, 2);
	weft_pairing_describe(&set, &rails);
	weft_pairing_learn(&pairing, &rails);
	list_rails(ours, 1);
	return pairing;
}

Test(pairing, guesses_eight_lanes_by_their_subnets)
{
	struct weft_pairing pairing = meet("abcdefgh", "ahcfedbg");
	struct weft_pair pair;

	pairing.taken = weft_pairs_sharing(WEFT_HOME_PAIR);
	for (int lane = 1; lane < WEFT_RAILS_MAX; lane++) {
		cr_assert(weft_pairing_next(&set, &pairing, &pair));
		cr_assert_eq("abcdefgh"[pair.local], "ahcfedbg"[pair.remote]);
		pairing.taken |= weft_pairs_sharing(pair);
	}
	cr_assert_not(weft_pairing_next(&set, &pairing, &pair));
}

/* Returns how many probes it took to find the one pair that works, or 0. */
static int search(struct weft_pairing pairing, struct weft_pair working)
{
	struct weft_pair pair;

	for (int probes = 1; weft_pairing_next(&set, &pairing, &pair); probes++) {
		weft_pairing_note(&set, &pairing, pair, weft_pair_equals(pair, working));
		if (weft_pair_equals(pair, working))
			return probes;
		pairing.tried |= WEFT_PAIR_BIT(pair);
	}
	return 0;
}

Test(pairing, spends_no_second_probe_on_a_host)
{
	struct weft_pairing pairing = meet("aaaa", "aaaa");

	cr_assert_gt(search(pairing, (struct weft_pair){ 3, 1 }), 1);
	cr_assert_eq(search(pairing, (struct weft_pair){ 3, 1 }), 1);
	cr_assert(weft_pairing_knows_better(&set, &pairing, WEFT_HOME_PAIR));
}

static struct weft_meter meters[WEFT_RAILS_MAX];

/* Sends one transfer over lanes of those bytes a nanosecond. Returns the part of their sum that it got. */
static double transfer(const double *rates, size_t lanes, size_t length)
{
	struct weft_meter *each[WEFT_RAILS_MAX] = { 0 };
	size_t shares[WEFT_RAILS_MAX], total = 0;
	double longest = 0, sum = 0;

	for (size_t i = 0; i < lanes; i++)
		each[i] = &meters[i];
	weft_share_out(each, lanes, length, LEAST, 0, shares);
	for (size_t i = 0; i < lanes; i++) {
		double time = (double)shares[i] / rates[i];

		cr_assert(!i || !shares[i] || shares[i] >= LEAST);
		total += shares[i];
		sum += rates[i];
		longest = time > longest ? time : longest;
		if (!shares[i]) {
			weft_meter_pass_over(&meters[i]);
			continue;
		}
		weft_meter_start(&meters[i], shares[i], 0);
		weft_meter_finish(&meters[i], shares[i], (uint64_t)time);
	}
	cr_assert_eq(total, length);
	return (double)length / longest / sum;
}

Test(shares, follow_the_rates_after_one_transfer)
{
	const double rates[] = { 3, 25, 25, 12, 50, 6, 25, 1 };

	cr_assert_lt(transfer(rates, 8, 64 << 20), 0.1);
	cr_assert_gt(transfer(rates, 8, (64 << 20) + 7), 0.99);
}

Test(shares, come_back_to_a_lane_that_has_recovered)
{
	double rates[] = { 25, 0.1 }, part = 0;

	transfer(rates, 2, 1 << 20);
	cr_assert_gt(transfer(rates, 2, 1 << 20), 0.99);
	rates[1] = 25;
	for (int i = 0; i < 100; i++)
		part = transfer(rates, 2, 1 << 20);
	cr_assert_gt(part, 0.99);
}

Test(shares, go_round_a_lane_that_is_stuck)
{
	struct weft_meter *each[] = { &meters[0], &meters[1] };
	size_t shares[2];

	transfer((double[]){ 25, 25 }, 2, 1 << 20);
	for (int i = 0; i < 4; i++)
		weft_meter_start(&meters[0], 512 << 10, 0);
	weft_share_out(each, 2, 1 << 20, LEAST, 1000000000, shares);
	cr_assert_eq(shares[0], 0);
	cr_assert_eq(shares[1], 1 << 20);
}

Test(shares, allow_for_what_is_done_of_a_piece)
{
	struct weft_meter *each[] = { &meters[0], &meters[1] };
	size_t shares[2];

	transfer((double[]){ 1, 1 }, 2, 2000000);
	weft_meter_start(&meters[0], 8000000, 0);
	weft_share_out(each, 2, 4000000, LEAST, 7000000, shares);
	cr_assert_float_eq((double)shares[0], 1500000, 100);
}

Test(shares, are_not_misled_by_a_program_that_polls_rarely)
{
	for (int i = 0; i < 64; i++)
		weft_meter_start(&meters[0], 1000000, 0);
	for (int i = 0; i < 64; i++)
		weft_meter_finish(&meters[0], 1000000, 32000000 * (uint64_t)(1 + i / 32));
	cr_assert_float_eq(weft_meter_rate(&meters[0]), 1, 0.01);
}
