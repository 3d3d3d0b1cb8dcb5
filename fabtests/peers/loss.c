/* Peers that die, close, stop or restart while little or nothing is outstanding. */
#include <netinet/in.h>
#include <signal.h>
#include "rig/peers.h"

#define IMPATIENT .env = SHORT_TIMEOUT, .ep.caps = DIRECTED_CAPS

static void inject_word(struct rig *rig, void *arg)
{
	uint64_t *word = arg;

	rig_post(&rig->ep, fi_tinject(rig->ep.fid, word, WORD, rig->ep.peer[0].addr, *word));
}

static void have_word_sent(struct rig *rig, int rank, uint64_t word)
{
	rig_call(rig, rank, inject_word, &word, sizeof(word));
}

static void await_unread_error(struct rig_ep *ep)
{
	rig_while(fi_cq_read(ep->cq, NULL, 0) != -FI_EAVAIL)
		rig_idle();
}

RIG_TEST(loss, ends_the_receives_directed_at_a_killed_peer_and_no_others, IMPATIENT, .ranks = 3)
{
	uint64_t doomed[2], from_other = 0, from_any = 0;
	struct rig_ep *ep = &rig->ep;

	op_works(ep, &ep->peer[1]);
	post_receive(ep, &from_any, WORD, FI_ADDR_UNSPEC, 1);
	post_receive(ep, &doomed[0], WORD, ep->peer[1].addr, 2);
	post_receive(ep, &from_other, WORD, ep->peer[2].addr, 3);
	rig_post(ep, fi_recv(ep->fid, &doomed[1], WORD, NULL, ep->peer[1].addr, &doomed[1]));
	rig_kill(rig, 1);
	rig_equal(await_error(ep, &doomed[1], "closed or died"), FI_ECONNRESET);
	rig_equal(await_error(ep, &doomed[0], "closed or died"), FI_ECONNRESET);

	have_word_sent(rig, 2, 1);
	rig_done(ep, &from_any);
	have_word_sent(rig, 2, 3);
	rig_done(ep, &from_other);
	rig_true(from_any == 1 && from_other == 3);
	rig_equal(rig_counter(ep, rig_peers_counter(rig->link)), 2);
}

RIG_TEST(loss, ends_a_receive_directed_at_a_peer_that_died_before_any_contact, IMPATIENT,
	 .ranks = 2)
{
	uint64_t word;

	rig_kill(rig, 1);
	post_receive(&rig->ep, &word, WORD, rig->remote->addr, 0);
	await_error(&rig->ep, &word, "peer ");
	rig_true(rig_counter(&rig->ep, "peers_lost") > 0);
}

/* Mercury cancels an RPC's receive when its send fails, and then heeds only FI_ECANCELED. */
RIG_TEST(loss, gives_way_to_a_cancellation_until_it_is_read, IMPATIENT, .ranks = 2,
	 .ep.addr_format = FI_SOCKADDR_IN)
{
	uint64_t request[2] = { 0 }, reply[2];
	struct rig_ep *ep = &rig->ep;
	fi_addr_t server = rig->remote->addr;

	op_works(ep, rig->remote);
	for (int i = 0; i < 2; i++)
		post_receive(ep, &reply[i], WORD, server, 0);
	rig_kill(rig, 1);
	await_unread_error(ep);
	rig_ok(fi_cancel(&ep->fid->fid, &reply[1]));
	rig_equal(await_error(ep, &reply[0], "closed or died"), FI_ECONNRESET);
	rig_failed(ep, &reply[1], FI_ECANCELED);

	for (int i = 0; i < 2; i++)
		rig_post(ep, fi_tsend(ep->fid, &request[i], WORD, NULL, server, 0, &request[i]));
	await_unread_error(ep);
	rig_ok(fi_cancel(&ep->fid->fid, &request[0]));
	rig_failed(ep, &request[0], FI_ECANCELED);
	rig_failed(ep, &request[1], FI_ECONNREFUSED);
	rig_true(!rig_poll(ep, &(struct fi_cq_err_entry){ 0 }));
}

RIG_TEST(loss, of_completed_sends_is_not_hidden_by_a_cancellation, IMPATIENT, .ranks = 2)
{
	struct rig_ep *ep = &rig->ep;
	uint64_t word = 0;

	op_works(ep, rig->remote);
	post_receive(ep, &word, WORD, rig->remote->addr, 0);
	rig_stop(rig, 1);
	rig_post(ep, fi_tinject(ep->fid, &word, WORD, rig->remote->addr, 0));
	rig_kill(rig, 1);
	await_unread_error(ep);
	rig_ok(fi_cancel(&ep->fid->fid, &word));
	rig_equal(await_error(ep, &word, "may not have arrived"), FI_ECONNRESET);
}

