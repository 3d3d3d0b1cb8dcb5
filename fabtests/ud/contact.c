/* First contact: the check of a datagram path, and looking up a port on both verbs links. */
#include "rig/tap.h"

static void expect_diagnosis(struct rig *rig, struct word_op *word, const char *cause)
{
	struct fi_cq_err_entry error = rig_failed(&rig->ep, &word->op, FI_EHOSTUNREACH);
	char text[512];

	fi_cq_strerror(rig->ep.cq, error.prov_errno, error.err_data, text, sizeof(text));
	rig_check(strstr(text, cause) && strstr(text, "rxe0 on ") && strstr(text, "rxe1 on "),
		  "the error says \"%s\"", text);
	op_finish(&word->op);
}

#define IMPATIENT .env = "FI_WEFT_TIMEOUT=6"

static void fail_then_work(struct rig *rig, unsigned int longest, const char *cause)
{
	struct word_op word;

	tap.longest = longest;
	op_post(&rig->ep, op_word(&word, OP_FETCH, rig->remote, 0, 1));
	expect_diagnosis(rig, &word, cause);
	rig_equal(rig_counter(&rig->ep, "peers_ud"), 0);
	tap.longest = UINT32_MAX;
	add_in_a_stream(rig, 0, 4, NULL);
}

RIG_TEST(contact, a_dead_path_fails_the_operation_and_is_named, IMPATIENT)
{
	fail_then_work(rig, 0, "no packet crosses");
}

RIG_TEST(contact, a_narrow_path_fails_the_operation_and_is_named, IMPATIENT)
{
	fail_then_work(rig, 1500, "MTU mismatch");
}

static void narrow_the_way_back(struct rig *rig)
{
	setenv("FI_WEFT_TIMEOUT", "3", 1);
	setenv("FI_WEFT_LINKS", "ud,tcp", 1);
	if (rig->rank == rig->target)
		tap.longest = 1500;
}

RIG_TEST(contact, a_path_that_is_narrow_one_way_yields_to_tcp, .prepare = narrow_the_way_back)
{
	op_works(&rig->ep, rig->remote);
	rig_equal(rig_counter(&rig->ep, "peers_tcp"), 1);
	rig_equal(rig_counter(&rig->ep, "peers_ud"), 0);
}

/* Ranks 0 and 2 are on one port, and 1 and 3 on the other. */
static void hold_a_handle_then_fail_it(struct rig *rig, int error)
{
	struct word_op word;

	tap.holds_handles = tap.holds_pairs = true;
	op_post(&rig->ep, op_word(&word, OP_FETCH, &rig->ep.peer[1], 0, 1));
	rig_await(tap.handles_waiting);
	op_works(&rig->ep, &rig->ep.peer[2]);
	rig_equal(tap.handles_waiting, 1);

	tap.handle_error = error;
	tap.holds_handles = tap.holds_pairs = false;
	expect_diagnosis(rig, &word, "no route");
	op_works(&rig->ep, &rig->ep.peer[2]);

	tap.handle_error = 0;
	op_works(&rig->ep, &rig->ep.peer[1]);
	op_works(&rig->ep, &rig->ep.peer[3]);
}

RIG_TEST(contact, an_address_handle_that_waits_and_fails_concerns_its_peer_only, .ranks = 4)
{
	hold_a_handle_then_fail_it(rig, EHOSTUNREACH);
	rig_equal(rig_counter(&rig->ep, "peers_ud"), 3);
	rig_equal(rig_counter(&rig->ep, "address_handles"), 2);
}

#define USE_RC .env = "FI_WEFT_LINKS=rc"

RIG_TEST(contact, a_silent_port_on_rc_concerns_its_peer_only, .ranks = 4, USE_RC)
{
	hold_a_handle_then_fail_it(rig, ETIMEDOUT);
	rig_equal(rig_counter(&rig->ep, "peers_rc"), 3);
}

/* The kernel may lose a neighbour at any time. */
RIG_TEST(contact, a_port_that_has_just_answered_on_rc_holds_up_nobody, .ranks = 4, USE_RC)
{
	struct word_op word;

	op_works(&rig->ep, &rig->ep.peer[1]);
	tap.holds_pairs = true;
	op_post(&rig->ep, op_word(&word, OP_FETCH, &rig->ep.peer[3], 0, 1));
	rig_await(tap.handles_waiting);
	op_works(&rig->ep, &rig->ep.peer[1]);
	rig_equal(tap.handles_waiting, 1);
	tap.holds_pairs = false;
	rig_done(&rig->ep, &word.op);
	op_finish(&word.op);
	rig_equal(rig_counter(&rig->ep, "peers_rc"), 2);
}

static void close_endpoint(struct rig *rig, void *unused)
{
	rig_close(rig->ep.fid);
}

RIG_TEST(contact, an_address_handle_goes_with_its_last_peer)
{
	op_works(&rig->ep, rig->remote);
	rig_equal(interposer_alive(INTERPOSER_AHS), 1);
	rig_call(rig, rig->target, close_endpoint, NULL, 0);
	rig_await(!interposer_alive(INTERPOSER_AHS));
}

RIG_TEST(contact, a_device_without_rc_works_on_ud,
	 .env = "WEFT_LAB_NO_RC=all FI_WEFT_LINKS=self,rc,ud,tcp")
{
	op_works(&rig->ep, rig->remote);
	rig_equal(rig_counter(&rig->ep, "peers_ud"), 1);
	rig_equal(rig_counter(&rig->ep, "qp_created"), 0);
}
