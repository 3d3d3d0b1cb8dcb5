/* What keeps costs from growing with a crowd must change no result. fabtests/bench/growth has the times. */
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

/* A rendezvous needs both sides to poll, and only the queue that they share is polled. */
static void exchange_when_parked(struct rig *rig)
{
	const size_t size = 300 * KIB;
	char *source = rig_alloc(size), *sink = rig_alloc(size);
	struct fid_ep *eps[ENDPOINTS];
	fi_addr_t addresses[ENDPOINTS];
	struct rig_ep *ep = group.receiver;

	for (int i = 0; i < ENDPOINTS; i++) {
		char name[FI_NAME_MAX];

		eps[i] = endpoint_open(ep, ep->cq);
		rig_ok(fi_enable(eps[i]));
		rig_ok(fi_getname(&eps[i]->fid, name, &(size_t){ sizeof(name) }));
		addresses[i] = rig_insert(ep, name);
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
