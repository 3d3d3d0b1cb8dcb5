/*
 * Random mixes of operations, against two plain lists and a copy of the window.
 *
 * With one sender, who gets which message does not depend on when it arrives. So traffic is left in
 * flight, and is settled only before a peek, a cancellation or a change of sender.
 */
#include <inttypes.h>
#include "rig/group.h"

#define ACCESS_ORDER (FI_ORDER_RAR | FI_ORDER_RAW | FI_ORDER_WAR | FI_ORDER_WAW)
#define MODEL_EP .senders = 2, .ep.caps = FI_DIRECTED_RECV | FI_SOURCE, .ep.order = ACCESS_ORDER
#define STEPS 250
#define AREA 20000

struct list {
	struct msg *msg[2 * STEPS];
	size_t count;
};

struct model {
	uint64_t seed;
	int sender;
	struct list posted, unexpected;
	/* What must have happened by the end of the run. The pairs have the same index. */
	struct list receives, their_messages;
	struct list fetches, their_results;
	struct list successes;
	char window[AREA];
};

static struct model model;

static size_t pick(size_t choices)
{
	return rig_random(&model.seed) % choices;
}

static void append(struct list *list, struct msg *msg)
{
	list->msg[list->count++] = msg;
}

static struct msg *take(struct list *list, size_t index)
{
	struct msg *msg = list->msg[index];

	for (list->count--; index < list->count; index++)
		list->msg[index] = list->msg[index + 1];
	return msg;
}

static bool fits(const struct msg *receive, const struct msg *sent)
{
	return receive->untagged == sent->untagged &&
	       (!receive->from || receive->from == &group.sender[sent->sender]) &&
	       (sent->untagged || !((receive->tag ^ sent->tag) & ~receive->ignore));
}

static size_t oldest_message_for(const struct msg *receive)
{
	size_t i = 0;

	while (i < model.unexpected.count && !fits(receive, model.unexpected.msg[i]))
		i++;
	return i;
}

static void match(struct msg *receive, struct msg *sent)
{
	append(&model.receives, receive);
	append(&model.their_messages, sent);
}

static size_t pick_size(void)
{
	return pick(5) ? pick(250) : group.sizes[pick(SIZE_CLASSES)];
}

static void step_send(void)
{
	static const uint64_t flags[] = { 0, FI_REMOTE_CQ_DATA, FI_TRANSMIT_COMPLETE,
					  FI_DELIVERY_COMPLETE, FI_MATCH_COMPLETE };
	struct msg spec = { .sender = model.sender, .size = pick_size() };
	struct msg *sent;

	spec.call = pick(spec.size < 250 ? MSG_CALLS : CALL_INJECT);
	spec.untagged = !pick(4);
	spec.registered = !pick(8);
	spec.tag = pick(4);
	spec.data = rig_random(&model.seed);
	if (spec.call == CALL_MSG || spec.call == CALL_MSG_VECTOR)
		spec.flags = flags[pick(RIG_COUNT(flags))];
	sent = msg_send(spec);
	if (spec.call < CALL_INJECT)
		append(&model.successes, sent);

	for (size_t i = 0; i < model.posted.count; i++) {
		if (fits(model.posted.msg[i], sent)) {
			match(take(&model.posted, i), sent);
			return;
		}
	}
	append(&model.unexpected, sent);
}

static struct msg pick_receive(void)
{
	struct msg spec = { .size = pick(2) ? MSG_STREAMED : pick_size() };

	spec.tag = pick(4);
	spec.ignore = pick(2) ? 0 : pick(4);
	spec.from = pick(3) ? NULL : &group.sender[pick(2)];
	return spec;
}

static void post(struct msg spec)
{
	struct msg *receive = msg_receive(spec);
	size_t index = oldest_message_for(receive);

	if (index < model.unexpected.count)
		match(receive, take(&model.unexpected, index));
	else
		append(&model.posted, receive);
}

static void step_receive(void)
{
	struct msg spec = pick_receive();

	spec.call = pick(CALL_DATA);
	spec.untagged = !pick(4);
	spec.registered = !pick(8);
	post(spec);
}

static void step_peek(void)
{
	static const uint64_t flags[] = { FI_PEEK, FI_PEEK | FI_CLAIM, FI_PEEK | FI_DISCARD };
	struct msg spec = pick_receive();
	size_t index = oldest_message_for(&spec);
	struct msg *peek;

	spec.flags = flags[pick(RIG_COUNT(flags))];
	group_flush(model.sender);
	peek = msg_receive(spec);
	if (index == model.unexpected.count) {
		msg_failed(peek, FI_ENOMSG);
		return;
	}
	msg_found(peek, model.unexpected.msg[index]);
	if (spec.flags & FI_DISCARD)
		take(&model.unexpected, index);
	if (spec.flags & FI_CLAIM) {
		msg_claim(peek, FI_CLAIM);
		match(peek, take(&model.unexpected, index));
	}
}

