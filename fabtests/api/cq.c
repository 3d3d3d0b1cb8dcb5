/* Completion queues. */
#include "rig/rig.h"

#define CANARY 0x5a

static size_t read_some(struct rig_ep *ep, void *entries, size_t most)
{
	ssize_t count;

	rig_await((count = fi_cq_read(ep->cq, entries, most)) != -FI_EAGAIN);
	rig_check(count > 0 && (size_t)count <= most, "fi_cq_read gave %zd", count);
	return count;
}

static void check_format(struct rig *rig, enum fi_cq_format format, size_t size)
{
	struct rig_ep_options options = rig->options.ep;
	struct word_op words[3];
	char *entries = rig_alloc((RIG_COUNT(words) + 1) * size);
	struct rig_remote itself;
	struct rig_ep ep;

	rig_note("format %d", format);
	options.cq_format = format;
	rig_ep_open(&ep, &options);
	itself = rig_insert_ep(&ep, &ep);
	memset(entries, CANARY, (RIG_COUNT(words) + 1) * size);
	for (size_t i = 0; i < RIG_COUNT(words); i++)
		op_post(&ep, op_word(&words[i], OP_WRITE, &itself, 0, i));
	for (size_t done = 0; done < RIG_COUNT(words);)
		done += read_some(&ep, entries + done * size, 2);

	for (size_t i = 0; i < RIG_COUNT(words); i++) {
		struct fi_cq_tagged_entry entry = { .flags = FI_RMA | FI_WRITE };

		memcpy(&entry, entries + i * size, size);
		rig_true(entry.op_context == &words[i].op);
		rig_equal(entry.flags, FI_RMA | FI_WRITE);
	}
	rig_equal(entries[RIG_COUNT(words) * size], CANARY);
	rig_equal(fi_cq_read(ep.cq, entries, 1), -FI_EAGAIN);
	rig_ep_close(&ep);
	free(entries);
}

RIG_TEST(cq, fills_arrays_of_every_format, .ranks = 1, .bare = true)
{
	check_format(rig, FI_CQ_FORMAT_CONTEXT, sizeof(struct fi_cq_entry));
	check_format(rig, FI_CQ_FORMAT_MSG, sizeof(struct fi_cq_msg_entry));
	check_format(rig, FI_CQ_FORMAT_DATA, sizeof(struct fi_cq_data_entry));
	check_format(rig, FI_CQ_FORMAT_TAGGED, sizeof(struct fi_cq_tagged_entry));
}

static void await_error(struct rig *rig, struct word_op *word)
{
	struct fi_cq_data_entry entry;
	ssize_t status;

	op_post(&rig->ep, op_word(word, OP_READ, rig->remote, rig->remote->size, 0));
	rig_await((status = fi_cq_read(rig->ep.cq, &entry, 1)) != -FI_EAGAIN);
	rig_equal(status, -FI_EAVAIL);
	rig_equal(fi_cq_read(rig->ep.cq, &entry, 1), -FI_EAVAIL);
}

RIG_TEST(cq, holds_an_error_until_it_is_read_and_explains_it)
{
	struct fid_cq *cq = rig->ep.cq;
	struct fi_cq_err_entry error = { 0 };
	struct word_op word;
	char text[256];

	rig_equal(fi_cq_readerr(cq, &error, 0), -FI_EAGAIN);
	await_error(rig, &word);
	rig_equal(fi_cq_readerr(cq, &error, 0), 1);
	rig_true(error.op_context == &word.op);
	rig_equal(error.err, FI_EACCES);
	rig_true(*fi_cq_strerror(cq, error.prov_errno, error.err_data, text, sizeof(text)));

	await_error(rig, &word);
	memset(text, CANARY, sizeof(text));
	error = (struct fi_cq_err_entry){ .err_data = text, .err_data_size = 4 };
	rig_equal(fi_cq_readerr(cq, &error, 0), 1);
	rig_true(error.err_data_size <= 4);
	rig_equal(text[4], CANARY);
	rig_equal(fi_cq_readerr(cq, &error, 0), -FI_EAGAIN);
}

