/* The memory windows through which a receiver reads a large message. */
#include "rig/lab.h"

#define MESSAGES .ep.caps = FI_MSG

enum {
	SIZE = 256 << 10,
	/* By then the buffers are known to be reused, and are pinned. */
	WARM_ROUNDS = 3,
	ROUNDS = 5,
};

static _Alignas(4096) char buffer[SIZE], expected[SIZE];

static void post_send(struct rig *rig, uint64_t seed)
{
	rig_fill(buffer, SIZE, seed);
	rig_post(&rig->ep, fi_send(rig->ep.fid, buffer, SIZE, NULL, rig->ep.peer[1].addr, buffer));
}

static void receive(struct rig *rig, uint64_t seed)
{
	rig_post(&rig->ep, fi_recv(rig->ep.fid, buffer, SIZE, NULL, FI_ADDR_UNSPEC, buffer));
	rig_done(&rig->ep, buffer);
	rig_fill(expected, SIZE, seed);
	rig_same(buffer, expected, SIZE);
}

static void transfer(struct rig *rig, uint64_t rounds)
{
	for (uint64_t seed = 1; seed <= rounds; seed++) {
		if (rig->rank == 0) {
			post_send(rig, seed);
			rig_done(&rig->ep, buffer);
		} else {
			receive(rig, seed);
		}
	}
	rig_barrier(rig);
}

RIG_TEST_ALL(windows, each_message_binds_one_that_its_receiver_invalidates, MESSAGES)
{
	struct interposer_counts before, after;
	uint64_t allocated;

	transfer(rig, WARM_ROUNDS);
	before = interposer_peer_counts();
	allocated = interposer_totals().windows;
	rig_barrier(rig);
	transfer(rig, ROUNDS);
	after = interposer_peer_counts();
	rig_equal(after.binds - before.binds, rig->rank == 0 ? ROUNDS : 0);
	rig_equal(after.invalidations - before.invalidations, rig->rank == 0 ? 0 : ROUNDS);
	rig_equal(interposer_totals().windows, allocated);
	rig_equal(rig_counter(&rig->ep, "reconnects"), 0);
}

static void leave_a_window_open(struct rig *rig)
{
	uint64_t binds;

	transfer(rig, WARM_ROUNDS);
	binds = interposer_peer_counts().binds;
	if (rig->rank == 0) {
		post_send(rig, 0);
		rig_await(interposer_peer_counts().binds > binds);
	}
	rig_barrier(rig);
}

RIG_TEST_ALL(windows, a_message_outlives_its_window_when_the_queue_pair_breaks, MESSAGES)
{
	uint64_t binds;

	leave_a_window_open(rig);
	if (rig->rank == 0)
		rig_equal(interposer_break_peers(), 1);
	rig_await(rig_counter(&rig->ep, "reconnects"));
	rig_equal(interposer_alive(INTERPOSER_MWS), 0);
	rig_barrier(rig);
	if (rig->rank == 0)
		rig_done(&rig->ep, buffer);
	else
		receive(rig, 0);

	binds = interposer_peer_counts().binds;
	transfer(rig, 1);
	rig_equal(interposer_peer_counts().binds - binds, rig->rank == 0);
	rig_equal(rig_counter(&rig->ep, "nic_refusals"), 0);
}

/* The interposer would end the process if the queue pair or the pin went first. */
RIG_TEST_ALL(windows, an_endpoint_closes_with_one_open, MESSAGES)
{
	leave_a_window_open(rig);
	if (rig->rank == 0) {
		rig_equal(interposer_alive(INTERPOSER_MWS), 1);
		rig_ep_close(&rig->ep);
		rig_equal(interposer_alive(INTERPOSER_MWS), 0);
	}
}

RIG_TEST_ALL(windows, one_that_closes_before_its_bind_completes_stops_the_queue_pair, MESSAGES)
{
	struct rig_ep *ep = &rig->ep;
	struct fid_mr *mr;
	uint64_t binds;

	transfer(rig, 1);
	if (rig->rank != 0)
		return;
	rig_ok(fi_mr_reg(ep->domain, buffer, SIZE, FI_SEND, 0, 77, 0, &mr, NULL));
	binds = interposer_peer_counts().binds;
	interposer_hold_completions(true);
	rig_post(ep, fi_send(ep->fid, buffer, SIZE, fi_mr_desc(mr), ep->peer[1].addr, buffer));
	rig_await(interposer_peer_counts().binds > binds);
	rig_close(mr);
	rig_equal(interposer_alive(INTERPOSER_MWS), 0);
	rig_equal(interposer_break_peers(), 0);
	interposer_hold_completions(false);
	rig_await(rig_counter(ep, "reconnects"));
	rig_ep_close(ep);
}

/* Returns how many pins the sender made. The region is larger than the message, and so is the cached pin. */
static uint64_t send_a_part(struct rig *rig, bool described)
{
	struct rig_ep *ep = &rig->ep;
	uint64_t pins = rig_counter(ep, "transient_pins");
	struct fid_mr *mr;

	rig_ok(fi_mr_reg(ep->domain, buffer, SIZE, FI_SEND, 0, 77, 0, &mr, NULL));
	if (rig->rank == 0)
		rig_post(ep, fi_send(ep->fid, buffer, SIZE - 1 - described,
				     described ? fi_mr_desc(mr) : NULL, ep->peer[1].addr, buffer));
	else
		rig_post(ep, fi_recv(ep->fid, buffer, SIZE, NULL, FI_ADDR_UNSPEC, buffer));
	rig_done(ep, buffer);
	rig_close(mr);
	return rig_counter(ep, "transient_pins") - pins;
}

RIG_TEST_ALL(windows, on_soft_roce_each_has_a_pin_of_just_its_message, MESSAGES,
	     .env = "WEFT_LAB_VENDOR=true")
{
	uint64_t pins;

	transfer(rig, WARM_ROUNDS + 2);
	pins = send_a_part(rig, false);
	pins += send_a_part(rig, true);
	if (rig->rank == 0)
		rig_equal(pins, 2);
}

static void send_without_windows(struct rig *rig)
{
	uint64_t pins, by_nic;
	long alive;

	transfer(rig, WARM_ROUNDS + 1);
	alive = interposer_alive(INTERPOSER_MRS);
	/* The region's own key would outlive the send. */
	by_nic = rig_counter(&rig->ep, "rendezvous_nic");
	pins = send_a_part(rig, true);
	if (rig->rank == 0) {
		rig_equal(pins, 1);
		rig_equal(interposer_alive(INTERPOSER_MRS), alive);
	} else {
		rig_equal(rig_counter(&rig->ep, "rendezvous_nic"), by_nic + 1);
	}
	rig_equal(interposer_peer_counts().binds, 0);
	rig_equal(rig_counter(&rig->ep, "peers_rc"), 1);
}

RIG_TEST_CASE(windows, a_device_that_has_none_still_sends, send_without_windows, MESSAGES,
	      .env = "WEFT_LAB_WINDOWS=none")
RIG_TEST_CASE(windows, a_device_that_only_claims_them_still_sends, send_without_windows, MESSAGES,
	      .env = "WEFT_LAB_WINDOWS=fail")
