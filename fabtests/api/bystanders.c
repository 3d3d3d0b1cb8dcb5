/* What keeps costs from growing with a crowd must change no result. fabtests/bench/growth has the times. */
#include <pthread.h>
#include <unistd.h>
#include "rig/group.h"
#include "rig/objects.h"

enum {
	MESSAGES = 600,
	ENDPOINTS = 7,
};

/* More masks than are indexed at a time. */
static struct msg random_receive(uint64_t *seed, const struct msg *sent)
{
	uint64_t ignore = rig_random(seed) % 24;

	return (struct msg){ .size = 8,
			     .tag = sent->tag ^ (rig_random(seed) & ignore),
			     .ignore = ignore,
			     .from = rig_random(seed) % 2 ? &group.sender[sent->sender] : NULL };
}

static bool fits(const struct msg *receive, const struct msg *sent)
{
	return !((receive->tag ^ sent->tag) & ~receive->ignore) &&
	       (!receive->from || receive->from == &group.sender[sent->sender]);
}

/* Takes the oldest of the list that fits the other out of it. */
static struct msg *take_oldest(struct msg **list, const struct msg *other, bool other_is_sent)
{
	for (size_t i = 0; i < MESSAGES; i++) {
		struct msg *msg = list[i];

		if (msg && (other_is_sent ? fits(msg, other) : fits(other, msg))) {
			list[i] = NULL;
			return msg;
		}
	}
	return NULL;
}

static struct msg random_send(uint64_t *seed, size_t number)
{
	return (struct msg){ .size = 8, .sender = number / 50 % 2, .tag = rig_random(seed) % 64 };
}

RIG_TEST(bystanders, a_receive_with_any_mask_takes_the_oldest_message, .senders = 2,
	 .ep.caps = FI_DIRECTED_RECV)
{
	struct msg *sent[MESSAGES];
	uint64_t seed = 1;

	for (size_t i = 0; i < MESSAGES; i++) {
		sent[i] = msg_send(random_send(&seed, i));
		if (i % 50 == 49)
			group_flush(sent[i]->sender);
	}
	for (size_t i = MESSAGES; i--;) {
		while (sent[i]) {
			struct msg *posted = msg_receive(random_receive(&seed, sent[i]));

			msg_expect(posted, take_oldest(sent, posted, false));
		}
	}
}

RIG_TEST(bystanders, a_message_takes_the_oldest_receive_with_any_mask_that_is_not_cancelled,
	 .senders = 2, .ep.caps = FI_DIRECTED_RECV)
{
	struct msg *posted[MESSAGES], wanted[MESSAGES];
	uint64_t seed = 2;

	for (size_t i = 0; i < MESSAGES; i++) {
		wanted[i] = random_send(&seed, i);
		posted[i] = msg_receive(random_receive(&seed, &wanted[i]));
	}
	for (size_t i = MESSAGES; i--;) {
		if (posted[i] && i % 5 == 0) {
			rig_ok(fi_cancel(&group.receiver->fid->fid, posted[i]));
			msg_failed(posted[i], FI_ECANCELED);
			posted[i] = NULL;
		}
		while (posted[i]) {
			struct msg *sent = msg_send(wanted[i]);

			msg_expect(take_oldest(posted, sent, true), sent);
		}
	}
}

static void receive_held_one_by_one(size_t size)
{
	uint64_t held = sender_count("sends_held"), pushed = sender_count("sends_pushed");
	uint64_t fetched =
		receiver_count("rendezvous_message") + receiver_count("rendezvous_direct");
	struct msg *sent[MESSAGES];

	for (size_t i = 0; i < MESSAGES; i++)
		sent[i] = SEND(.size = size, .flags = size == 8 ? FI_TRANSMIT_COMPLETE : 0);
	group_flush(0);
	held = sender_count("sends_held") - held;
	rig_true(held > MESSAGES / 2);
	for (size_t i = 0; i < MESSAGES; i++) {
		msg_expect(RECEIVE(.size = size), sent[i]);
		msg_done(sent[i]);
	}
	rig_true(sender_count("sends_pushed") - pushed > held / 2);
	rig_true(receiver_count("rendezvous_message") + receiver_count("rendezvous_direct") -
			 fetched <
		 held / 2);
	rig_equal(receiver_count("unexpected_bytes"), 0);
}

