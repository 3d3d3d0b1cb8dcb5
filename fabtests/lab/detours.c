/*
 * A channel leaves its port for tcp, and comes back. The interposer makes up the port's events, so these
 * also run on iWARP.
 */
#include "rig/cables.h"
#include "rig/cm.h"
#include "rig/lab.h"
#include "rig/stream.h"

/* A fetching atomic on the NIC could lose its answer. */
#define EVENTS "WEFT_LAB_EVENTS=yes FI_WEFT_ATOMICS=cpu "
#define RC_OR_TCP .env = EVENTS "FI_WEFT_LINKS=rc,tcp"
#define STREAM_EP .ep.caps = DIRECTED_CAPS, .ep.order = FI_ORDER_RAW

static unsigned int polls_left;

static void take_ports_down(struct stream *stream)
{
	if (polls_left && !--polls_left)
		interposer_raise(IBV_EVENT_PORT_ERR);
}

/* Both ends get the event, so both reconnect at once. Returns how long the rail rested. */
static uint64_t leave_and_return(struct stream *stream, uint64_t times)
{
	uint64_t back;

	polls_left = 3;
	rig_while(rig_counter(stream->from, "failovers") < times)
		stream_round(stream, take_ports_down);
	stream_round(stream, NULL);
	back = rig_now();
	interposer_raise(IBV_EVENT_PORT_ACTIVE);
	rig_while(rig_counter(stream->from, "rails_restored") < times)
		stream_round(stream, NULL);
	back = rig_now() - back;
	stream_round(stream, NULL);
	rig_equal(rig_counter(stream->to, "failovers"), times);
	rig_equal(rig_counter(stream->to, "rails_restored"), times);
	return back;
}

static void flap_under_a_stream(struct rig *rig)
{
	const char *peers = rig->options.arg;
	struct rig_ep eps[2];
	struct stream stream;

	keep_stderr();
	for (int i = 0; i < 2; i++) {
		rig->options.ep.domain = i;
		rig_ep_open(&eps[i], &rig->options.ep);
	}
	stream_open(&stream, &eps[0], &eps[1], 200 * KIB);
	stream_round(&stream, NULL);
	leave_and_return(&stream, 1);
	rig_true(leave_and_return(&stream, 2) >= 2 * RIG_SECOND);
	rig_equal(rig_counter(&eps[0], "peers_tcp"), 2);
	rig_equal(rig_counter(&eps[0], peers), 3);
	rig_equal(rig_counter(&eps[0], "peers_lost") + rig_counter(&eps[0], "peers_moved"), 0);
	/* Twice for each of the two ports. */
	rig_equal(times_said("is down; its traffic goes on over tcp"), 4);
	rig_equal(times_said("is in use again"), 4);
	rig_ep_close(&eps[0]);
	rig_ep_close(&eps[1]);
	stream_close(&stream);
}

RIG_TEST_CASE(detours, of_rc_lose_nothing_and_last_longer_each_time, flap_under_a_stream, ALONE,
	      STREAM_EP, RC_OR_TCP, .arg = "peers_rc")
RIG_TEST_CASE(ud_detours, lose_nothing_and_last_longer_each_time, flap_under_a_stream, ALONE,
	      STREAM_EP, .env = EVENTS "FI_WEFT_LINKS=ud,tcp", .arg = "peers_ud")

static void await_everywhere(struct rig *rig, const char *counter)
{
	rig_await(rig_counter(&rig->ep, counter));
	rig_barrier(rig);
}

RIG_TEST_ALL(detours, of_a_connected_endpoint_raise_no_event, CLIENT_SERVER, RC_OR_TCP)
{
	struct fid_ep *ep = cm_establish(rig);

	rig_barrier(rig);
	if (rig->rank == SERVER)
		interposer_raise(IBV_EVENT_PORT_ERR);
	await_everywhere(rig, "failovers");
	cm_exchange_words(rig, ep);
	if (rig->rank == SERVER)
		interposer_raise(IBV_EVENT_PORT_ACTIVE);
	await_everywhere(rig, "rails_restored");
	cm_exchange_words(rig, ep);
	rig_equal(rig_counter(&rig->ep, "peers_tcp"), 1);
	cm_disconnect(rig, ep);
}

