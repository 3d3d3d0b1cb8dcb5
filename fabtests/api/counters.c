/* Counters on endpoints and regions. */
#include "rig/rig.h"

#define COUNTED .ep.caps = (ALL_CLASSES | FI_RMA_EVENT)

enum event {
	SEND,
	RECV,
	READ,
	WRITE,
	REMOTE_READ,
	REMOTE_WRITE,
	REGION,
	EVENTS
};

/* Each rank's own. */
static struct fid_cntr *counters[EVENTS];

static void bind_counter(struct rig *rig, void *arg)
{
	static const uint64_t flags[] = { FI_SEND,  FI_RECV,	    FI_READ,
					  FI_WRITE, FI_REMOTE_READ, FI_REMOTE_WRITE };
	enum event event = *(enum event *)arg;

	counters[event] = cntr_open(&rig->ep, FI_WAIT_UNSPEC);
	if (event == REGION)
		rig_ok(fi_mr_bind(rig->ep.window.mr, &counters[event]->fid, FI_REMOTE_WRITE));
	else
		rig_ok(fi_ep_bind(rig->ep.fid, &counters[event]->fid, flags[event]));
}

static void bind_all(struct rig *rig)
{
	for (enum event event = 0; event < EVENTS; event++)
		bind_counter(rig, &event);
	rig_barrier(rig);
}

static void close_all(struct rig *rig)
{
	release_bindings(rig);
	for (enum event event = 0; event < EVENTS; event++) {
		if (counters[event])
			close_fid(counters[event]);
	}
}

struct expectation {
	enum event event;
	uint64_t value;
};

static void await_own(struct rig *rig, void *arg)
{
	const struct expectation *expected = arg;

	cntr_await(counters[expected->event], expected->value);
	rig_equal(fi_cntr_readerr(counters[expected->event]), 0);
}

static void await_target(struct rig *rig, enum event event, uint64_t value)
{
	struct expectation expected = { event, value };

	rig_call(rig, rig->target, await_own, &expected, sizeof(expected));
}

/* Returns whether it counts as a write. */
static bool run_access(struct rig *rig, enum op_kind kind, enum op_form form, size_t size)
{
	char *bytes = rig_alloc(3 * size);
	struct op op = { kind,
			 form,
			 rig->remote,
			 .size = size,
			 .source = bytes,
			 .compare = bytes + size,
			 .result = bytes + 2 * size,
			 .datatype = FI_UINT64,
			 .op = kind == OP_COMPARE ? FI_CSWAP : FI_SUM,
			 .pieces = size >= IOV_LIMIT * WORD ? IOV_LIMIT : 0 };

	rig_note("kind %d, form %d, %zu bytes", kind, form, size);
	op_run(&rig->ep, &op);
	free(bytes);
	return kind == OP_WRITE || kind == OP_ATOMIC;
}

RIG_TEST_ALL(counters, count_each_access_once_on_both_sides, COUNTED)
{
	static const size_t sizes[] = { WORD, INJECT_SIZE, 320 * KIB };
	uint64_t writes = 0, reads = 0, changes = 0;

	bind_all(rig);
	for (size_t i = 0; rig->rank == 0 && i < RIG_COUNT(sizes) * OP_KINDS * OP_FORMS; i++) {
		size_t size = sizes[i / OP_KINDS / OP_FORMS];
		enum op_form form = i / OP_KINDS % OP_FORMS;
		enum op_kind kind = i % OP_KINDS;

		if (size > INJECT_SIZE && form != FORM_MSG)
			continue;
		*(run_access(rig, kind, form, size) ? &writes : &reads) += 1;
		changes += kind != OP_READ;
		cntr_await(counters[WRITE], writes);
		cntr_await(counters[READ], reads);
		await_target(rig, REMOTE_WRITE, writes);
		await_target(rig, REMOTE_READ, reads);
		await_target(rig, REGION, changes);
	}
	rig_barrier(rig);
	rig_equal(fi_cntr_read(counters[SEND]) + fi_cntr_read(counters[RECV]), 0);
	close_all(rig);
}

