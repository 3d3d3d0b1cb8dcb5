/* Messages that are cancelled or fenced, or whose sender or receiver goes away. */
#include "rig/group.h"

#define INJECTS 20

/* Rank 0 has a connection when it injects, and rank 1 has none. */
static void inject_and_close(struct rig *rig)
{
	struct fid_ep *ep = rig->ep.fid;
	uint64_t words[2][INJECTS];

	if (rig->rank == 0) {
		rig_post(&rig->ep, fi_tsend(ep, NULL, 0, NULL, rig->remote->addr, 2, rig));
		rig_done(&rig->ep, rig);
	}
	if (rig->rank != rig->target) {
		for (uint64_t i = 0; i < INJECTS; i++)
			rig_post(&rig->ep,
				 fi_tinject(ep, &i, sizeof(i), rig->remote->addr, rig->rank));
		rig_ep_close(&rig->ep);
		return;
	}

	for (size_t i = 0; i < 2 * (size_t)INJECTS; i++)
		rig_post(&rig->ep, fi_trecv(ep, &words[i % 2][i / 2], sizeof(uint64_t), NULL,
					    FI_ADDR_UNSPEC, i % 2, 0, NULL));
	rig_drain(&rig->ep, 2 * (size_t)INJECTS);
	for (size_t i = 0; i < 2 * (size_t)INJECTS; i++)
		rig_equal(words[i % 2][i / 2], i / 2);
}

RIG_TEST_CASE(msg_close, delivers_what_was_just_injected, inject_and_close, .ranks = 3,
	      .ep.caps = FI_TAGGED | FI_RMA)

RIG_TEST_CASE(msg_close, delivers_injected_payloads_that_were_held, inject_and_close, .ranks = 3,
	      .ep.caps = FI_TAGGED | FI_RMA, .env = "FI_WEFT_UNEXPECTED_LIMIT=0")

static void check_orphans(bool loss_is_known)
{
	struct msg *small = SEND(.sender = 1, .size = 100, .flags = FI_MATCH_COMPLETE);
	struct msg *claimed = SEND(.sender = 1, .size = MSG_STREAMED, .tag = 1);
	struct msg *claim, *posted[3];

	SEND(.sender = 1, .size = MSG_STREAMED, .ended = true);
	SEND(.sender = 1, .size = MSG_PINNED, .ended = true);
	group_flush(1);
	claim = RECEIVE(.size = MSG_STREAMED, .tag = 1, .flags = FI_PEEK | FI_CLAIM);
	msg_found(claim, claimed);
	rig_ep_close(group.sender[1].ep);
	rig_while(loss_is_known && !receiver_count("peers_lost"))
		group_poll();

	for (size_t i = 0; i < RIG_COUNT(posted); i++)
		posted[i] = RECEIVE(.size = MSG_PINNED);
	msg_claim(claim, FI_CLAIM);
	msg_expect(posted[0], small);
	posted[0] = claim;
	for (size_t i = 0; i < RIG_COUNT(posted); i++) {
		RIG_HERE(msg_await_entries(posted[i], 1));
		rig_true(posted[i]->entry->cq.err && posted[i]->entry->cq.err != FI_ETRUNC);
		rig_equal(posted[i]->entry->cq.len, 0);
		rig_equal(posted[i]->entry->cq.flags, FI_RECV | FI_TAGGED);
		posted[i]->ended = true;
	}
	small = SEND(.size = MSG_PINNED);
	msg_expect(RECEIVE(.size = MSG_PINNED), small);
}

RIG_TEST(msg_close, a_lost_senders_rendezvous_fails_its_receive, .senders = 2)
{
	check_orphans(true);
}

RIG_TEST(msg_close, a_senders_loss_fails_the_receives_that_are_fetching, .senders = 2)
{
	check_orphans(false);
}

RIG_TEST(msg_close, a_lost_receiver_fails_the_sends_that_wait_for_a_match, .senders = 2)
{
	struct msg *sent[] = {
		SEND(.sender = 1, .size = 8, .flags = FI_MATCH_COMPLETE),
		SEND(.sender = 1, .size = MSG_STREAMED),
		SEND(.sender = 1, .size = MSG_PINNED),
		NULL,
	};

	group_flush(1);
	rig_ep_close(group.receiver);
	sent[3] = SEND(.sender = 1, .size = 8, .flags = FI_TRANSMIT_COMPLETE);
	for (size_t i = 0; i < RIG_COUNT(sent); i++) {
		RIG_HERE(msg_await_entries(sent[i], 1));
		rig_true(sent[i]->entry->cq.err);
		rig_equal(sent[i]->entry->cq.flags, FI_SEND | FI_TAGGED);
	}
}

