/* A link that has nothing but its table of operations carries every kind of traffic. */
#include "rig/rig.h"

enum {
	/* Many times what the link takes in one message, and more than its socket holds. */
	LARGE = RIG_WINDOW_SIZE,
	SMALL = 8,
};

/* No other link is allowed, so whatever arrives has come over this one. */
static void use_the_new_link(struct rig *rig)
{
	rig_setenv("FI_WEFT_LINKS=dgram");
	setenv("FI_PROVIDER_PATH", PLUGIN_PATH, 1);
}

#define OVER_THE_NEW_LINK .ranks = 2, .prepare = use_the_new_link, .ep.caps = ALL_CLASSES

static void pass_message(struct rig *rig, size_t size)
{
	char *expected = rig_alloc(size), *buffer = rig->ep.window.memory;
	struct rig_ep *ep = &rig->ep;

	rig_fill(expected, size, size);
	if (rig->rank == rig->target)
		rig_post(ep, fi_trecv(ep->fid, buffer, size, NULL, FI_ADDR_UNSPEC, size, 0, rig));
	else
		rig_post(ep, fi_tsend(ep->fid, expected, size, NULL, rig->remote->addr, size, rig));
	rig_done(ep, rig);
	if (rig->rank == rig->target)
		rig_same(buffer, expected, size);
	free(expected);
}

RIG_TEST_ALL(new_link, carries_eager_and_rendezvous_messages, OVER_THE_NEW_LINK)
{
	pass_message(rig, SMALL);
	pass_message(rig, LARGE);
	rig_equal(rig_counter(&rig->ep, "peers_ud"), 1);
	if (rig->rank == rig->target) {
		rig_equal(rig_counter(&rig->ep, "rendezvous_message"), 1);
	} else {
		rig_equal(rig_counter(&rig->ep, "send_eager"), 1);
		rig_equal(rig_counter(&rig->ep, "send_rendezvous"), 1);
	}
}

static void write_and_read_back(struct rig *rig, size_t size)
{
	char *source = rig_alloc(size), *result = rig_alloc(size);
	struct op write = { .kind = OP_WRITE, .to = rig->remote, .size = size, .source = source };
	struct op read = { .kind = OP_READ, .to = rig->remote, .size = size, .result = result };

	rig_fill(source, size, size);
	op_run(&rig->ep, &write);
	op_run(&rig->ep, &read);
	rig_same(result, source, size);
	rig_expect(rig, rig->remote, 0, source, size);
	free(result);
	free(source);
}

RIG_TEST(new_link, carries_rma, OVER_THE_NEW_LINK, .ep.order = FI_ORDER_RAW)
{
	write_and_read_back(rig, SMALL);
	write_and_read_back(rig, LARGE);
	rig_equal(rig_counter(&rig->ep, "rma_message"), 4);
}

RIG_TEST(new_link, carries_atomics, OVER_THE_NEW_LINK)
{
	struct word_op add;

	for (uint64_t sum = 0; sum < 30; sum += 3) {
		op_run(&rig->ep, op_word(&add, OP_FETCH, rig->remote, 0, 3));
		rig_equal(add.result, sum);
	}
	rig_equal(peek_word(rig, rig->remote, 0), 30);
	rig_equal(rig_counter(&rig->ep, "atomic_message"), 10);
}