/* The first are held as operations, and the second as their payloads alone. */
RIG_TEST(bystanders, held_messages_come_many_at_a_time_once_there_is_room, .senders = 1,
	 .env = "FI_WEFT_UNEXPECTED_LIMIT=16K")
{
	receive_held_one_by_one(8);
	receive_held_one_by_one(100);
}

static void await_parks(struct rig_ep *ep, uint64_t count)
{
	rig_wait_for("endpoints to be parked", rig_counter(ep, "parks") < count)
		rig_equal(fi_cq_read(ep->cq, NULL, 0), -FI_EAGAIN);
}

/* Enables it, and gives its address at the other. */
static fi_addr_t introduce(struct fid_ep *fid, struct rig_ep *other)
{
	char name[FI_NAME_MAX];

	rig_ok(fi_enable(fid));
	rig_ok(fi_getname(&fid->fid, name, &(size_t){ sizeof(name) }));
	return rig_insert(other, name);
}

/* A rendezvous needs both sides to poll, and only the queue that they share is polled. */
static void exchange_when_parked(struct rig *rig)
{
	const size_t size = 300 * KIB;
	char *source = rig_alloc(size), *sink = rig_alloc(size);
	struct fid_ep *eps[ENDPOINTS];
	fi_addr_t addresses[ENDPOINTS];
	struct rig_ep *ep = group.receiver;

	for (int i = 0; i < ENDPOINTS; i++) {
		eps[i] = endpoint_open(ep, ep->cq);
		addresses[i] = introduce(eps[i], ep);
	}
	await_parks(ep, ENDPOINTS);
	for (int i = 0; i < 6; i++) {
		uint64_t parks = rig_counter(ep, "parks");

		rig_fill(source, size, (uint64_t)i);
		rig_ok(fi_recv(eps[(i + 1) % 3], sink, size, NULL, FI_ADDR_UNSPEC, sink));
		rig_ok(fi_send(eps[i % 3], source, size, NULL, addresses[(i + 1) % 3], source));
		rig_drain(ep, 2);
		rig_same(sink, source, size);
		/* The service thread may have served them where they were. */
		if (ep->info->domain_attr->data_progress == FI_PROGRESS_MANUAL)
			await_parks(ep, parks + 2);
	}
	for (int i = 0; i < ENDPOINTS; i++)
		rig_close(eps[i]);
	free(source);
	free(sink);
}

RIG_TEST_CASE(bystanders, idle_endpoints_of_a_queue_are_parked_and_come_back, exchange_when_parked,
	      .senders = 2)
RIG_TEST_CASE(bystanders, so_they_are_beside_the_service_thread, exchange_when_parked, .senders = 2,
	      .ep.progress = FI_PROGRESS_AUTO)

/* Endpoints of the receiver's domain. The group's last sender has had a message taken by the first. */
static struct {
	struct fid_ep *eps[ENDPOINTS];
	fi_addr_t first;
	struct rig_ep *sender;
} crowd;

static void crowd_open(void)
{
	struct rig_ep *ep = group.receiver;
	struct msg *receive = msg_new_blank((struct msg){ .size = 8 });

	crowd.sender = group.sender[1].ep;
	for (int i = ENDPOINTS; i--;) {
		crowd.eps[i] = endpoint_open(ep, ep->cq);
		crowd.first = introduce(crowd.eps[i], crowd.sender);
	}
	rig_ok(fi_recv(*crowd.eps, receive->bytes, 8, NULL, FI_ADDR_UNSPEC, receive));
	group_post(fi_inject(crowd.sender->fid, "a first", 8, crowd.first));
	msg_done(receive);
}