RIG_TEST(detours, begin_at_first_contact_if_the_port_is_down, RC_OR_TCP, .ranks = 3)
{
	lab_write(lab_word(rig, 0), 1);
	interposer_raise(IBV_EVENT_PORT_ERR);
	rig_await(rig_counter(&rig->ep, "failovers"));
	op_works(&rig->ep, &rig->ep.peer[1]);
	rig_equal(rig_counter(&rig->ep, "peers_tcp"), 2);
	interposer_raise(IBV_EVENT_PORT_ACTIVE);
	rig_await(rig_counter(&rig->ep, "rails_restored") == 2);
	op_works(&rig->ep, &rig->ep.peer[1]);
	rig_equal(rig_counter(&rig->ep, "peers_rc"), 3);
}

RIG_TEST(detours, outlast_a_device_that_has_failed, RC_OR_TCP)
{
	lab_write(lab_word(rig, 0), 7);
	interposer_raise(IBV_EVENT_DEVICE_FATAL);
	rig_await(rig_counter(&rig->ep, "failovers"));
	rig_equal(lab_read(lab_word(rig, 0)), 7);
	rig_equal(rig_counter(&rig->ep, "peers_tcp"), 1);
	rig_equal(rig_counter(&rig->ep, "peers_lost"), 0);
}

RIG_TEST(ud_detours, are_not_for_a_peer_that_is_stopped,
	 .env = SHORT_TIMEOUT " FI_WEFT_LINKS=ud,tcp")
{
	uint32_t fetched;

	lab_write(lab_word(rig, 0), 0);
	rig_stop(rig, rig->target);
	lab_post_add_one32(lab_word(rig, 0), &fetched);
	expect_silence(&rig->ep, TIMEOUT_SECONDS * 0.75);
	rig_resume(rig, rig->target);
	rig_done(&rig->ep, &fetched);
	rig_await(rig_counter(&rig->ep, "reconnects"));
	rig_equal(rig_counter(&rig->ep, "failovers") + rig_counter(&rig->ep, "peers_tcp"), 0);
	rig_equal(peek_word(rig, rig->remote, 0), 1);
}

enum {
	WORDS = 20
};

/* The sends complete, and then only the sender has them. */
static void end_while_cut_off(struct rig *rig)
{
	bool exits = rig->options.arg;
	uint64_t words[WORDS] = { 0 };

	for (uint64_t i = 0; rig->rank == 1 && i < WORDS; i++)
		post_receive(&rig->ep, &words[i], WORD, FI_ADDR_UNSPEC, 0);
	for (uint64_t i = 0; rig->rank == 0 && i < WORDS; i++) {
		if (i == 2) {
			rig_await(rig->board[0]);
			op_works(&rig->ep, rig->remote);
			cable_silence(0, 0, CABLE_BOTH);
		}
		rig_post(&rig->ep, fi_tinject(rig->ep.fid, &i, WORD, rig->remote->addr, 0));
	}
	if (rig->rank == 0) {
		cable_cut(0, 0);
		if (exits)
			rig_exit(rig);
		rig_close(rig->ep.fid);
		return;
	}
	for (uint64_t i = 0; i < WORDS; i++) {
		rig_done(&rig->ep, &words[i]);
		rig_equal(words[i], i);
		rig->board[0] = i;
	}
	rig_equal(rig_counter(&rig->ep, "failovers"), 1);
}

#define ONE_RAIL .cables = "a0 a0", .ep.caps = ALL_CLASSES, .env = "FI_WEFT_TIMEOUT=20min"

RIG_TEST_CASE(cut_detours, are_waited_for_by_a_close, end_while_cut_off, ONE_RAIL)
RIG_TEST_CASE(cut_detours, are_waited_for_by_an_exit, end_while_cut_off, ONE_RAIL, .arg = "exit")