RIG_TEST(loss, keeps_what_a_peer_sent_before_it_closed, IMPATIENT, .ranks = 2,
	 .ep.progress = FI_PROGRESS_AUTO, .ep.addr_format = FI_SOCKADDR_IN)
{
	uint64_t early = 0, never, late = 0, later;
	struct rig_ep *ep = &rig->ep;

	post_receive(ep, &early, WORD, rig->remote->addr, 1);
	post_receive(ep, &never, WORD, rig->remote->addr, 2);
	have_word_sent(rig, 1, 3);
	have_word_sent(rig, 1, 1);
	rig_remote_ep_close(rig, 1);
	rig_done(ep, &early);
	rig_equal(await_error(ep, &never, "closed"), FI_ECONNRESET);

	post_receive(ep, &late, WORD, rig->remote->addr, 3);
	rig_done(ep, &late);
	rig_true(early == 1 && late == 3);
	post_receive(ep, &later, WORD, rig->remote->addr, 4);
	rig_equal(await_error(ep, &later, "no endpoint listens"), FI_ECONNREFUSED);
}

RIG_TEST(loss, ends_a_rendezvous_whose_receiver_is_killed, IMPATIENT, .ranks = 2)
{
	struct rig_ep *ep = &rig->ep;

	rig_post(ep, fi_tsend(ep->fid, ep->window.memory, LARGE, NULL, rig->remote->addr, 0, ep));
	rig_await(rig_remote_counter(rig, 1, "unexpected"));
	/* weft's thread may have sent it, and counts only afterwards. */
	rig_await(rig_counter(ep, "send_rendezvous") == 1);
	rig_kill(rig, 1);
	rig_equal(await_error(ep, ep, "closed or died"), FI_ECONNRESET);
}

/* The writes are more than the sockets hold, so on tcp the kernel gives up the connection. */
RIG_TEST(loss, is_not_what_a_stopped_peer_is, IMPATIENT, .ranks = 2, .ep.window_size = 16 * MIB)
{
	struct rig_ep *ep = &rig->ep;
	struct rig_remote *to = rig->remote;
	size_t size = rig->link == RIG_TCP ? to->size : LARGE;
	uint64_t word = 0, old = 1;
	uint32_t one = 1;

	op_works(ep, to);
	rig_fill(ep->window.memory, size, 7);
	rig_stop(rig, 1);
	post_receive(ep, &word, WORD, to->addr, 5);
	rig_post(ep, fi_fetch_atomic(ep->fid, &one, 1, NULL, &old, NULL, to->addr, to->base,
				     to->key, FI_UINT32, FI_SUM, &old));
	rig_post(ep, fi_writedata(ep->fid, ep->window.memory + WORD, size - WORD, NULL, 0, to->addr,
				  to->base + WORD, to->key, ep));
	expect_silence(ep, 1.6 * TIMEOUT_SECONDS);

	rig_resume(rig, 1);
	rig_drain(ep, 2);
	have_word_sent(rig, 1, 5);
	rig_done(ep, &word);
	rig_true(word == 5 && old == 0);
	rig_equal(peek_word(rig, to, 0), 1);
	for (size_t at = WORD; at < size; at += RIG_CALL_MAX / 2)
		rig_expect(rig, to, at, ep->window.memory + at,
			   size - at < RIG_CALL_MAX / 2 ? size - at : RIG_CALL_MAX / 2);
	rig_equal(rig_counter(ep, "peers_lost"), 0);
	rig_true(rig->link != RIG_TCP || rig_counter(ep, "reconnects") > 0);
}

RIG_TEST(loss, is_over_when_the_restarted_peer_calls, IMPATIENT, .ranks = 2,
	 .ep.addr_format = FI_SOCKADDR_IN)
{
	struct rig_ep successor;
	fi_addr_t back;

	op_works(&rig->ep, rig->remote);
	restart_peer(rig, &successor);
	back = rig_insert(&successor, rig->ep.name);
	pass_message(&successor, back, &rig->ep, FI_ADDR_UNSPEC);
	pass_message(&rig->ep, rig->remote->addr, &successor, back);
	rig_await(rig_counter(&rig->ep, "peers_lost"));
	pass_message(&successor, back, &rig->ep, rig->remote->addr);
	rig_equal(rig_counter(&rig->ep, rig_peers_counter(rig->link)), 2);
	rig_ep_close(&successor);
}