static void crowd_close(void)
{
	for (int i = 0; i < ENDPOINTS; i++)
		rig_close(crowd.eps[i]);
}

/* Nothing tells which are parked, so this polls until none has been for a while. */
static void park_crowd(void)
{
	uint64_t parks;

	await_parks(group.receiver, ENDPOINTS);
	do {
		parks = receiver_count("parks");
		for (int i = 0; i < 3; i++) {
			group_poll();
			usleep(2000);
		}
	} while (receiver_count("parks") != parks);
}

/* A cancellation is urgent. On the other links, only a poll reads even such a message. */
RIG_TEST(bystanders, a_parked_endpoint_still_hears_what_is_urgent, .senders = 2)
{
	bool needs_poll = rig->link != RIG_SHM && rig->link != RIG_RC;
	struct msg *send = msg_new_source((struct msg){ .size = MSG_PINNED });

	crowd_open();
	park_crowd();
	rig_ok(fi_send(crowd.sender->fid, send->bytes, send->size, NULL, crowd.first, send));
	rig_ok(fi_cancel(&crowd.sender->fid->fid, send));
	rig_wait_for("the send to be seen", !receiver_count("unexpected")) {
		fi_cq_read(crowd.sender->cq, NULL, 0);
		if (needs_poll)
			fi_cq_read(group.receiver->cq, NULL, 0);
	}
	msg_failed(send, FI_ECANCELED);
	crowd_close();
}

static void *inject_soon(void *unused)
{
	usleep(20000);
	rig_ok(fi_inject(crowd.sender->fid, "a later", 8, crowd.first));
	return NULL;
}

RIG_TEST(bystanders, a_sleeper_wakes_for_a_parked_endpoint, .senders = 2, .ep.cq_wait = FI_WAIT_FD)
{
	struct fi_cq_tagged_entry entry;
	pthread_t thread;
	char word[8];

	crowd_open();
	for (int round = 0; round < 3; round++) {
		park_crowd();
		rig_ok(fi_recv(*crowd.eps, word, sizeof(word), NULL, FI_ADDR_UNSPEC, word));
		rig_ok(pthread_create(&thread, NULL, inject_soon, NULL));
		rig_equal(RIG_HERE(fi_cq_sread(group.receiver->cq, &entry, 1, NULL, -1)), 1);
		rig_true(entry.op_context == word);
		pthread_join(thread, NULL);
	}
	crowd_close();
}

static void await_news(struct fid_poll *set, const void *context)
{
	void *contexts[ENDPOINTS];
	int found;

	rig_while(!(found = fi_poll(set, contexts, ENDPOINTS)))
		group_poll();
	rig_equal(found, 1);
	rig_true(*contexts == context);
}

