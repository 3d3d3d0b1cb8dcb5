#include <inttypes.h>
#include <string.h>
#include <strings.h>
#include <rdma/fi_atomic.h>
#include <rdma/fi_rma.h>
#include <rdma/fi_tagged.h>
#include "command/command.h"
#include "workload.h"

#define TAG 1
#define WORD sizeof(uint64_t)
/* A write or add is timed until the target has it, which a plain completion does not mean. */
#define DELIVERED (FI_COMPLETION | FI_DELIVERY_COMPLETE)

static _Noreturn void wrong_word(const struct traffic *traffic, const char *what, uint64_t found,
				 uint64_t expected)
{
	worker_fail(FI_ECRC, "wrong data: with %s, %s %#" PRIx64 ", not %#" PRIx64,
		    traffic->round.workload->plural, what, found, expected);
}

static void compare_slots(const struct traffic *traffic, size_t slots, size_t size)
{
	const struct buffers *buffers = &traffic->buffers;

	for (size_t offset = 0; offset < slots * buffers->stride; offset += buffers->stride) {
		size_t at = 0;

		if (!memcmp(buffers->sink + offset, buffers->source + offset, size))
			continue;
		while (at < size - 1 && buffers->sink[offset + at] == buffers->source[offset + at])
			at++;
		worker_fail(FI_ECRC,
			    "wrong data: with %s of %zu bytes, byte %zu is not what was sent",
			    traffic->round.workload->plural, size, at);
	}
}

static void verify_copies(const struct traffic *traffic)
{
	compare_slots(traffic, traffic->round.window, traffic->round.size);
}

static size_t answer_size(const struct traffic *traffic)
{
	return traffic->round.echo ? traffic->round.size : 1;
}

static void verify_answer(const struct traffic *traffic)
{
	compare_slots(traffic, 1, answer_size(traffic));
}

/* Small ones are injected, as MPI does. */
static void send_slot(struct traffic *traffic, size_t slot, size_t size)
{
	const struct buffers *buffers = &traffic->buffers;
	const char *data = buffers->source + slot * buffers->stride;
	bool tagged = traffic->round.workload->caps & FI_TAGGED;
	struct endpoint *endpoint = traffic->endpoint;

	if (size <= endpoint->info->tx_attr->inject_size) {
		if (tagged)
			POST(endpoint, fi_tinject(endpoint->ep, data, size, endpoint->peer, TAG));
		else
			POST(endpoint, fi_inject(endpoint->ep, data, size, endpoint->peer));
		return;
	}
	endpoint->pending++;
	if (tagged)
		POST(endpoint, fi_tsend(endpoint->ep, data, size, buffers->descriptor,
					endpoint->peer, TAG, &buffers->sends[slot]));
	else
		POST(endpoint, fi_send(endpoint->ep, data, size, buffers->descriptor,
				       endpoint->peer, &buffers->sends[slot]));
}

static void receive_slot(struct traffic *traffic, size_t slot, size_t size)
{
	const struct buffers *buffers = &traffic->buffers;
	char *room = buffers->sink + slot * buffers->stride;
	struct endpoint *endpoint = traffic->endpoint;

	endpoint->pending++;
	if (traffic->round.workload->caps & FI_TAGGED)
		POST(endpoint, fi_trecv(endpoint->ep, room, size, buffers->descriptor,
					FI_ADDR_UNSPEC, TAG, 0, &buffers->receives[slot]));
	else
		POST(endpoint, fi_recv(endpoint->ep, room, size, buffers->descriptor,
				       FI_ADDR_UNSPEC, &buffers->receives[slot]));
}

static void send_batch(struct traffic *traffic, uint64_t batch)
{
	for (size_t slot = 0; slot < traffic->round.window; slot++)
		send_slot(traffic, slot, traffic->round.size);
	receive_slot(traffic, 0, answer_size(traffic));
	endpoint_drain(traffic->endpoint);
}

static void expect_batch(struct traffic *traffic)
{
	for (size_t slot = 0; slot < traffic->round.window; slot++)
		receive_slot(traffic, slot, traffic->round.size);
}

