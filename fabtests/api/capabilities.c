/* What an endpoint's capabilities, and what is bound to it, decide. */
#include "rig/rig.h"

/* Newer than the headers of libfabric 1.17. */
#define TAGGED_DIRECTED_RECV (1ULL << 45)
#define EXACT_DIRECTED_RECV (1ULL << 48)
#define API_2 FI_VERSION(2, 0)

#define EVERYTHING .ep.caps = (ALL_CLASSES | FI_DIRECTED_RECV)

/* A copy of the rank's endpoint, with a new one in it that has only the AV. */
static struct rig_ep open_with(struct rig *rig, uint64_t caps, uint64_t tx_caps, uint64_t rx_caps)
{
	struct fi_info *info = fi_dupinfo(rig->ep.info);
	struct rig_ep ep = rig->ep;

	info->caps = caps;
	info->tx_attr->caps = tx_caps;
	info->rx_attr->caps = rx_caps;
	rig_ok(fi_endpoint(ep.domain, info, &ep.fid, NULL));
	rig_ok(fi_ep_bind(ep.fid, &ep.av->fid, 0));
	fi_freeinfo(info);
	return ep;
}

static struct rig_ep enable_with(struct rig *rig, uint64_t caps, uint64_t tx_caps, uint64_t rx_caps)
{
	struct rig_ep ep = open_with(rig, caps, tx_caps, rx_caps);

	rig_ok(fi_ep_bind(ep.fid, &ep.cq->fid, FI_TRANSMIT | FI_RECV));
	rig_ok(fi_enable(ep.fid));
	return ep;
}

static void write_to(struct rig *rig, fi_addr_t address, int err)
{
	struct rig_remote to = rig->ep.peer[0];
	struct word_op word;

	to.addr = address;
	op_word(&word, OP_WRITE, &to, 0, 1);
	if (err)
		op_fails(&rig->ep, &word.op, err);
	else
		op_run(&rig->ep, &word.op);
}

RIG_TEST_ALL(capabilities, of_the_receive_side_alone_give_remote_rights, EVERYTHING, .ranks = 2)
{
	/* The endpoint's, its two contexts', and a write's error. */
	static const uint64_t cases[][4] = {
		{ 0, FI_RMA, 0, FI_EACCES },
		{ ALL_CLASSES, FI_RMA, FI_MSG, FI_EACCES },
		{ ALL_CLASSES, FI_MSG, FI_RMA, 0 },
	};

	for (size_t i = 0; i < RIG_COUNT(cases); i++) {
		struct rig_ep ep = enable_with(rig, cases[i][0], cases[i][1], cases[i][2]);
		fi_addr_t to = exchange_name(rig, ep.av, ep.fid, 0);

		rig_note("case %zu", i);
		if (rig->rank == 1)
			write_to(rig, to, (int)cases[i][3]);
		rig_barrier(rig);
		close_fid(ep.fid);
	}
}

RIG_TEST_ALL(capabilities, of_a_receive_context_limit_its_remote_rights, EVERYTHING, .ranks = 2)
{
	for (int writable = 0; writable < 2; writable++) {
		struct fi_rx_attr attr = { .caps = FI_RMA |
						   (writable ? FI_REMOTE_WRITE : FI_REMOTE_READ) };
		struct fid_ep *scalable, *rx;
		fi_addr_t to;

		rig_ok(fi_scalable_ep(rig->ep.domain, rig->ep.info, &scalable, NULL));
		rig_ok(fi_scalable_ep_bind(scalable, &rig->ep.av->fid, 0));
		rig_ok(fi_rx_context(scalable, 0, &attr, &rx, NULL));
		rig_ok(fi_ep_bind(rx, &rig->ep.cq->fid, FI_RECV));
		rig_ok(fi_enable(rx));
		to = exchange_name(rig, rig->ep.av, scalable, 0);
		if (rig->rank == 1)
			write_to(rig, to, writable ? 0 : FI_EACCES);
		rig_barrier(rig);
		close_fid(rx);
		close_fid(scalable);
	}
}