RIG_TEST(msg_close, a_lost_receiver_fails_an_inject_that_was_held, .senders = 2,
	 .env = "FI_WEFT_UNEXPECTED_LIMIT=0", .ep.selective = true)
{
	struct rig_ep *sender = group.sender[1].ep;
	struct fid_cntr *sends;

	group_flush(1);
	sends = group_counter(sender, FI_SEND);
	SEND(.sender = 1, .call = CALL_INJECT, .size = 8);
	rig_await(receiver_count("unexpected"));
	rig_ep_close(group.receiver);
	rig_true(rig_next(sender).err);
	cntr_await_errors(sends, 1);
	rig_equal(fi_cntr_read(sends), 0);
}

RIG_TEST(msg_close, drops_pending_operations_without_entries, .senders = 1)
{
	struct rig_ep *receiver = group.receiver;
	struct fi_cq_tagged_entry entry;
	struct msg *claimed = SEND(.size = 1000, .tag = 1), *pulling;

	SEND(.size = 1000, .tag = 1);
	SEND(.size = MSG_PINNED, .tag = 2);
	group_flush(0);
	msg_found(RECEIVE(.tag = 1, .flags = FI_PEEK | FI_CLAIM), claimed);
	RECEIVE(.size = 8);
	RECEIVE(.size = 1000, .untagged = true, .flags = FI_MULTI_RECV);
	pulling = RECEIVE(.size = MSG_PINNED, .tag = 2);
	/* A single copy is never pending. */
	if (group.single_copy)
		msg_done(pulling);
	rig_close(receiver->fid);
	rig_equal(fi_cq_read(receiver->cq, &entry, 1), -FI_EAGAIN);
	rig_equal(receiver_count("unexpected_bytes"), 0);
}

/* The first contact, the credit and the link's room each hold some of them back. */
RIG_TEST_ALL(msg_inject, leaves_though_its_sender_never_polls, .ranks = 2,
	     .ep.caps = FI_MSG | FI_RMA)
{
	uint64_t words[32] = { 0 };

	for (uint64_t i = 0; i < 1000; i++) {
		if (rig->rank == 0) {
			words[0] = i;
			rig_ok(fi_inject(rig->ep.fid, words, sizeof(words), rig->remote->addr));
			continue;
		}
		rig_ok(fi_recv(rig->ep.fid, words, sizeof(words), NULL, FI_ADDR_UNSPEC, words));
		rig_done(&rig->ep, words);
		rig_equal(words[0], i);
	}
	rig_barrier_asleep(rig);
	if (rig->rank == 0) {
		rig_equal(rig_counter(&rig->ep, "send_eager"), 1000);
		rig_true(rig_counter(&rig->ep, "background_events"));
	}
}

RIG_TEST(msg_cancel, takes_an_unmatched_large_message_back, .senders = 1)
{
	struct msg *cancelled[] = { SEND(.size = MSG_STREAMED), SEND(.size = MSG_PINNED),
				    SEND(.size = MSG_PINNED, .registered = true) };
	struct msg *kept = SEND(.size = MSG_PINNED);

	group_flush(0);
	for (size_t i = 0; i < RIG_COUNT(cancelled); i++) {
		rig_ok(fi_cancel(&group.sender->ep->fid->fid, cancelled[i]));
		msg_failed(cancelled[i], FI_ECANCELED);
	}
	rig_equal(sender_count("send_rendezvous"), 4);
	msg_expect(RECEIVE(.size = MSG_PINNED), kept);
	msg_done(kept);
}

RIG_TEST(msg_cancel, leaves_a_message_that_is_matched, .senders = 1)
{
	struct msg *posted = RECEIVE(.size = MSG_STREAMED), *sent;

	group_flush(0);
	sent = SEND(.size = MSG_STREAMED);
	rig_ok(fi_cancel(&group.sender->ep->fid->fid, sent));
	msg_expect(posted, sent);
	msg_done(sent);
}

RIG_TEST(msg_cancel, ends_a_send_that_waits_behind_a_fence, .senders = 1)
{
	struct msg *first = SEND(.size = MSG_STREAMED);
	struct msg *fenced = SEND(.size = 8, .flags = FI_FENCE), *last = SEND(.size = 8);

	rig_ok(fi_cancel(&group.sender->ep->fid->fid, fenced));
	msg_failed(fenced, FI_ECANCELED);
	msg_expect(RECEIVE(.size = MSG_STREAMED), first);
	msg_expect(RECEIVE(.size = 8), last);
}

