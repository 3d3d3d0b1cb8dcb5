/* Buffers that receive many messages. */
#include "rig/group.h"

#define MIN_FREE ((size_t)100)
#define PARTS_MAX 8

static struct msg *post_buffer(size_t size, uint64_t flags)
{
	rig_ok(fi_setopt(&group.receiver->fid->fid, FI_OPT_ENDPOINT, FI_OPT_MIN_MULTI_RECV,
			 &(size_t){ MIN_FREE }, sizeof(size_t)));
	return RECEIVE(.size = size, .untagged = true, .flags = FI_MULTI_RECV | flags);
}

static struct msg *send_part(size_t size)
{
	return SEND(.size = size, .untagged = true, .data = size, .flags = FI_REMOTE_CQ_DATA);
}

/* Nothing may follow the release, which ends the buffer's entries. */
static const struct fi_cq_err_entry *await_release(struct msg *buffer)
{
	for (size_t i = 0;; i++) {
		RIG_HERE(msg_await_entries(buffer, i + 1));
		if (buffer->entry[i].cq.flags & FI_MULTI_RECV) {
			buffer->ended = true;
			rig_equal(buffer->entries, i + 1);
			return &buffer->entry[i].cq;
		}
	}
}

/* Parts lie in the order of their sending, but may complete in another. */
static void check_parts(const struct msg *buffer, struct msg *const *sent, size_t count)
{
	const char *place = buffer->bytes;

	for (size_t i = 0; i < count; place += sent[i++]->size) {
		size_t matches = 0;

		for (size_t j = 0; j < buffer->entries; j++) {
			const struct fi_cq_err_entry *entry = &buffer->entry[j].cq;

			if (entry->buf != place || entry->len != sent[i]->size)
				continue;
			matches++;
			rig_equal(entry->err, 0);
			rig_equal(entry->flags & ~FI_MULTI_RECV, msg_receive_flags(sent[i]));
			rig_equal(entry->data, sent[i]->data);
		}
		rig_equal(matches, 1);
		rig_same(place, sent[i]->bytes, sent[i]->size);
	}
}

static void fill_buffer(const size_t *sizes, size_t count, bool unexpected)
{
	struct msg *sent[PARTS_MAX], *buffer = NULL, *beyond;
	size_t size = MIN_FREE - 1;
	bool release_alone;

	for (size_t i = 0; i < count; i++)
		size += sizes[i];
	if (!unexpected)
		buffer = post_buffer(size, 0);
	for (size_t i = 0; i < count; i++)
		sent[i] = send_part(sizes[i]);
	beyond = send_part(1);
	if (unexpected) {
		group_flush(0);
		buffer = post_buffer(size, 0);
	}
	release_alone = await_release(buffer)->flags == FI_MULTI_RECV;
	rig_equal(buffer->entries, count + release_alone);
	check_parts(buffer, sent, count);
	msg_expect(RECEIVE(.size = 1, .untagged = true), beyond);
}

RIG_TEST(msg_multi, packs_messages_and_is_released_after_them_all, .senders = 1)
{
	/* In the second, the part that fills the buffer is in it before the earlier ones are. */
	const size_t small[] = { 10, 0, 300, 7, 1 };
	const size_t mixed[] = { MSG_PINNED, 5, MSG_STREAMED, group.eager_max, MSG_PINNED, 1 };

	for (int unexpected = 0; unexpected < 2; unexpected++) {
		fill_buffer(small, RIG_COUNT(small), unexpected);
		fill_buffer(mixed, RIG_COUNT(mixed), unexpected);
		fill_buffer(mixed, RIG_COUNT(mixed) - 1, unexpected);
	}
}

RIG_TEST(msg_multi, hands_over_to_the_next_buffer, .senders = 1)
{
	struct msg *buffers[] = { post_buffer(3 * MIN_FREE, 0), post_buffer(3 * MIN_FREE, 0) };
	struct msg *sent[6];

	/* Room for exactly the minimum keeps a buffer posted. */
	for (size_t i = 0; i < RIG_COUNT(sent); i++)
		sent[i] = send_part(MIN_FREE);
	for (size_t i = 0; i < RIG_COUNT(buffers); i++) {
		rig_equal(await_release(buffers[i])->err, 0);
		check_parts(buffers[i], sent + 3 * i, 3);
	}
}

