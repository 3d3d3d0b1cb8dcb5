#include <weft/base/clock.h>
#include "copy_nt.h"

#ifdef __x86_64__
#include <emmintrin.h>

enum {
	/* The first copy of each period is timed with plain stores, and the second streamed. */
	PERIOD = 64,
	TRIALS = 2,
	/* One trial that was interrupted does not change the way. */
	VOTES_MAX = 3,
	VOTES_TO_STREAM = 2,
	/* What the reader waits for memory before the first streamed line comes, in nanoseconds. */
	MEMORY_DELAY = 300,
	/*
	 * Above this step, libc changes to the processor's string copy. That needs no lines fetched
	 * for it, but is slow to start, and so is kept for long messages.
	 */
	VECTOR_STEP = 2048,
	VECTORS_MAX = 6 << 10,
};

/* Only whole lines are streamed: memory would have to be read to merge a part of one. */
struct stream {
	_Alignas(WEFT_CACHE_LINE) char line[WEFT_CACHE_LINE];
	size_t gathered;
	char *to;
};

static inline char *stream_line(char *to, const char *from)
{
#pragma GCC unroll 4
	for (size_t at = 0; at < WEFT_CACHE_LINE; at += sizeof(__m128i))
		_mm_stream_si128((void *)(to + at), _mm_loadu_si128((const void *)(from + at)));
	return to + WEFT_CACHE_LINE;
}

static void stream_piece(struct stream *stream, const char *from, size_t length)
{
	size_t lead = weft_min(length, -stream->gathered % WEFT_CACHE_LINE);
	char *to = stream->to;

	if (!length)
		return;
	memcpy(stream->line + stream->gathered, from, lead);
	stream->gathered += lead;
	if (stream->gathered % WEFT_CACHE_LINE)
		return;
	if (stream->gathered)
		to = stream_line(to, stream->line);
	for (from += lead, length -= lead; length >= WEFT_CACHE_LINE; length -= WEFT_CACHE_LINE) {
		to = stream_line(to, from);
		from += WEFT_CACHE_LINE;
	}
	memcpy(stream->line, from, length);
	stream->gathered = length;
	stream->to = to;
}

static void copy_streaming(char *to, const struct weft_message *message)
{
	struct stream stream = { .to = to };

	stream_piece(&stream, message->hdr, message->hdr_length);
	for (size_t i = 0; i < message->count; i++)
		stream_piece(&stream, message->pieces[i].iov_base, message->pieces[i].iov_len);
	if (stream.gathered)
		stream_line(stream.to, stream.line);
	/* These stores are not ordered before the one that announces the message. */
	_mm_sfence();
}

static void copy_cached(char *to, const struct weft_message *message)
{
	if (message->length > VECTORS_MAX) {
		shm_copy_plainly(to, message);
		return;
	}
	to = weft_copy(to, message->hdr, message->hdr_length);
	for (size_t i = 0; i < message->count; i++) {
		const struct iovec *piece = &message->pieces[i];

		for (size_t at = 0; at < piece->iov_len; at += VECTOR_STEP)
			to = weft_copy(to, (const char *)piece->iov_base + at,
				       weft_min(piece->iov_len - at, VECTOR_STEP));
	}
}

static uint32_t cost_of(void (*copy)(char *, const struct weft_message *), char *to,
			const struct weft_message *message, uint64_t delay)
{
	uint64_t start = weft_now() - delay;

	copy(to, message);
	_mm_mfence();
	return (uint32_t)weft_min((weft_now() - start) * 1024 / message->length, UINT32_MAX);
}

/* The reader gains or loses as the writer does. */
static void vote(struct shm_filler *filler, uint64_t streaming_cost)
{
	if (streaming_cost < filler->plain_cost)
		filler->votes += filler->votes < VOTES_MAX;
	else
		filler->votes -= filler->votes > 0;
}

bool weft_shm_fill(struct shm_filler *filler, char *to, const struct weft_message *message)
{
	unsigned int turn = filler->copies++ % PERIOD;
	bool streams = turn < TRIALS ? turn : filler->votes >= VOTES_TO_STREAM;

	if (turn >= TRIALS)
		(streams ? copy_streaming : copy_cached)(to, message);
	else if (streams)
		vote(filler, cost_of(copy_streaming, to, message, MEMORY_DELAY));
	else
		filler->plain_cost = cost_of(copy_cached, to, message, 0);
	return streams;
}

bool weft_shm_fill_wants_lines(const struct shm_filler *filler, size_t length)
{
	return length <= VECTORS_MAX && filler->copies % PERIOD >= TRIALS &&
	       filler->votes < VOTES_TO_STREAM;
}
#else
bool weft_shm_fill(struct shm_filler *filler, char *to, const struct weft_message *message)
{
	shm_copy_plainly(to, message);
	return false;
}

bool weft_shm_fill_wants_lines(const struct shm_filler *filler, size_t length)
{
	return true;
}
#endif
