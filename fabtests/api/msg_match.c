/* Which receive gets which message: tags, sources, order, peeks and cancellation. */
#include "rig/group.h"

RIG_TEST(msg_match, uses_every_tag_bit, .senders = 1)
{
	struct msg *sent[64];

	for (int bit = 0; bit < 64; bit++)
		sent[bit] = SEND(.size = 8, .tag = ~(UINT64_C(1) << bit));
	group_flush(0);
	msg_failed(RECEIVE(.tag = UINT64_MAX, .flags = FI_PEEK), FI_ENOMSG);
	for (int bit = 63; bit > 0; bit--)
		msg_expect(RECEIVE(.size = 8, .tag = UINT64_MAX, .ignore = UINT64_C(1) << bit),
			   sent[bit]);
	msg_expect(RECEIVE(.size = 8, .ignore = UINT64_MAX), sent[0]);
}

RIG_TEST(msg_match, keeps_tagged_and_untagged_apart, .senders = 1)
{
	struct msg *tagged = RECEIVE(.size = 8, .ignore = ANY_TAG);
	struct msg *plain = SEND(.size = 8, .untagged = true);

	msg_expect(tagged, SEND(.size = 8));
	tagged = SEND(.size = 8);
	msg_expect(RECEIVE(.size = 8, .untagged = true), plain);
	plain = RECEIVE(.size = 8, .untagged = true);
	msg_expect(plain, SEND(.size = 8, .untagged = true));
	msg_expect(RECEIVE(.size = 8), tagged);
}

RIG_TEST(msg_match, takes_the_oldest_receive_of_any_kind, .senders = 1, .ep.caps = FI_DIRECTED_RECV)
{
	const struct msg kinds[] = {
		{ .size = 8, .tag = 5 },
		{ .size = 8, .tag = 5, .from = group.sender },
		{ .size = 8, .tag = 4, .ignore = 1 },
		{ .size = 8, .ignore = ANY_TAG, .from = group.sender },
	};
	struct msg *posted[2 * RIG_COUNT(kinds)];

	RECEIVE(.tag = 6, .ended = true);
	for (size_t first = 0; first < RIG_COUNT(kinds); first++) {
		for (size_t i = 0; i < RIG_COUNT(posted); i++)
			posted[i] = msg_receive(kinds[(first + i) % RIG_COUNT(kinds)]);
		for (size_t i = 0; i < RIG_COUNT(posted); i++)
			msg_expect(posted[i], SEND(.size = 8, .tag = 5));
	}
}

RIG_TEST(msg_match, keeps_send_order_across_eager_and_rendezvous, .senders = 1)
{
	struct msg *sent[3 * SIZE_CLASSES], *posted[RIG_COUNT(sent)];

	for (int round = 0; round < 4; round++) {
		struct msg receive = { .size = MSG_PINNED, .untagged = round & 1 };
		bool unexpected = round & 2;

		for (size_t i = 0; i < RIG_COUNT(sent) && !unexpected; i++)
			posted[i] = msg_receive(receive);
		for (size_t i = 0; i < RIG_COUNT(sent); i++)
			sent[i] = SEND(.size = group.sizes[(6 + 3 * i) % SIZE_CLASSES],
				       .untagged = receive.untagged, .registered = i % 2);
		group_flush(0);
		for (size_t i = 0; i < RIG_COUNT(sent); i++) {
			msg_expect(unexpected ? msg_receive(receive) : posted[i], sent[i]);
			msg_done(sent[i]);
		}
	}
}

RIG_TEST(msg_match, finds_each_of_a_crowd_of_receives_from_the_newest_down, .senders = 1,
	 .ep.caps = FI_DIRECTED_RECV)
{
	struct msg **posted = (struct msg **)rig_alloc(2 * group_many() * sizeof(struct msg *));
	struct msg **sent = posted + group_many();

	for (size_t i = 0; i < group_many(); i++)
		posted[i] = RECEIVE(.size = 8, .tag = i << 20, .from = i % 2 ? group.sender : NULL);
	for (size_t i = group_many(); i--;)
		sent[i] = SEND(.size = 8, .tag = i << 20);
	for (size_t i = 0; i < group_many(); i++)
		msg_expect(posted[i], sent[i]);
	rig_equal(receiver_count("unexpected"), 0);
	free((void *)posted);
}

RIG_TEST(msg_source, directs_a_receive_and_is_reported, .senders = 3,
	 .ep.caps = FI_DIRECTED_RECV | FI_SOURCE)
{
	for (int round = 0; round < 8; round++) {
		struct msg spec = { .size = round & 1 ? MSG_STREAMED : 8, .untagged = round & 2 };
		struct msg *sent[3], *posted[3];
		bool unexpected = round & 4;

		for (int i = 2; i >= 0 && !unexpected; i--) {
			spec.from = &group.sender[i];
			posted[i] = msg_receive(spec);
		}
		for (spec.sender = 0; spec.sender < 3; spec.sender++) {
			sent[spec.sender] = msg_send(spec);
			group_flush(spec.sender);
		}
		for (int i = 2; i >= 0; i--) {
			spec.from = &group.sender[i];
			msg_expect(unexpected ? msg_receive(spec) : posted[i], sent[i]);
		}
	}
	rig_equal(fi_recv(group.receiver->fid, NULL, 0, NULL, 100, NULL), -FI_EINVAL);
}