RIG_TEST(capabilities, that_post_need_a_queue_on_their_side, EVERYTHING, .ranks = 1)
{
	static const struct {
		uint64_t caps, bound;
		int result;
	} cases[] = {
		{ FI_MSG, 0, -FI_ENOCQ },
		{ FI_MSG, FI_RECV, -FI_ENOCQ },
		{ FI_TAGGED, FI_TRANSMIT, -FI_ENOCQ },
		{ FI_ATOMIC, FI_RECV, -FI_ENOCQ },
		{ FI_MSG | FI_SEND, FI_TRANSMIT, 0 },
		{ FI_MSG | FI_RECV, FI_RECV, 0 },
		{ FI_RMA, FI_TRANSMIT, 0 },
		{ FI_RMA | FI_REMOTE_WRITE, 0, 0 },
	};

	for (size_t i = 0; i < RIG_COUNT(cases); i++) {
		struct rig_ep ep = open_with(rig, cases[i].caps, 0, 0);

		rig_note("case %zu", i);
		if (cases[i].bound)
			rig_ok(fi_ep_bind(ep.fid, &ep.cq->fid, cases[i].bound));
		rig_equal(fi_enable(ep.fid), cases[i].result);
		if (cases[i].result) {
			rig_ok(fi_ep_bind(ep.fid, &ep.cq->fid,
					  (FI_TRANSMIT | FI_RECV) & ~cases[i].bound));
			rig_ok(fi_enable(ep.fid));
		}
		close_fid(ep.fid);
	}
}

RIG_TEST(capabilities, with_counters_alone_post_only_what_is_counted, EVERYTHING, .ranks = 2)
{
	struct fid_cntr *cntr = cntr_open(&rig->ep, FI_WAIT_NONE);
	struct rig_ep ep = open_with(rig, ALL_CLASSES, 0, 0);
	const struct rig_remote *to = rig->remote;
	uint64_t word = 7, back = 0;

	rig_ok(fi_ep_bind(ep.fid, &cntr->fid, FI_WRITE));
	rig_ok(fi_enable(ep.fid));
	rig_ok(fi_write(ep.fid, &word, WORD, NULL, to->addr, to->base, to->key, NULL));
	cntr_await(cntr, 1);
	rig_ok(fi_write(ep.fid, &word, WORD, NULL, to->addr, to->base, to->key + 1, NULL));
	cntr_await_errors(cntr, 1);

	rig_equal(fi_inject(ep.fid, &word, WORD, to->addr), -FI_ENOCQ);
	rig_equal(fi_recv(ep.fid, &back, WORD, NULL, FI_ADDR_UNSPEC, NULL), -FI_ENOCQ);
	rig_equal(fi_read(ep.fid, &back, WORD, NULL, to->addr, to->base, to->key, NULL), -FI_ENOCQ);
	rig_ok(fi_ep_bind(ep.fid, &cntr->fid, FI_READ));
	rig_ok(fi_read(ep.fid, &back, WORD, NULL, to->addr, to->base, to->key, NULL));
	cntr_await(cntr, 2);
	rig_equal(back, word);
	close_fid(ep.fid);
	close_fid(cntr);
}

/*
 * Rank 1 sends to a receiver in rank 0, where a receive from rank 0 waits ahead of one from rank 1.
 * Returns whether the first let the message pass.
 */
static bool heeds_sources(struct rig *rig, struct fid_ep *receiver, fi_addr_t to, bool tagged)
{
	uint64_t words[2] = { 0, 7 };
	struct fi_cq_err_entry entry;

	if (rig->rank == 1) {
		rig_post(&rig->ep, tagged ? fi_tinject(rig->ep.fid, &words[1], WORD, to, 0) :
					    fi_inject(rig->ep.fid, &words[1], WORD, to));
		rig_barrier(rig);
		return true;
	}
	for (int from = 0; from < 2; from++) {
		fi_addr_t source = rig->ep.peer[from].addr;

		words[from] = 0;
		rig_ok(tagged ? fi_trecv(receiver, &words[from], WORD, NULL, source, 0, 0,
					 &words[from]) :
				fi_recv(receiver, &words[from], WORD, NULL, source, &words[from]));
	}
	entry = rig_next(&rig->ep);
	rig_ok(entry.err);
	rig_equal(words[0] + words[1], 7);
	rig_ok(fi_cancel(&receiver->fid, &words[!words[1]]));
	rig_failed(&rig->ep, &words[!words[1]], FI_ECANCELED);
	rig_barrier(rig);
	return words[1];
}

RIG_TEST_ALL(capabilities, of_an_endpoint_direct_its_shared_receive_context, EVERYTHING, .ranks = 2)
{
	struct fi_rx_attr none = { 0 }, classes = { .caps = FI_MSG | FI_TAGGED };
	struct fi_rx_attr *attrs[] = { NULL, &none, &classes, NULL };

	for (size_t i = 0; i < RIG_COUNT(attrs); i++) {
		bool directed = i < RIG_COUNT(attrs) - 1;
		struct rig_ep ep =
			open_with(rig, ALL_CLASSES | (directed ? FI_DIRECTED_RECV : 0), 0, 0);
		struct fid_ep *shared;
		fi_addr_t to;

		rig_note("case %zu", i);
		rig_ok(fi_srx_context(ep.domain, attrs[i], &shared, NULL));
		rig_ok(fi_ep_bind(ep.fid, &shared->fid, 0));
		rig_ok(fi_ep_bind(ep.fid, &ep.cq->fid, FI_TRANSMIT | FI_RECV));
		rig_ok(fi_enable(ep.fid));
		to = exchange_name(rig, ep.av, ep.fid, 0);
		for (int tagged = 0; tagged < 2; tagged++)
			rig_equal(heeds_sources(rig, shared, to, tagged), directed || rig->rank);
		close_fid(ep.fid);
		close_fid(shared);
	}
}