RIG_TEST(cq, reports_a_cancellation_without_writing_to_err_data, .ranks = 1, .ep.caps = FI_MSG)
{
	static const char read_only[] = "stale";
	struct fi_cq_err_entry error = { .err_data = (void *)read_only, .err_data_size = SIZE_MAX };
	char text[64];

	rig_ok(fi_recv(rig->ep.fid, text, sizeof(text), NULL, FI_ADDR_UNSPEC, rig));
	rig_ok(fi_cancel(&rig->ep.fid->fid, rig));
	rig_equal(fi_cq_readerr(rig->ep.cq, &error, 0), 1);
	rig_equal(error.err, FI_ECANCELED);
	rig_equal(error.err_data_size, 0);
	fi_cq_strerror(rig->ep.cq, error.prov_errno, error.err_data, text, sizeof(text));
	rig_true(!strcmp(text, fi_strerror(FI_ECANCELED)));
}

static void take_entry(struct rig *rig, struct word_op *words, size_t count)
{
	struct fi_cq_err_entry entry = rig_next(&rig->ep);
	struct word_op *word = entry.op_context;

	rig_true(word >= words && word < words + count);
	rig_check(word->op.to, "operation %td completed twice", word - words);
	rig_equal(entry.err, word->op.offset ? FI_EACCES : 0);
	word->op.to = NULL;
}

RIG_TEST(cq, of_size_8_loses_none_of_thousands_of_entries, .ep.cq_size = 8)
{
	const size_t count = 3000;
	struct word_op *words = rig_alloc(count * sizeof(*words));
	struct fi_cq_err_entry entry;
	size_t taken = 0;

	/* It is read only when the endpoint takes no more. One operation in 100 fails. */
	for (size_t i = 0; i < count; i++) {
		ssize_t status;

		op_word(&words[i], OP_FETCH, rig->remote, i % 100 == 99 ? rig->remote->size : 0, 1);
		rig_while((status = op_call(&rig->ep, &words[i].op)) == -FI_EAGAIN) {
			if (taken == i) {
				rig_idle();
				continue;
			}
			take_entry(rig, words, count);
			taken++;
		}
		rig_ok(status);
	}
	for (; taken < count; taken++)
		take_entry(rig, words, count);
	rig_true(!rig_poll(&rig->ep, &entry));
	rig_equal(peek_word(rig, rig->remote, 0), count - count / 100);
	free(words);
}

static void check_selection(struct rig *rig, bool by_default)
{
	struct word_op word;

	for (enum op_kind kind = 0; kind < OP_KINDS; kind++) {
		for (enum op_form form = 0; form < OP_FORMS; form++) {
			struct op *op = op_word(&word, kind, rig->remote, 0, 1);

			/* Message calls go by their own flags, so they ask for the opposite. */
			op->form = form;
			op->flags = by_default ? 0 : FI_COMPLETION;
			rig_note("kind %d, form %d", kind, form);
			op_post(&rig->ep, op);
			if (!op_is_silent(op) && (form < FORM_MSG) == by_default)
				rig_done(&rig->ep, op);
			op_flush(&rig->ep, rig->remote);
			if (kind == OP_READ)
				rig_equal(word.result, 1);
		}
		op_word(&word, kind, rig->remote, rig->remote->size, 1)->form = FORM_MSG;
		op_fails(&rig->ep, &word.op, FI_EACCES);
	}
	rig_equal(peek_word(rig, rig->remote, 0), 1 + 2 * OP_FORMS);
}

RIG_TEST(cq, bound_selectively_gets_errors_and_what_asks_for_an_entry, .ep.selective = true)
{
	check_selection(rig, false);
}

RIG_TEST(cq, bound_selectively_takes_the_default_from_op_flags, .ep.selective = true,
	 .ep.op_flags = FI_COMPLETION)
{
	check_selection(rig, true);
}

RIG_TEST(cq, a_blocking_read_returns_for_an_entry_a_signal_or_its_timeout,
	 .ep.cq_wait = FI_WAIT_UNSPEC)
{
	struct fi_cq_data_entry entry;
	struct word_op word;

	for (int i = 0; i < 2 * OP_KINDS; i++) {
		op_post(&rig->ep, op_word(&word, i % OP_KINDS, rig->remote, 0, 1));
		rig_equal(RIG_HERE(fi_cq_sread(rig->ep.cq, &entry, 1, NULL, -1)), 1);
		rig_true(entry.op_context == &word.op);
	}
	rig_equal(fi_cq_sread(rig->ep.cq, &entry, 1, NULL, 5), -FI_EAGAIN);
	rig_ok(fi_cq_signal(rig->ep.cq));
	rig_equal(RIG_HERE(fi_cq_sread(rig->ep.cq, &entry, 1, NULL, -1)), -FI_EAGAIN);
}