RIG_TEST(msg_source, follows_an_index_that_changes_hands, .senders = 2,
	 .ep.caps = FI_DIRECTED_RECV | FI_SOURCE)
{
	fi_addr_t addrs[] = { group.sender[0].addr, group.sender[1].addr };

	for (int round = 0; round < 2; round++) {
		struct msg *sent[] = { SEND(.size = 8, .sender = 0), SEND(.size = 8, .sender = 1) };

		for (int i = 1; i >= 0; i--)
			msg_expect(RECEIVE(.size = 8, .from = &group.sender[i]), sent[i]);
		rig_ok(fi_av_remove(group.receiver->av, addrs, 2, 0));
		rig_equal(fi_recv(group.receiver->fid, NULL, 0, NULL, addrs[0], NULL), -FI_EINVAL);
		for (int i = 0; i < 2; i++) {
			struct sender *sender = &group.sender[(1 + round + i) % 2];

			sender->addr = rig_insert(group.receiver, sender->ep->name);
			rig_equal(sender->addr, addrs[i]);
			if (sender->ep == group.receiver)
				sender->to.addr = sender->addr;
		}
	}
}

RIG_TEST(msg_source, is_ignored_without_directed_receive, .senders = 2)
{
	const struct sender nobody = { .addr = 12345 };
	struct msg *posted = RECEIVE(.size = 8, .from = &group.sender[1]);

	msg_expect(posted, SEND(.size = 8));
	posted = RECEIVE(.size = 8, .untagged = true, .from = &nobody);
	msg_expect(posted, SEND(.size = 8, .untagged = true));
}

RIG_TEST(msg_source, need_not_be_in_the_av, .senders = 2, .unknown_senders = true,
	 .ep.caps = FI_DIRECTED_RECV | FI_SOURCE)
{
	struct sender *stranger = &group.sender[1];
	struct msg *sent;

	for (size_t i = 0; i < SIZE_CLASSES; i++) {
		sent = SEND(.sender = 1, .size = group.sizes[i]);
		msg_expect(RECEIVE(.size = sent->size), sent);
		msg_done(sent);
	}

	/* What it sent as a stranger is its own once it is known. */
	sent = SEND(.sender = 1, .size = 8);
	group_flush(1);
	stranger->addr = rig_insert(group.receiver, stranger->ep->name);
	msg_expect(RECEIVE(.size = 8, .from = stranger), sent);

	rig_ok(fi_av_remove(group.receiver->av, &stranger->addr, 1, 0));
	stranger->addr = FI_ADDR_NOTAVAIL;
	sent = SEND(.sender = 1, .size = MSG_STREAMED);
	msg_expect(RECEIVE(.size = sent->size), sent);
}

static void check_source_errors(void)
{
	struct sender *stranger = &group.sender[1];
	struct msg *sent, *posted;

	for (size_t i = 0; i < SIZE_CLASSES; i++) {
		sent = SEND(.sender = 1, .size = group.sizes[i], .tag = i);
		posted = RECEIVE(.size = sent->size, .ignore = ANY_TAG);
		rig_equal(msg_failed(posted, FI_EADDRNOTAVAIL).cq.len, sent->size);
		rig_equal(posted->entry->cq.tag, i);
		rig_same(posted->bytes, sent->bytes, sent->size);
		rig_equal(group.err_data_size, stranger->ep->name_size);
		rig_same(group.err_data, stranger->ep->name, group.err_data_size);
		msg_done(sent);
	}
	stranger->addr = rig_insert(group.receiver, group.err_data);
	sent = SEND(.sender = 1, .size = 8);
	msg_expect(RECEIVE(.size = 8), sent);
}

RIG_TEST(msg_source, errors_give_a_strangers_name, .senders = 2, .unknown_senders = true,
	 .ep.caps = FI_SOURCE | FI_SOURCE_ERR)
{
	check_source_errors();
}

RIG_TEST(msg_source, errors_give_a_strangers_socket_address, .senders = 2, .unknown_senders = true,
	 .ep.caps = FI_SOURCE | FI_SOURCE_ERR, .ep.addr_format = FI_SOCKADDR_IN)
{
	check_source_errors();
}

static struct msg *send_ahead(size_t size)
{
	struct msg *sent = SEND(.size = size, .tag = 7, .data = size + 1,
				.flags = FI_REMOTE_CQ_DATA | FI_MATCH_COMPLETE);

	rig_note("%zu bytes", size);
	group_flush(0);
	return sent;
}