/* An echo leaves before the next receive is posted; a stream must find its receives waiting. */
static void answer_batches(struct traffic *traffic)
{
	for (uint64_t left = traffic->round.batches; left--;) {
		endpoint_drain(traffic->endpoint);
		if (left && !traffic->round.echo)
			expect_batch(traffic);
		send_slot(traffic, 0, answer_size(traffic));
		if (left && traffic->round.echo)
			expect_batch(traffic);
	}
	endpoint_drain(traffic->endpoint);
}

static void write_batch(struct traffic *traffic, uint64_t batch)
{
	struct buffers *buffers = &traffic->buffers;
	struct endpoint *endpoint = traffic->endpoint;

	for (size_t slot = 0; slot < traffic->round.window; slot++) {
		size_t offset = slot * buffers->stride, size = traffic->round.size;
		struct iovec local = { buffers->source + offset, size };
		struct fi_rma_iov remote = { buffers->remote_sink + offset, size, buffers->key };
		struct fi_msg_rma write = {
			&local, &buffers->descriptor,  1, endpoint->peer, &remote,
			1,	&buffers->sends[slot], 0
		};

		endpoint->pending++;
		POST(endpoint, fi_writemsg(endpoint->ep, &write, DELIVERED));
	}
	endpoint_drain(endpoint);
}

static void read_batch(struct traffic *traffic, uint64_t batch)
{
	const struct buffers *buffers = &traffic->buffers;
	struct endpoint *endpoint = traffic->endpoint;

	for (size_t slot = 0; slot < traffic->round.window; slot++) {
		size_t offset = slot * buffers->stride;

		endpoint->pending++;
		POST(endpoint,
		     fi_read(endpoint->ep, buffers->sink + offset, traffic->round.size,
			     buffers->descriptor, endpoint->peer, buffers->remote_source + offset,
			     buffers->key, &buffers->sends[slot]));
	}
	endpoint_drain(endpoint);
}

static void add_batch(struct traffic *traffic, uint64_t batch)
{
	struct buffers *buffers = &traffic->buffers;
	struct endpoint *endpoint = traffic->endpoint;

	for (size_t slot = 0; slot < traffic->round.window; slot++) {
		size_t offset = slot * buffers->stride, count = traffic->round.size / WORD;
		struct fi_ioc local = { buffers->source + offset, count };
		struct fi_rma_ioc remote = { buffers->remote_sink + offset, count, buffers->key };
		struct fi_msg_atomic add = {
			&local, &buffers->descriptor,  1, endpoint->peer, &remote, 1, FI_UINT64,
			FI_SUM, &buffers->sends[slot], 0
		};

		endpoint->pending++;
		POST(endpoint, fi_atomicmsg(endpoint->ep, &add, DELIVERED));
	}
	endpoint_drain(endpoint);
}

static void verify_sums(const struct traffic *traffic)
{
	const struct buffers *buffers = &traffic->buffers;

	for (size_t offset = 0; offset < buffers->span; offset += buffers->stride) {
		const uint64_t *added = (const void *)(buffers->source + offset);
		const uint64_t *sums = (const void *)(buffers->sink + offset);

		for (size_t i = 0; i < traffic->round.size / WORD; i++) {
			if (sums[i] != added[i] * traffic->round.batches)
				wrong_word(traffic, "a sum is", sums[i],
					   added[i] * traffic->round.batches);
		}
	}
}