static void check_fenced_match(size_t size)
{
	struct msg *earlier[] = { SEND(.size = 8, .tag = 1),
				  SEND(.call = CALL_INJECT, .size = 100, .tag = 2) };
	struct msg *fenced = SEND(.size = size, .tag = 3, .flags = FI_FENCE | FI_MATCH_COMPLETE);
	struct msg *later = SEND(.size = 8, .tag = 4);

	msg_expect(RECEIVE(.size = size, .tag = 3), fenced);
	for (size_t i = 0; i < RIG_COUNT(earlier); i++) {
		group_flush(0);
		rig_equal(fenced->entries, 0);
		msg_expect(RECEIVE(.size = earlier[i]->size, .tag = earlier[i]->tag), earlier[i]);
	}
	msg_done(fenced);
	msg_expect(RECEIVE(.size = 8, .tag = 4), later);

	/* With nothing before it, it waits for its own match. */
	fenced = SEND(.size = size, .flags = FI_FENCE | FI_MATCH_COMPLETE);
	group_flush(0);
	rig_equal(fenced->entries, 0);
	msg_expect(RECEIVE(.size = size), fenced);
	msg_done(fenced);
}

RIG_TEST(msg_fence, with_match_complete_waits_until_earlier_sends_are_matched, .senders = 1)
{
	check_fenced_match(8);
	check_fenced_match(MSG_PINNED);
}

RIG_TEST(msg_fence, with_match_complete_waits_for_held_sends_too, .senders = 1,
	 .env = "FI_WEFT_UNEXPECTED_LIMIT=0")
{
	check_fenced_match(8);
	rig_true(sender_count("sends_held") > 0);
}

/* Rank 0 has a scalable endpoint, whose two contexts share their connections. */
RIG_TEST_ALL(msg_close, of_a_transmit_context_leaves_the_receive_context_working, .ranks = 2,
	     .ep.caps = ALL_CLASSES | FI_DIRECTED_RECV)
{
	struct rig_ep *ep = &rig->ep;
	struct rig_sep sep = { 0 };
	uint64_t word = 0, sent = 5;
	fi_addr_t back;

	if (!rig->rank) {
		rig_sep_open(&sep, ep, 1, 1);
		rig_ok(fi_trecv(sep.rx[0], &word, WORD, NULL, rig->remote->addr, 0, 0, &word));
		rig_ok(fi_tsend(sep.tx[0], ep->window.memory, 300 * KIB, NULL, rig->remote->addr, 0,
				&sep));
		rig_ok(fi_tinject(sep.tx[0], &sent, WORD, rig->remote->addr, 0));
		rig_close(sep.tx[0]);
	}
	back = exchange_name(rig, ep->av, sep.fid, 0);
	if (rig->rank) {
		rig_ok(fi_trecv(ep->fid, &word, WORD, NULL, back, 0, 0, ep));
		rig_failed(ep, ep, FI_ECONNRESET);
		rig_ok(fi_trecv(ep->fid, &word, WORD, NULL, back, 0, 0, &word));
		rig_post(ep, fi_tinject(ep->fid, &sent, WORD, back, 0));
	}
	rig_done(ep, &word);
	rig_equal(word, sent);
	rig_equal(rig_counter(ep, "peers_lost"), 0);
	rig_barrier(rig);
	rig_sep_close(&sep);
}

/* The cancellation waits behind the answer to a read, while its send ends and its id is used again. */
RIG_TEST(msg_cancel, that_comes_late_spares_the_next_send, .senders = 1)
{
	const struct sender *sender = group.sender;
	struct rig_remote back = rig_insert_ep(group.receiver, sender->ep);
	struct msg *first = SEND(.size = MSG_PINNED), *reads[64], *next;

	group_flush(0);
	for (size_t i = 0; i < RIG_COUNT(reads); i++) {
		reads[i] = msg_new_blank((struct msg){ .size = 12 * KIB });
		group_post(fi_read(group.receiver->fid, reads[i]->bytes, reads[i]->size, NULL,
				   back.addr, back.base, back.key, reads[i]));
	}
	fi_cq_read(sender->ep->cq, NULL, 0);
	rig_ok(fi_cancel(&sender->ep->fid->fid, first));
	RECEIVE(.size = MSG_PINNED);
	msg_await_entries(first, 1);
	next = SEND(.size = MSG_PINNED, .tag = 1);
	for (size_t i = 0; i < RIG_COUNT(reads); i++)
		msg_done(reads[i]);
	group_flush(0);
	msg_expect(RECEIVE(.size = MSG_PINNED, .tag = 1), next);
	msg_done(next);
}