RIG_TEST(msg_multi, truncates_what_does_not_fit_and_is_released, .senders = 1)
{
	const size_t sizes[] = { 1000, MSG_STREAMED, MSG_PINNED };

	for (size_t i = 0; i < RIG_COUNT(sizes); i++) {
		struct msg *buffer = post_buffer(sizes[i], 0);
		struct msg *first = send_part(10), *cut = send_part(sizes[i]);
		const struct fi_cq_err_entry *entry;

		rig_equal(await_release(buffer)->err, 0);
		rig_equal(buffer->entries, 3);
		check_parts(buffer, &first, 1);
		entry = &buffer->entry[1].cq;
		rig_equal(entry->err, FI_ETRUNC);
		rig_equal(entry->len, sizes[i] - 10);
		rig_equal(entry->olen, 10);
		rig_true(entry->buf == buffer->bytes + 10);
		rig_same(entry->buf, cut->bytes, entry->len);
		rig_equal((uint8_t)buffer->bytes[sizes[i]], MSG_BLANK);
	}
}

RIG_TEST(msg_multi, reports_its_release_under_selective_completion, .senders = 1,
	 .ep.selective = true)
{
	for (int wanted = 0; wanted < 2; wanted++) {
		struct msg *buffer = post_buffer(MSG_PINNED + MIN_FREE, wanted ? FI_COMPLETION : 0);
		struct msg *sent[] = { send_part(MSG_PINNED), send_part(8) };

		rig_equal(await_release(buffer)->err, 0);
		if (wanted)
			check_parts(buffer, sent, RIG_COUNT(sent));
		else
			rig_equal(buffer->entries, 1);
		rig_same(buffer->bytes, sent[0]->bytes, MSG_PINNED);
		rig_same(buffer->bytes + MSG_PINNED, sent[1]->bytes, 8);
	}
}

RIG_TEST(msg_multi, is_cancelled_after_the_parts_that_it_has_matched, .senders = 1)
{
	const size_t sizes[] = { 8, MSG_STREAMED, MSG_PINNED };
	struct fid_cntr *receives = group_counter(group.receiver, FI_RECV);

	for (size_t count = 0; count <= RIG_COUNT(sizes); count++) {
		struct msg *sent[RIG_COUNT(sizes)], *buffer, *later;

		for (size_t i = 0; i < count; i++)
			sent[i] = send_part(sizes[i]);
		group_flush(0);
		buffer = post_buffer(2 * MSG_PINNED, 0);
		rig_ok(fi_cancel(&group.receiver->fid->fid, buffer));
		later = send_part(8);
		rig_equal(await_release(buffer)->err, FI_ECANCELED);
		rig_equal(buffer->entries, count + 1);
		rig_equal(buffer->entry[count].cq.flags, FI_RECV | FI_MSG | FI_MULTI_RECV);
		cntr_await_errors(receives, count + 1);
		check_parts(buffer, sent, count);
		msg_expect(RECEIVE(.size = 8, .untagged = true), later);
	}
}

RIG_TEST(msg_multi, may_be_the_endpoints_default, .senders = 1)
{
	uint64_t flags = FI_RECV | FI_MULTI_RECV;
	struct msg *buffer, *sent[2], *tagged;

	rig_ok(fi_control(&group.receiver->fid->fid, FI_SETOPSFLAG, &flags));
	buffer = RECEIVE(.call = CALL_PLAIN, .size = 2000, .untagged = true);
	for (size_t i = 0; i < RIG_COUNT(sent); i++)
		sent[i] = send_part(1000);
	rig_equal(await_release(buffer)->err, 0);
	check_parts(buffer, sent, RIG_COUNT(sent));

	tagged = RECEIVE(.call = CALL_PLAIN, .size = 2000);
	msg_expect(tagged, SEND(.size = 8));
}