RIG_TEST_ALL(counters, count_each_message_once_even_without_an_entry, COUNTED, .ep.selective = true)
{
	static const size_t sizes[] = { 0, 1, 20 * KIB, MIB };
	char *out = rig_alloc(MIB), *in = rig->ep.window.memory;
	bool sends = rig->rank == 0, receives = rig->rank == rig->target;
	struct fid_ep *ep = rig->ep.fid;
	struct fi_cq_err_entry entry;

	bind_all(rig);
	for (size_t i = 0; i < 2 * RIG_COUNT(sizes); i++) {
		size_t size = sizes[i / 2];
		fi_addr_t to = rig->remote->addr;

		rig_fill(out, size, i);
		if (receives)
			rig_post(&rig->ep, i % 2 ? fi_trecv(ep, in, size, NULL, 0, 7, 0, NULL) :
						   fi_recv(ep, in, size, NULL, 0, NULL));
		if (sends) {
			rig_post(&rig->ep, i % 2 ? fi_tsend(ep, out, size, NULL, to, 7, NULL) :
						   fi_send(ep, out, size, NULL, to, NULL));
			cntr_await(counters[SEND], i + 1);
		}
		if (receives) {
			cntr_await(counters[RECV], i + 1);
			rig_same(in, out, size);
		}
	}
	rig_barrier(rig);
	/* A rendezvous reads memory, but is no access of the application's. */
	for (enum event event = READ; event < EVENTS; event++)
		rig_equal(fi_cntr_read(counters[event]), 0);
	rig_true(!rig_poll(&rig->ep, &entry));
	close_all(rig);
	free(out);
}

/* The target takes no part meanwhile, so a count that came early would find the old bytes. */
RIG_TEST_ALL(counters, count_a_write_only_once_it_is_delivered, .ranks = 2,
	     .ep.op_flags = FI_INJECT_COMPLETE)
{
	const struct rig_remote *to = rig->remote;

	if (rig->rank == 0) {
		op_works(&rig->ep, to);
		bind_counter(rig, &(enum event){ WRITE });
	}
	for (uint64_t round = 1; round <= 4; round++) {
		rig_barrier(rig);
		rig_barrier_asleep(rig);
		if (rig->rank == 0) {
			rig_post(&rig->ep,
				 round % 2 ?
					 fi_inject_write(rig->ep.fid, &round, WORD, to->addr,
							 to->base, to->key) :
					 fi_inject_atomic(rig->ep.fid, &round, 1, to->addr,
							  to->base, to->key, FI_UINT64, FI_MAX));
			for (int polls = 0; polls < 100; polls++) {
				if (fi_cntr_read(counters[WRITE]) == round)
					rig_equal(peek_word(rig, to, 0), round);
			}
		}
		rig_barrier_asleep(rig);
		if (rig->rank == 0) {
			cntr_await(counters[WRITE], round);
			rig_equal(peek_word(rig, to, 0), round);
		}
	}
	close_all(rig);
}

RIG_TEST_ALL(counters, on_a_region_move_only_after_the_bytes_have_landed, COUNTED)
{
	const size_t size = rig->ep.window.size;
	char *bytes = rig_alloc(size);
	struct op write = { OP_WRITE, FORM_SINGLE, rig->remote, .size = size, .source = bytes };

	bind_counter(rig, &(enum event){ REGION });
	for (uint64_t round = 1; round <= 3; round++) {
		rig_fill(bytes, size, round);
		rig_barrier(rig);
		if (rig->rank == 0)
			op_run(&rig->ep, &write);
		if (rig->rank == rig->target) {
			rig_ok(RIG_HERE(fi_cntr_wait(counters[REGION], round, -1)));
			rig_same(rig->ep.window.memory, bytes, size);
		}
	}
	close_all(rig);
	free(bytes);
}