static void cancel_posted(size_t index)
{
	struct msg *receive = take(&model.posted, index);

	rig_ok(fi_cancel(&group.receiver->fid->fid, receive));
	msg_failed(receive, FI_ECANCELED);
}

static void step_cancel(void)
{
	group_flush(model.sender);
	if (model.receives.count)
		rig_ok(fi_cancel(&group.receiver->fid->fid,
				 model.receives.msg[model.receives.count - 1]));
	if (model.posted.count)
		cancel_posted(pick(model.posted.count));
}

static void step_change_sender(void)
{
	group_flush(model.sender);
	model.sender = !model.sender;
}

static void predict_fetch(struct msg *fetch, size_t offset)
{
	struct msg *result = msg_new_blank((struct msg){ .size = fetch->size });

	memcpy(result->bytes, model.window + offset, fetch->size);
	append(&model.fetches, fetch);
	append(&model.their_results, result);
}

static void step_rma(void)
{
	size_t offset = pick(64);
	size_t size = 1 + pick(pick(4) ? 64 : AREA - offset);
	struct msg *write;

	if (pick(2)) {
		predict_fetch(group_read(offset, size), offset);
		return;
	}
	write = group_write(offset, size, FI_DELIVERY_COMPLETE);
	memcpy(model.window + offset, write->bytes, size);
	append(&model.successes, write);
}

static void step_atomic(void)
{
	size_t offset = sizeof(uint64_t) * pick(8);
	uint64_t addend = rig_random(&model.seed), word;

	predict_fetch(group_fetch_add(offset, addend), offset);
	memcpy(&word, model.window + offset, sizeof(word));
	word += addend;
	memcpy(model.window + offset, &word, sizeof(word));
}

static void finish_run(void)
{
	group_flush(model.sender);
	while (model.posted.count)
		cancel_posted(0);
	while (model.unexpected.count)
		post((struct msg){ .size = model.unexpected.msg[0]->size,
				   .untagged = model.unexpected.msg[0]->untagged,
				   .ignore = ANY_TAG });

	for (size_t i = 0; i < model.receives.count; i++)
		msg_expect(model.receives.msg[i], model.their_messages.msg[i]);
	for (size_t i = 0; i < model.successes.count; i++)
		msg_done(model.successes.msg[i]);
	for (size_t i = 0; i < model.fetches.count; i++) {
		struct msg *fetch = model.fetches.msg[i];

		msg_done(fetch);
		rig_same(fetch->bytes, model.their_results.msg[i]->bytes, fetch->size);
	}
	rig_same(group.receiver->window.memory, model.window, AREA);
	rig_equal(receiver_count("unexpected_bytes"), 0);
}

static void run_seeds(uint64_t first)
{
	static void (*const steps[])(void) = {
		step_send,    step_send,    step_send,	  step_send,	      step_send,
		step_send,    step_receive, step_receive, step_receive,	      step_receive,
		step_receive, step_receive, step_rma,	  step_rma,	      step_atomic,
		step_atomic,  step_peek,    step_cancel,  step_change_sender, group_poll,
	};

	for (uint64_t seed = first; seed < first + (rig_on_verbs(group.link) ? 3 : 12); seed++) {
		model = (struct model){ .seed = seed };
		memcpy(model.window, group.receiver->window.memory, AREA);
		for (int i = 0; i < STEPS; i++) {
			rig_note("seed %" PRIu64 ", step %d", seed, i);
			steps[pick(RIG_COUNT(steps))]();
		}
		finish_run();
	}
	rig_true(sender_count("send_eager") && sender_count("send_rendezvous"));
}

RIG_TEST(msg_model, agrees_with_random_operations, MODEL_EP)
{
	run_seeds(100);
}

RIG_TEST(msg_model, agrees_under_a_small_limit, MODEL_EP, .env = "FI_WEFT_UNEXPECTED_LIMIT=1K")
{
	run_seeds(200);
	rig_true(sender_count("sends_held") > 0);
}

RIG_TEST(msg_model, agrees_under_automatic_progress, MODEL_EP,
	 .env = "FI_WEFT_UNEXPECTED_LIMIT=100K", .ep.progress = FI_PROGRESS_AUTO)
{
	run_seeds(300);
}