/* The first write may have been meant for the former process. */
RIG_TEST(loss, is_over_when_the_restarted_peer_is_called, IMPATIENT, .ranks = 2,
	 .ep.addr_format = FI_SOCKADDR_IN)
{
	struct rig_ep successor;
	struct word_op word;
	struct rig_remote to;

	op_works(&rig->ep, rig->remote);
	restart_peer(rig, &successor);
	to = rig_region_describe(&successor.window);
	to.addr = rig->remote->addr;
	op_post(&rig->ep, op_word(&word, OP_FETCH, &to, 0, 1));
	if (rig_next(&rig->ep).err)
		op_run(&rig->ep, op_word(&word, OP_FETCH, &to, 0, 1));
	rig_equal(*(uint64_t *)successor.window.memory, 1);
	rig_equal(rig_counter(&rig->ep, rig_peers_counter(rig->link)), 2);
	rig_ep_close(&successor);
}

RIG_TEST(loss, is_not_assumed_of_an_address_where_nobody_has_started_yet, IMPATIENT, .ranks = 2,
	 .ep.addr_format = FI_SOCKADDR_IN)
{
	int reservation = socket(AF_INET, SOCK_STREAM, 0);
	struct rig_ep *ep = &rig->ep, latecomer;
	uint64_t word = 0, sent = 9;
	struct sockaddr_in address;

	memcpy(&address, ep->name, sizeof(address));
	address.sin_port = 0;
	rig_ok(setsockopt(reservation, SOL_SOCKET, SO_REUSEADDR, &(int){ 1 }, sizeof(int)));
	rig_ok(bind(reservation, (struct sockaddr *)&address, sizeof(address)));
	rig_ok(getsockname(reservation, (struct sockaddr *)&address,
			   &(socklen_t){ sizeof(address) }));
	post_receive(ep, &word, WORD, rig_insert(ep, &address), 0);
	rig_while(rig_counter(ep, "peers_lost") < 2)
		expect_silence(ep, 0.1);

	rig_ep_open(&latecomer, &rig->options.ep);
	move_to_address(&latecomer, &address, sizeof(address));
	rig_post(&latecomer,
		 fi_tinject(latecomer.fid, &sent, WORD, rig_insert(&latecomer, ep->name), 0));
	rig_done(ep, &word);
	rig_equal(word, sent);
	rig_ep_close(&latecomer);
	close(reservation);
}

static void send_from_second_context(struct rig *rig, void *name)
{
	const uint64_t word = 6;
	struct rig_sep sep;

	rig_sep_open(&sep, &rig->ep, 2, 0);
	memcpy(name, sep.name, RIG_NAME_MAX);
	rig_post(&rig->ep, fi_tinject(sep.tx[1], &word, WORD, rig->ep.peer[0].addr, 0));
}

RIG_TEST(loss, ends_a_receive_directed_at_a_killed_peer_that_used_another_context, IMPATIENT,
	 .ranks = 2)
{
	struct rig_ep *ep = &rig->ep;
	char name[RIG_NAME_MAX];
	uint64_t word = 0;

	rig_call(rig, 1, send_from_second_context, name, sizeof(name));
	post_receive(ep, &word, WORD, FI_ADDR_UNSPEC, 0);
	rig_done(ep, &word);
	rig_equal(word, 6);
	expect_silence(ep, 0.2);
	rig_kill(rig, 1);
	post_receive(ep, &word, WORD, rig_insert(ep, name), 0);
	await_error(ep, &word, "peer ");
	rig_equal(rig_counter(ep, rig_peers_counter(rig->link)), 1);
}

RIG_TEST(loss, of_one_context_leaves_a_receive_for_the_others, IMPATIENT, .ranks = 2,
	 .ep.progress = FI_PROGRESS_AUTO)
{
	struct rig_ep *ep = &rig->ep;
	fi_addr_t to = rig_insert(ep, ep->name), from;
	uint64_t words[3] = { 0 }, sent = 4;
	struct rig_sep sep;

	rig_sep_open(&sep, ep, 2, 0);
	from = rig_insert(ep, sep.name);

	for (size_t i = 0; i < RIG_COUNT(words); i++)
		post_receive(ep, &words[i], WORD, from, 0);

	for (int i = 0; i < 2; i++) {
		rig_post(ep, fi_tinject(sep.tx[i], &sent, WORD, to, 0));
		rig_done(ep, &words[i]);
		rig_equal(words[i], sent);
		rig_close(sep.tx[i]);
		rig_while(rig_counter(ep, "peers_lost") < 2 * (i + 1UL))
			expect_silence(ep, 0.1);
	}
	rig_sep_close(&sep);
	await_error(ep, &words[2], "peer ");
}