RIG_TEST(msg_peek, describes_a_message_and_leaves_it, .senders = 1, .ep.caps = FI_SOURCE)
{
	for (size_t i = 0; i < SIZE_CLASSES; i++) {
		struct msg *sent;

		/* Had this stayed queued, it would take the message. */
		msg_failed(RECEIVE(.tag = 7, .flags = FI_PEEK), FI_ENOMSG);
		sent = send_ahead(group.sizes[i]);
		msg_failed(RECEIVE(.tag = 8, .flags = FI_PEEK), FI_ENOMSG);
		msg_found(RECEIVE(.tag = 7, .flags = FI_PEEK), sent);
		msg_found(RECEIVE(.size = 64, .ignore = ANY_TAG, .flags = FI_PEEK), sent);
		group_flush(0);
		rig_equal(sent->entries, 0);
		msg_expect(RECEIVE(.size = sent->size, .tag = 7), sent);
		msg_done(sent);
	}
}

RIG_TEST(msg_peek, with_a_claim_hides_a_message_until_it_is_fetched, .senders = 1,
	 .ep.caps = FI_SOURCE)
{
	for (size_t i = 0; i < SIZE_CLASSES; i++) {
		size_t size = group.sizes[i];
		struct msg *sent[] = { send_ahead(size), send_ahead(size), send_ahead(size) };
		struct msg *whole = RECEIVE(.size = size, .tag = 7, .flags = FI_PEEK | FI_CLAIM);
		struct msg *cut = RECEIVE(.size = size / 2, .tag = 7, .flags = FI_PEEK | FI_CLAIM);

		msg_found(whole, sent[0]);
		msg_found(cut, sent[1]);
		msg_expect(RECEIVE(.size = size, .tag = 7), sent[2]);
		msg_failed(RECEIVE(.tag = 7, .flags = FI_PEEK | FI_CLAIM), FI_ENOMSG);
		msg_claim(cut, FI_CLAIM);
		msg_claim(whole, FI_CLAIM);
		msg_expect(whole, sent[0]);
		msg_expect(cut, sent[1]);
		for (size_t j = 0; j < RIG_COUNT(sent); j++)
			msg_done(sent[j]);
	}
	rig_equal(receiver_count("unexpected_bytes"), 0);
}

RIG_TEST(msg_peek, with_a_discard_drops_a_message_and_completes_its_send, .senders = 1)
{
	for (size_t i = 0; i < SIZE_CLASSES; i++) {
		size_t size = group.sizes[i];
		struct msg *sent[] = { send_ahead(size), send_ahead(size) };
		struct msg *claim;

		msg_found(RECEIVE(.size = 64, .tag = 7, .flags = FI_PEEK | FI_DISCARD), sent[0]);
		msg_done(sent[0]);
		claim = RECEIVE(.size = 64, .tag = 7, .flags = FI_PEEK | FI_CLAIM);
		msg_found(claim, sent[1]);
		msg_claim(claim, FI_CLAIM | FI_DISCARD);
		msg_found(claim, sent[1]);
		msg_done(sent[1]);
		msg_failed(RECEIVE(.tag = 7, .flags = FI_PEEK | FI_DISCARD), FI_ENOMSG);
	}
	rig_equal(receiver_count("unexpected_bytes"), 0);
	rig_equal(receiver_count("rendezvous_nic") + receiver_count("rendezvous_message") +
			  receiver_count("rendezvous_direct"),
		  0);
}

RIG_TEST(msg_cancel, ends_one_posted_receive, .senders = 1, .ep.caps = FI_DIRECTED_RECV)
{
	const struct msg kinds[] = {
		{ .size = 8 },
		{ .size = 8, .untagged = true },
		{ .size = 8, .ignore = ANY_TAG },
		{ .size = 8, .from = group.sender },
	};

	for (size_t i = 0; i < 3 * RIG_COUNT(kinds); i++) {
		struct msg kind = kinds[i / 3];
		struct msg *posted[] = { msg_receive(kind), msg_receive(kind), msg_receive(kind) };

		rig_ok(fi_cancel(&group.receiver->fid->fid, posted[i % 3]));
		rig_equal(msg_failed(posted[i % 3], FI_ECANCELED).cq.flags,
			  FI_RECV | (kind.untagged ? FI_MSG : FI_TAGGED));
		for (size_t j = 0; j < RIG_COUNT(posted); j++)
			if (j != i % 3)
				msg_expect(posted[j], msg_send(kind));
	}
}

RIG_TEST(msg_cancel, leaves_a_matched_receive_its_normal_entry, .senders = 1)
{
	for (size_t i = 0; i < SIZE_CLASSES; i++) {
		struct msg *sent = send_ahead(group.sizes[i]);
		struct msg *posted = RECEIVE(.size = sent->size, .tag = 7);

		rig_ok(fi_cancel(&group.receiver->fid->fid, posted));
		msg_expect(posted, sent);
		rig_ok(fi_cancel(&group.receiver->fid->fid, posted));
		msg_done(sent);
	}
}
