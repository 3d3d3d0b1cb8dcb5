/* Large transfers on tcp, which the socket takes from their source and gives to their place. */
#include <sys/mman.h>
#include "rig/peers.h"

#define SIZE (3 * MIB + 4 * KIB + 5)
#define SCRIBBLE 0x5a

/* Two endpoints of one thread, so that the test decides which of them runs. */
struct pair {
	struct rig_ep initiator, target;
	struct rig_region region; /* of the target, in memory that outlives it */
	struct rig_remote to;
	char *memory, *local, *expected;
};

static void pair_open(struct pair *pair, struct rig *rig)
{
	struct rig_remote window;

	rig_ep_open(&pair->initiator, &rig->options.ep);
	rig_ep_open(&pair->target, &rig->options.ep);
	window = rig_insert_ep(&pair->initiator, &pair->target);
	op_works(&pair->initiator, &window);
	pair->memory = mmap(NULL, SIZE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	rig_true(pair->memory != MAP_FAILED);
	rig_region_open(&pair->region, &pair->target,
			(struct rig_region_options){ .size = SIZE, .memory = pair->memory });
	pair->to = rig_region_describe(&pair->region);
	pair->to.addr = window.addr;
	pair->local = rig_alloc(SIZE);
	pair->expected = rig_alloc(SIZE);
	rig_fill(pair->expected, SIZE, 1);
}

static void pair_free(struct pair *pair)
{
	rig_region_close(&pair->region);
	rig_ep_close(&pair->initiator);
	rig_ep_close(&pair->target);
	if (pair->memory)
		munmap(pair->memory, SIZE);
	free(pair->local);
	free(pair->expected);
}

/* The connection must have survived. */
static void pair_close(struct pair *pair)
{
	struct rig_remote window = rig_insert_ep(&pair->initiator, &pair->target);

	op_works(&pair->initiator, &window);
	rig_equal(rig_counter(&pair->initiator, "peers_lost"), 0);
	pair_free(pair);
}

static struct op transfer(struct pair *pair, enum op_kind kind, size_t size)
{
	return (struct op){ kind,
			    FORM_VECTOR,
			    &pair->to,
			    .size = size,
			    .source = pair->expected,
			    .result = pair->local };
}

static void drive(struct rig_ep *ep)
{
	RIG_HERE(fi_cq_read(ep->cq, NULL, 0));
}

RIG_TEST(bulk, goes_between_the_socket_and_its_place_without_a_copy, ALONE)
{
	struct pair pair;
	struct op op;

	pair_open(&pair, rig);
	for (size_t pieces = 1; pieces <= IOV_LIMIT; pieces++) {
		uint64_t written = rig_counter(&pair.target, "bytes_in_place");
		uint64_t read = rig_counter(&pair.initiator, "bytes_in_place");
		uint64_t borrowed = rig_counter(&pair.target, "bytes_borrowed");

		for (enum op_kind kind = OP_WRITE; kind <= OP_READ; kind++) {
			op = transfer(&pair, kind, SIZE - pieces);
			op.offset = op.pieces = pieces;
			op_run(&pair.initiator, &op);
		}
		rig_same(pair.memory + pieces, pair.expected, SIZE - pieces);
		rig_same(pair.local, pair.expected, SIZE - pieces);
		rig_true(rig_counter(&pair.target, "bytes_in_place") - written > SIZE / 2);
		rig_true(rig_counter(&pair.initiator, "bytes_in_place") - read > SIZE / 2);
		rig_equal(rig_counter(&pair.target, "bytes_borrowed") - borrowed, SIZE - pieces);
		rig_fill(pair.expected, SIZE, 1 + pieces);
	}
	pair_close(&pair);
}

RIG_TEST(bulk, sends_its_fragments_with_one_system_call, ALONE)
{
	const size_t fragments = 4, size = fragments * 256 * KIB;
	struct pair pair;
	uint64_t batched;

	pair_open(&pair, rig);
	for (enum op_kind kind = OP_WRITE; kind <= OP_READ; kind++) {
		struct rig_ep *source = kind == OP_WRITE ? &pair.initiator : &pair.target;
		struct op op = transfer(&pair, kind, size);

		batched = rig_counter(source, "batched");
		op_run(&pair.initiator, &op);
		rig_true(rig_counter(source, "batched") - batched >= fragments - 1);
	}
	rig_same(pair.local, pair.expected, size);

	batched = rig_counter(&pair.initiator, "batched");
	post_receive(&pair.target, pair.memory + size, size, FI_ADDR_UNSPEC, 0);
	rig_ok(fi_tsend(pair.initiator.fid, pair.expected, size, NULL, pair.to.addr, 0, &pair));
	rig_drain(&pair.initiator, 1);
	rig_drain(&pair.target, 1);
	rig_true(rig_counter(&pair.initiator, "batched") - batched >= fragments - 1);
	rig_same(pair.memory + size, pair.expected, size);
	pair_close(&pair);
}

RIG_TEST(bulk, stops_at_once_when_the_region_of_a_write_closes, ALONE)
{
	struct pair pair;
	struct op write;

	pair_open(&pair, rig);
	write = transfer(&pair, OP_WRITE, SIZE);
	op_post(&pair.initiator, &write);
	rig_while(!rig_counter(&pair.target, "bytes_in_place")) {
		drive(&pair.initiator);
		drive(&pair.target);
	}
	rig_region_close(&pair.region);
	memcpy(pair.local, pair.memory, SIZE);
	rig_failed(&pair.initiator, &write, FI_EKEYREJECTED);
	op_finish(&write);
	rig_same(pair.memory, pair.local, SIZE);
	pair_close(&pair);
}

RIG_TEST(bulk, of_a_read_is_sent_again_as_it_was_before_its_region_closed, ALONE)
{
	struct pair pair;
	struct op read;

	pair_open(&pair, rig);
	memcpy(pair.memory, pair.expected, SIZE);
	read = transfer(&pair, OP_READ, MIB);
	op_post(&pair.initiator, &read);
	rig_while(rig_counter(&pair.target, "bytes_borrowed") < MIB)
		drive(&pair.target);
	rig_region_close(&pair.region);
	memset(pair.memory, SCRIBBLE, SIZE);
	while (reset_a_socket(0))
		;
	rig_done(&pair.initiator, &read);
	op_finish(&read);
	rig_same(pair.local, pair.expected, MIB);
	rig_equal(rig_counter(&pair.target, "retransmits"), 1);
	pair_close(&pair);
}

/* The initiator has not acknowledged so little, and the target still refers to it. */
RIG_TEST(bulk, of_a_finished_read_may_be_unmapped_before_its_region_closes, ALONE)
{
	struct pair pair;
	struct op read;

	pair_open(&pair, rig);
	read = transfer(&pair, OP_READ, LARGE);
	op_run(&pair.initiator, &read);
	rig_equal(rig_counter(&pair.target, "bytes_borrowed"), LARGE);
	rig_ok(munmap(pair.memory, SIZE));
	pair.memory = NULL;
	rig_region_close(&pair.region);
	while (reset_a_socket(0))
		;
	pair_close(&pair);
}

RIG_TEST(bulk, of_a_read_may_change_once_the_target_has_counted_it, ALONE,
	 .ep.caps = FI_RMA | FI_ATOMIC | FI_FENCE | FI_RMA_EVENT)
{
	struct fid_cntr *reads;
	struct pair pair;
	struct op read;

	pair_open(&pair, rig);
	reads = cntr_open(&pair.target, FI_WAIT_NONE);
	rig_ok(fi_ep_bind(pair.target.fid, &reads->fid, FI_REMOTE_READ));
	memcpy(pair.memory, pair.expected, SIZE);
	read = transfer(&pair, OP_READ, SIZE);
	op_post(&pair.initiator, &read);
	rig_while(!fi_cntr_read(reads))
		drive(&pair.initiator);
	memset(pair.memory, SCRIBBLE, SIZE);
	rig_done(&pair.initiator, &read);
	op_finish(&read);
	rig_same(pair.local, pair.expected, SIZE);
	rig_equal(rig_counter(&pair.target, "bytes_borrowed"), 0);
	rig_close(pair.target.fid);
	close_fid(reads);
	pair_free(&pair);
}

RIG_TEST(bulk, of_a_fetch_fills_whole_fragments, ALONE)
{
	struct pair pair;
	struct op swap;

	pair_open(&pair, rig);
	memcpy(pair.memory, pair.expected, MIB);
	swap = transfer(&pair, OP_FETCH, MIB);
	swap.source = pair.expected + MIB;
	swap.datatype = FI_UINT64;
	swap.op = FI_ATOMIC_WRITE;
	op_run(&pair.initiator, &swap);
	rig_same(pair.local, pair.expected, MIB);
	rig_same(pair.memory, pair.expected + MIB, MIB);
	pair_close(&pair);
}

/* Each completes in its call, and then its buffer is the caller's again. */
static void send_series(struct pair *pair, size_t size, size_t count)
{
	struct iovec iov = { pair->local, size };
	struct fi_msg_tagged msg = {
		.msg_iov = &iov, .iov_count = 1, .addr = pair->to.addr, .context = pair
	};

	for (size_t i = 0; i < count; i++) {
		post_receive(&pair->target, pair->memory + i * size, size, FI_ADDR_UNSPEC, 0);
		memcpy(pair->local, pair->expected + i * size, size);
		rig_ok(fi_tsendmsg(pair->initiator.fid, &msg, FI_COMPLETION | FI_MORE));
		memset(pair->local, SCRIBBLE, size);
	}
}

RIG_TEST(bulk, of_a_batch_arrives_once_and_as_it_was_over_a_reset, ALONE)
{
	const size_t count = 4;
	struct pair pair;

	pair_open(&pair, rig);
	pass_message(&pair.initiator, pair.to.addr, &pair.target, FI_ADDR_UNSPEC);
	for (size_t size = 1; size <= 16 * KIB; size *= 4) {
		uint64_t reconnects = rig_counter(&pair.initiator, "reconnects");

		rig_fill(pair.expected, count * size, size);
		send_series(&pair, size, count);
		while (reset_a_socket(0))
			;
		for (size_t i = 0; i < count; i++) {
			rig_done(&pair.initiator, &pair);
			rig_done(&pair.target, pair.memory + i * size);
		}
		rig_same(pair.memory, pair.expected, count * size);
		pass_message(&pair.initiator, pair.to.addr, &pair.target, FI_ADDR_UNSPEC);
		rig_true(rig_counter(&pair.initiator, "reconnects") > reconnects);
	}
	rig_true(rig_counter(&pair.initiator, "batched"));
	rig_equal(rig_counter(&pair.target, "unexpected"), 0);
	pair_close(&pair);
}

RIG_TEST(bulk, of_a_lone_message_goes_whole_and_of_a_stream_by_rendezvous, ALONE)
{
	const size_t count = 4, size = 256 * KIB;
	struct pair pair;

	pair_open(&pair, rig);
	for (uint64_t round = 1; round <= 3; round++) {
		for (size_t i = 0; i < count; i++) {
			post_receive(&pair.target, pair.memory + i * size, size, FI_ADDR_UNSPEC, 0);
			rig_ok(fi_tsend(pair.initiator.fid, pair.expected + i * size, size, NULL,
					pair.to.addr, 0, &pair));
		}
		rig_drain(&pair.initiator, count);
		rig_drain(&pair.target, count);
		rig_same(pair.memory, pair.expected, count * size);
		rig_equal(rig_counter(&pair.initiator, "send_eager"), round);
		rig_equal(rig_counter(&pair.initiator, "send_rendezvous"), round * (count - 1));
		rig_fill(pair.expected, count * size, 1 + round);
	}
	pair_close(&pair);
}

#define WHOLE (256 * KIB - 3)

/* So narrow that a message needs several turns of both sides. */
static void narrow_pair_open(struct pair *pair, struct rig *rig)
{
	pair_open(pair, rig);
	narrow_sockets();
}

static void send_whole(struct pair *pair, uint64_t flags)
{
	struct iovec iov = { pair->expected, WHOLE };
	struct fi_msg_tagged msg = {
		.msg_iov = &iov, .iov_count = 1, .addr = pair->to.addr, .context = pair
	};

	rig_ok(fi_tsendmsg(pair->initiator.fid, &msg, FI_COMPLETION | flags));
}

static void await_part_in_place(struct pair *pair)
{
	uint64_t landed = rig_counter(&pair->target, "bytes_in_place");

	rig_while(rig_counter(&pair->target, "bytes_in_place") == landed) {
		drive(&pair->initiator);
		drive(&pair->target);
	}
	rig_true(rig_counter(&pair->target, "bytes_in_place") - landed < WHOLE / 4 * 3);
}

RIG_TEST(bulk, of_an_eager_message_lands_in_its_receive_also_over_a_reset, ALONE)
{
	static const uint64_t levels[] = { 0, FI_DELIVERY_COMPLETE, FI_MATCH_COMPLETE };

	for (size_t i = 0; i < 2 * RIG_COUNT(levels); i++) {
		struct iovec pieces[2];
		struct pair pair;

		narrow_pair_open(&pair, rig);
		pieces[0] = (struct iovec){ pair.memory, 1001 };
		pieces[1] = (struct iovec){ pair.memory + 1001, WHOLE };
		rig_ok(fi_trecvv(pair.target.fid, pieces, NULL, 2, FI_ADDR_UNSPEC, 0, 0, pieces));
		send_whole(&pair, levels[i / 2]);
		await_part_in_place(&pair);
		while (i % 2 && reset_a_socket(0))
			;
		rig_equal(rig_done(&pair.target, pieces).len, WHOLE);
		rig_done(&pair.initiator, &pair);
		rig_same(pair.memory, pair.expected, WHOLE);
		rig_equal(pair.memory[WHOLE], 0);
		rig_equal(rig_counter(&pair.initiator, "send_rendezvous"), 0);
		pair_close(&pair);
	}
}

RIG_TEST(bulk, of_an_eager_message_does_not_land_in_a_receive_that_is_too_short, ALONE)
{
	struct pair pair;

	narrow_pair_open(&pair, rig);
	post_receive(&pair.target, pair.memory, WHOLE - 1, FI_ADDR_UNSPEC, 0);
	send_whole(&pair, 0);
	rig_equal(rig_failed(&pair.target, pair.memory, FI_ETRUNC).olen, 1);
	rig_done(&pair.initiator, &pair);
	rig_same(pair.memory, pair.expected, WHOLE - 1);
	rig_equal(pair.memory[WHOLE - 1], 0);
	rig_equal(rig_counter(&pair.target, "bytes_in_place"), 0);
	pair_close(&pair);
}

static void send_from_window(struct rig *rig, void *arg)
{
	struct rig_ep *ep = &rig->ep;

	narrow_sockets();
	rig_ok(fi_tsend(ep->fid, ep->window.memory, WHOLE, NULL, ep->peer[0].addr, 0, NULL));
}

RIG_TEST(bulk, of_an_eager_message_fails_its_receive_if_the_sender_dies_half_way, .ranks = 2)
{
	struct rig_ep *ep = &rig->ep;
	char *buffer = ep->window.memory;
	uint64_t landed;

	/* The credit grows, so that the last message leaves within its call. */
	for (int i = 0; i < 4; i++) {
		op_works(ep, rig->remote);
		narrow_sockets();
		post_receive(ep, buffer, WHOLE, FI_ADDR_UNSPEC, 0);
		landed = rig_counter(ep, "bytes_in_place");
		rig_call(rig, 1, send_from_window, NULL, 0);
		if (i < 3)
			rig_done(ep, buffer);
	}
	rig_stop(rig, 1);
	rig_while(rig_counter(ep, "bytes_in_place") == landed)
		drive(ep);
	rig_kill(rig, 1);
	rig_equal(await_error(ep, buffer, "closed or died"), FI_ECONNRESET);
}

RIG_TEST(bulk, that_is_filling_a_shared_receive_reports_it_when_its_endpoint_closes, ALONE)
{
	static const size_t sizes[] = { WHOLE, SIZE };

	for (size_t i = 0; i < RIG_COUNT(sizes); i++) {
		struct fid_ep *shared, *sharer;
		struct fi_cq_err_entry entry;
		char name[sizeof(rig->ep.name)];
		struct pair pair;
		fi_addr_t to;

		pair_open(&pair, rig);
		rig_ok(fi_srx_context(pair.target.domain, pair.target.info->rx_attr, &shared,
				      NULL));
		sharer = endpoint_open(&pair.target, pair.target.cq);
		rig_ok(fi_ep_bind(sharer, &shared->fid, 0));
		rig_ok(fi_enable(sharer));
		rig_ok(fi_getname(&sharer->fid, name, &(size_t){ sizeof(name) }));
		rig_equal(fi_av_insert(pair.initiator.av, name, 1, &to, 0, NULL), 1);
		rig_ok(fi_trecv(shared, pair.memory, SIZE, NULL, FI_ADDR_UNSPEC, 0, 0, shared));
		rig_ok(fi_tinject(pair.initiator.fid, name, 1, to, 0));
		rig_done(&pair.target, shared);
		narrow_sockets();

		rig_ok(fi_trecv(shared, pair.memory, SIZE, NULL, FI_ADDR_UNSPEC, 0, 0, shared));
		rig_ok(fi_tsend(pair.initiator.fid, pair.expected, sizes[i], NULL, to, 0, &pair));
		await_part_in_place(&pair);
		close_fid(sharer);
		/* The sender's service thread may have got the rest there while the close lingered. */
		entry = rig_next(&pair.target);
		rig_true(entry.op_context == shared);
		if (entry.err)
			rig_equal(entry.err, FI_ECANCELED);
		else
			rig_same(pair.memory, pair.expected, sizes[i]);
		close_fid(shared);
		pair_free(&pair);
	}
}