static void check_directing(struct rig *rig, uint64_t caps)
{
	bool untagged_too = caps & FI_DIRECTED_RECV || caps == EXACT_DIRECTED_RECV;
	struct rig_ep ep = enable_with(rig, ALL_CLASSES | caps, 0, 0);
	int any = caps & EXACT_DIRECTED_RECV ? -FI_EINVAL : 0;
	fi_addr_t to = exchange_name(rig, ep.av, ep.fid, 0);

	rig_true(heeds_sources(rig, ep.fid, to, true));
	rig_equal(heeds_sources(rig, ep.fid, to, false), untagged_too || rig->rank);
	rig_equal(fi_trecv(ep.fid, NULL, 0, NULL, FI_ADDR_UNSPEC, 0, 0, NULL), any);
	rig_equal(fi_recv(ep.fid, NULL, 0, NULL, FI_ADDR_UNSPEC, NULL), untagged_too ? any : 0);
	close_fid(ep.fid);
}

/* In libfabric 1.x the same bits mean what weft does not have. */
RIG_TEST_ALL(capabilities, of_version_2_direct_tagged_receives_or_demand_a_source, EVERYTHING,
	     .ranks = 2)
{
	static const uint64_t cases[] = { TAGGED_DIRECTED_RECV, EXACT_DIRECTED_RECV,
					  EXACT_DIRECTED_RECV | FI_DIRECTED_RECV,
					  EXACT_DIRECTED_RECV | TAGGED_DIRECTED_RECV };
	struct fi_info *hints = rig_hints(&rig->options.ep), *info;

	for (size_t i = 0; i < RIG_COUNT(cases); i++) {
		rig_note("case %zu", i);
		hints->caps = ALL_CLASSES | cases[i];
		rig_equal(fi_getinfo(RIG_API_VERSION, NULL, NULL, 0, hints, &info), -FI_ENODATA);
		if (fi_version() < API_2)
			continue;
		rig_ok(fi_getinfo(API_2, NULL, NULL, 0, hints, &info));
		rig_equal(info->rx_attr->caps &
				  (FI_DIRECTED_RECV | TAGGED_DIRECTED_RECV | EXACT_DIRECTED_RECV),
			  cases[i]);
		rig->ep.fabric->api_version = API_2;
		check_directing(rig, cases[i]);
		fi_freeinfo(info);
	}
	fi_freeinfo(hints);
}

RIG_TEST(ranges, may_be_longer_than_the_data)
{
	const struct rig_remote *to = rig->remote;
	const struct fi_rma_iov ranges[] = { { to->base, 2 * WORD, to->key },
					     { to->base + 3 * WORD, 2 * WORD, to->key },
					     { to->base + 6 * WORD, WORD, to->key } };

	for (size_t i = 0; i < 2 * OP_KINDS; i++) {
		size_t words = i % 2 ? 3 : 1;
		uint64_t before[7] = { 1, 1, 1, 1, 1, 1, 1 }, after[7] = { 1, 1, 1, 1, 1, 1, 1 };
		uint64_t source[3] = { 5, 5, 5 }, result[4] = { 0 };
		struct word_op word;
		struct op *op = op_word(&word, i / 2, to, 0, 0);

		rig_note("kind %zu, %zu words", i / 2, words);
		rig_poke(rig, to, 0, before, sizeof(before));
		op->form = FORM_MSG;
		op->size = words * WORD;
		op->source = source;
		op->compare = before;
		op->result = result;
		op->ranges = ranges;
		op->range_count = words;
		op_run(&rig->ep, op);
		op_flush(&rig->ep, to);
		for (size_t at = 0; at < words && op_modifies(op); at++)
			after[at + at / 2] = op->kind == OP_ATOMIC || op->kind == OP_FETCH ? 6 : 5;
		rig_expect(rig, to, 0, after, sizeof(after));
		rig_equal(result[0] + result[1] + result[2] + result[3],
			  op->kind == OP_WRITE || op->kind == OP_ATOMIC ? 0 : words);
	}
}