/* On rc the initiator has the region's rkey and a loan by then, and must give them up. */
static void bind_late(struct rig *rig, enum event event)
{
	if (rig->rank == 0) {
		uint64_t expected = 0;

		for (int i = 0; i < 3; i++)
			op_works(&rig->ep, rig->remote);
		if (rig->link == RIG_RC)
			rig_true(rig_counter(&rig->ep, "rma_nic") &&
				 !!rig_counter(&rig->ep, "atomic_nic") == rig_lends(rig->link));
		rig_call(rig, rig->target, bind_counter, &event, sizeof(event));

		for (int i = 0; i < 3 * OP_KINDS; i++) {
			enum op_kind kind = i % OP_KINDS;
			bool writes = run_access(rig, kind, FORM_SINGLE, WORD);

			expected += event == REGION ? kind != OP_READ :
						      writes == (event == REMOTE_WRITE);
		}
		op_flush(&rig->ep, rig->remote);
		await_target(rig, event, expected + (event == REMOTE_READ));
	}
	close_all(rig);
}

RIG_TEST_ALL(counters, bound_to_a_region_in_use_miss_nothing, COUNTED)
{
	bind_late(rig, REGION);
}

RIG_TEST_ALL(counters, bound_for_writes_to_an_endpoint_in_use_miss_nothing, COUNTED)
{
	bind_late(rig, REMOTE_WRITE);
}

RIG_TEST_ALL(counters, bound_for_reads_to_an_endpoint_in_use_miss_nothing, COUNTED)
{
	bind_late(rig, REMOTE_READ);
}

static void fail_accesses(struct rig *rig)
{
	struct rig_remote wrong = *rig->remote;
	struct word_op word;

	wrong.key++;
	for (enum op_kind kind = 0; kind < OP_KINDS; kind++) {
		enum event event = kind == OP_WRITE || kind == OP_ATOMIC ? WRITE : READ;
		uint64_t errors = fi_cntr_readerr(counters[event]);

		op_post(&rig->ep, op_word(&word, kind, &wrong, 0, 1));
		rig_equal(RIG_HERE(fi_cntr_wait(counters[event], 1, -1)), -FI_EAVAIL);
		rig_equal(fi_cntr_readerr(counters[event]), errors + 1);
		rig_failed(&rig->ep, &word.op, FI_EKEYREJECTED);
		rig_equal(fi_cntr_wait(counters[event], 1, 0), -FI_ETIMEDOUT);
	}
	for (enum event event = REMOTE_READ; event < EVENTS; event++)
		await_target(rig, event, 0);
}

RIG_TEST_ALL(counters, count_a_failure_as_an_error_which_ends_a_wait, COUNTED)
{
	char bytes[8] = "";

	bind_all(rig);
	if (rig->rank == 0) {
		fail_accesses(rig);
		rig_post(&rig->ep, fi_inject(rig->ep.fid, bytes, sizeof(bytes), rig->remote->addr));
		cntr_await(counters[SEND], 1);
	}
	rig_barrier(rig);
	if (rig->rank == rig->target) {
		rig_post(&rig->ep, fi_recv(rig->ep.fid, bytes, 1, NULL, 0, bytes));
		rig_failed(&rig->ep, bytes, FI_ETRUNC);
		rig_post(&rig->ep, fi_recv(rig->ep.fid, bytes, 1, NULL, 0, bytes));
		rig_ok(fi_cancel(&rig->ep.fid->fid, bytes));
		rig_failed(&rig->ep, bytes, FI_ECANCELED);
		cntr_await_errors(counters[RECV], 2);
		rig_equal(fi_cntr_read(counters[RECV]), 0);
	}
	rig_equal(fi_close(&counters[REGION]->fid), -FI_EBUSY);
	rig_equal(fi_close(&counters[SEND]->fid), -FI_EBUSY);
	close_all(rig);
}

RIG_TEST(counters, take_the_values_that_the_application_gives, .ranks = 1)
{
	struct fid_cntr *cntr = cntr_open(&rig->ep, FI_WAIT_UNSPEC);

	rig_ok(fi_cntr_add(cntr, 3));
	rig_ok(fi_cntr_adderr(cntr, 2));
	rig_ok(fi_cntr_wait(cntr, 3, -1));
	rig_equal(fi_cntr_wait(cntr, 4, 2), -FI_ETIMEDOUT);
	rig_equal(fi_cntr_readerr(cntr), 2);
	rig_ok(fi_cntr_set(cntr, UINT64_MAX));
	rig_ok(fi_cntr_seterr(cntr, 0));
	rig_true(fi_cntr_read(cntr) == UINT64_MAX && !fi_cntr_readerr(cntr));
	close_fid(cntr);
}
