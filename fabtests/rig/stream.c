#include <stdlib.h>
#include <string.h>
#include "stream.h"

void stream_open(struct stream *stream, struct rig_ep *from, struct rig_ep *to, size_t size_max)
{
	*stream = (struct stream){
		.from = from,
		.to = to,
		.remote = rig_insert_ep(from, to),
		.size_max = size_max,
		.seed = 1,
		.out = rig_alloc((STREAM_DEPTH + 1) * size_max),
		.in = rig_alloc((STREAM_DEPTH + 1) * size_max),
	};
}

void stream_close(struct stream *stream)
{
	free(stream->out);
	free(stream->in);
}

static size_t random_size(struct stream *stream)
{
	size_t most = stream->size_max >> rig_random(&stream->seed) % 12;

	return 1 + rig_random(&stream->seed) % most;
}

static void await_successes(struct stream *stream, size_t count,
			    void (*disturb)(struct stream *stream))
{
	struct fi_cq_err_entry entry;

	rig_wait_for("a round's operations", count) {
		if (disturb)
			disturb(stream);
		if (!rig_poll(stream->from, &entry) && !rig_poll(stream->to, &entry)) {
			rig_idle();
			continue;
		}
		rig_check(!entry.err, "an operation failed: %s",
			  fi_cq_strerror(stream->from->cq, entry.prov_errno, entry.err_data, NULL,
					 0));
		count--;
	}
}

void stream_round(struct stream *stream, void (*disturb)(struct stream *stream))
{
	const struct rig_remote *to = &stream->remote;
	struct word_op adds[STREAM_DEPTH];
	struct rig_ep *ep = stream->from;
	size_t sizes[STREAM_DEPTH + 1];
	unsigned int olds = 0;

	for (size_t i = 0; i <= STREAM_DEPTH; i++) {
		char *out = stream->out + i * stream->size_max,
		     *in = stream->in + i * stream->size_max;

		sizes[i] = random_size(stream);
		rig_fill(out, sizes[i], rig_random(&stream->seed));
		memset(in, 0, sizes[i]);
		if (i < STREAM_DEPTH) {
			post_receive(stream->to, in, sizes[i], FI_ADDR_UNSPEC, 0);
			rig_post(ep, fi_tsend(ep->fid, out, sizes[i], NULL, to->addr, 0, out));
			op_post(ep, op_word(&adds[i], OP_FETCH, to, 0, 1));
			continue;
		}
		rig_post(ep, fi_write(ep->fid, out, sizes[i], NULL, to->addr, to->base + WORD,
				      to->key, out));
		rig_post(ep, fi_read(ep->fid, in, sizes[i], NULL, to->addr, to->base + WORD,
				     to->key, in));
	}
	await_successes(stream, 3 * STREAM_DEPTH + 2, disturb);

	for (size_t i = 0; i <= STREAM_DEPTH; i++)
		rig_same(stream->in + i * stream->size_max, stream->out + i * stream->size_max,
			 sizes[i]);
	for (size_t i = 0; i < STREAM_DEPTH; i++) {
		uint64_t old = adds[i].result - stream->rounds * STREAM_DEPTH;

		rig_true(old < STREAM_DEPTH);
		olds |= 1U << old;
	}
	rig_equal(olds, (1U << STREAM_DEPTH) - 1);
	stream->rounds++;
}