/* The first set has each queue before that has an endpoint, and the second afterwards. */
RIG_TEST(bystanders, poll_sets_drive_and_name_the_one_member_of_many, .senders = 2)
{
	struct rig_ep *ep = group.receiver, *sender = group.sender[1].ep;
	struct fid_cq *cqs[ENDPOINTS];
	fi_addr_t addresses[ENDPOINTS];
	struct fid_poll *sets[2];
	void *context;
	char word[8];

	for (int i = 0; i < 2; i++)
		rig_ok(fi_poll_open(ep->domain, NULL, &sets[i]));
	for (int i = 0; i < ENDPOINTS; i++) {
		rig_ok(fi_cq_open(ep->domain, &(struct fi_cq_attr){ 0 }, &cqs[i], &cqs[i]));
		rig_ok(fi_poll_add(sets[0], &cqs[i]->fid, 0));
		crowd.eps[i] = endpoint_open(ep, cqs[i]);
		addresses[i] = introduce(crowd.eps[i], sender);
		rig_ok(fi_poll_add(sets[1], &cqs[i]->fid, 0));
	}
	rig_wait_for("endpoints to be parked", receiver_count("parks") < ENDPOINTS)
		rig_equal(fi_poll(sets[0], &context, 1), 0);
	for (int i = 0; i < 4; i++) {
		rig_ok(fi_recv(crowd.eps[i % 2], word, sizeof(word), NULL, FI_ADDR_UNSPEC, word));
		group_post(fi_inject(sender->fid, "a word.", 8, addresses[i % 2]));
		await_news(sets[i / 2], &cqs[i % 2]);
		await_news(sets[!(i / 2)], &cqs[i % 2]);
		cq_done(cqs[i % 2], word);
	}
	for (int i = 0; i < ENDPOINTS; i++) {
		rig_ok(fi_poll_del(sets[0], &cqs[i]->fid, 0));
		rig_close(crowd.eps[i]);
		rig_equal(fi_poll(sets[0], &context, 1) + fi_poll(sets[1], &context, 1), 0);
		rig_ok(fi_poll_del(sets[1], &cqs[i]->fid, 0));
		close_fid(cqs[i]);
	}
	close_fid(sets[0]);
	close_fid(sets[1]);
}

/* Both have their messages from one source, and by turns. */
RIG_TEST(bystanders, closing_an_endpoint_drops_only_its_own_messages_from_a_shared_context,
	 .senders = 2)
{
	struct rig_ep *ep = group.receiver, *sender = group.sender[1].ep;
	struct fid_ep *shared, *eps[2];
	fi_addr_t addresses[2];
	uint64_t word;

	ep->info->ep_attr->rx_ctx_cnt = FI_SHARED_CONTEXT;
	rig_ok(fi_srx_context(ep->domain, ep->info->rx_attr, &shared, NULL));
	for (int i = 0; i < 2; i++) {
		eps[i] = endpoint_open(ep, ep->cq);
		rig_ok(fi_ep_bind(eps[i], &shared->fid, 0));
		addresses[i] = introduce(eps[i], sender);
	}
	for (word = 0; word < MESSAGES; word++) {
		group_post(fi_inject(sender->fid, &word, sizeof(word), addresses[word / 50 % 2]));
		rig_while(word % 50 == 49 && receiver_count("unexpected") <= word)
			group_poll();
	}
	close_fid(eps[1]);
	rig_equal(receiver_count("unexpected_bytes"), MESSAGES / 2 * sizeof(word));
	for (uint64_t i = 0; i < MESSAGES / 2; i++) {
		rig_ok(fi_recv(shared, &word, sizeof(word), NULL, FI_ADDR_UNSPEC, &word));
		rig_done(ep, &word);
		rig_equal(word, i / 50 * 100 + i % 50);
	}
	close_fid(eps[0]);
	close_fid(shared);
}

RIG_TEST(bystanders, losing_a_peer_fails_only_the_receives_from_it, .senders = 2,
	 .ep.caps = FI_DIRECTED_RECV)
{
	struct rig_ep *ep = group.sender[1].ep;
	struct fid_ep *fid = endpoint_open(ep, ep->cq);
	struct sender leaver = { .addr = introduce(fid, group.receiver) };
	struct msg *first = RECEIVE(.size = 8, .from = &leaver), *posted[40];

	group_post(fi_tinject(fid, "a first", 8, group.sender[1].to.addr, 0));
	msg_done(first);
	for (size_t i = 0; i < RIG_COUNT(posted); i++)
		posted[i] = RECEIVE(.size = 8, .from = i % 2 ? &leaver : group.sender,
				    .untagged = i % 4 > 1);
	close_fid(fid);
	for (size_t i = 0; i < RIG_COUNT(posted); i += 2) {
		msg_await_entries(posted[i + 1], 1);
		rig_true(posted[i + 1]->entry->cq.err);
		msg_expect(posted[i], SEND(.size = 8, .untagged = i % 4 > 1));
	}
}