/* Each batch takes each slot's word from its own number to the next. */
static void count_batch(struct traffic *traffic, uint64_t batch)
{
	bool swap = traffic->round.workload == &workloads[WORKLOAD_COMPARE_SWAP];
	const struct buffers *buffers = &traffic->buffers;
	struct endpoint *endpoint = traffic->endpoint;
	void *descriptor = buffers->descriptor;

	for (size_t slot = 0; slot < traffic->round.window; slot++) {
		struct words *words = &buffers->words[slot];
		uint64_t target = buffers->remote_sink + slot * buffers->stride;

		words->operand = swap ? batch + 1 : 1;
		words->compare = batch;
		words->result = ~batch;
		endpoint->pending++;
		if (swap)
			POST(endpoint,
			     fi_compare_atomic(endpoint->ep, &words->operand, 1, descriptor,
					       &words->compare, descriptor, &words->result,
					       descriptor, endpoint->peer, target, buffers->key,
					       FI_UINT64, FI_CSWAP, &buffers->sends[slot]));
		else
			POST(endpoint, fi_fetch_atomic(endpoint->ep, &words->operand, 1, descriptor,
						       &words->result, descriptor, endpoint->peer,
						       target, buffers->key, FI_UINT64, FI_SUM,
						       &buffers->sends[slot]));
	}
	endpoint_drain(endpoint);
	for (size_t slot = 0; slot < traffic->round.window; slot++) {
		uint64_t fetched = buffers->words[slot].result;

		if (fetched != batch)
			wrong_word(traffic, "one fetched", fetched, batch);
	}
}

static void verify_counts(const struct traffic *traffic)
{
	const struct buffers *buffers = &traffic->buffers;

	for (size_t offset = 0; offset < buffers->span; offset += buffers->stride) {
		const uint64_t *count = (const void *)(buffers->sink + offset);

		if (*count != traffic->round.batches)
			wrong_word(traffic, "a word ends as", *count, traffic->round.batches);
	}
}

const struct workload workloads[WORKLOADS] = {
	[WORKLOAD_MSG] = { "msg", "messages", FI_MSG, "send_", .run_batch = send_batch,
			   .expect = expect_batch, .answer = answer_batches,
			   .verify = { verify_answer, verify_copies } },
	[WORKLOAD_TAGGED] = { "tagged", "tagged messages", FI_TAGGED, "send_",
			      .run_batch = send_batch, .expect = expect_batch,
			      .answer = answer_batches,
			      .verify = { verify_answer, verify_copies } },
	[WORKLOAD_WRITE] = { "write", "writes", FI_RMA, "rma_", .run_batch = write_batch,
			     .verify[FOLLOWER] = verify_copies },
	[WORKLOAD_READ] = { "read", "reads", FI_RMA, "rma_", .run_batch = read_batch,
			    .verify[LEADER] = verify_copies },
	[WORKLOAD_FETCH_ADD] = { "fetch-add", "fetch-adds", FI_ATOMIC, "atomic_", .one_word = true,
				 .run_batch = count_batch, .verify[FOLLOWER] = verify_counts },
	[WORKLOAD_COMPARE_SWAP] = { "compare-swap", "compare-swaps", FI_ATOMIC, "atomic_",
				    .one_word = true, .run_batch = count_batch,
				    .verify[FOLLOWER] = verify_counts },
	[WORKLOAD_ADD] = { "add", "atomic adds", FI_ATOMIC, "atomic_", .run_batch = add_batch,
			   .verify[FOLLOWER] = verify_sums },
};

const struct workload *workload_named(const char *name)
{
	for (size_t i = 0; i < WORKLOADS; i++) {
		if (!strcasecmp(name, workloads[i].name))
			return &workloads[i];
	}
	return NULL;
}

const char *workload_obstacle(const struct workload *workload, const struct endpoint *endpoint,
			      size_t size)
{
	size_t most = 0;
	int err;

	if (!(endpoint->caps & workload->caps))
		return "the provider lacks it";
	if (workload->caps != FI_ATOMIC)
		return size > endpoint->largest ? "too large for the provider" : NULL;
	if (size % WORD)
		return "not whole 8-byte words";
	if (workload == &workloads[WORKLOAD_ADD])
		err = fi_atomicvalid(endpoint->ep, FI_UINT64, FI_SUM, &most);
	else if (workload == &workloads[WORKLOAD_FETCH_ADD])
		err = fi_fetch_atomicvalid(endpoint->ep, FI_UINT64, FI_SUM, &most);
	else
		err = fi_compare_atomicvalid(endpoint->ep, FI_UINT64, FI_CSWAP, &most);
	if (err)
		return "the provider lacks it";
	return size / WORD > most ? "too large for the provider" : NULL;
}
