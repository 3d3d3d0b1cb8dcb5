/* Long messages into a ring, through the cache and past it. */
#include "link/shm/copy_nt.h"
#include "link/shm/layout.h"
#include "unit.h"

enum {
	LONGEST = SHM_MAX_PAYLOAD,
	ROOM = WEFT_HDR_MAX + LONGEST + 2 * WEFT_CACHE_LINE,
	UNTOUCHED = 0x5a,
	ROUNDS = 2000
};

#ifdef __x86_64__
#define CAN_STREAM true
#else
#define CAN_STREAM false
#endif

/* Pieces of any alignment. Many are empty or shorter than a line. */
static struct weft_message make_message(const char *source, struct iovec *pieces, uint64_t *seed)
{
	struct weft_message message = { .hdr = source + next_random(seed) % LONGEST,
					.hdr_length = next_random(seed) % WEFT_HDR_MAX + 1,
					.pieces = pieces,
					.count = next_random(seed) % WEFT_PIECES_MAX + 1 };
	size_t left = SHM_FILL_MIN + next_random(seed) % (LONGEST - SHM_FILL_MIN + 1);

	message.length = left;
	for (size_t i = 0; i < message.count; i++) {
		size_t limits[] = { 0, WEFT_CACHE_LINE, left };
		size_t most = weft_min(limits[next_random(seed) % ARRAY_SIZE(limits)], left);
		size_t length = i + 1 == message.count ? left : next_random(seed) % (most + 1);

		pieces[i].iov_base = length ? (char *)source + next_random(seed) % LONGEST : NULL;
		pieces[i].iov_len = length;
		left -= length;
	}
	return message;
}

Test(copy_nt, copies_any_message_either_way_and_stays_within_its_lines)
{
	static _Alignas(WEFT_CACHE_LINE) char source[2 * LONGEST], ring[ROOM], expected[ROOM];
	struct shm_filler filler = { 0 };
	uint64_t seed = 1;
	int streamed = 0;

	for (size_t i = 0; i < sizeof(source); i++)
		source[i] = (char)next_random(&seed);
	for (int round = 0; round < ROUNDS; round++) {
		struct iovec pieces[WEFT_PIECES_MAX];
		struct weft_message message = make_message(source, pieces, &seed);
		size_t length = message.hdr_length + message.length;
		size_t end = weft_align_up(length, WEFT_CACHE_LINE);

		memset(ring, UNTOUCHED, ROOM);
		memset(expected, UNTOUCHED, ROOM);
		shm_copy_plainly(expected, &message);
		/* Which way wins is up to the machine, so each is also chosen for it. */
		filler.votes = round % 2 ? 0 : UINT8_MAX;
		streamed += weft_shm_fill(&filler, ring, &message);
		if (memcmp(ring, expected, length) != 0 ||
		    memcmp(ring + end, expected + end, ROOM - end) != 0)
			cr_assert_fail("round %d", round);
	}
	cr_assert_eq(streamed > ROUNDS / 4, CAN_STREAM);
	cr_assert_lt(streamed, ROUNDS * 3 / 4);
}

Test(copy_nt, keeps_trying_the_way_that_has_lost)
{
	static _Alignas(WEFT_CACHE_LINE) char source[SHM_FILL_MIN], ring[ROOM];
	struct iovec piece = { source, sizeof(source) };
	struct weft_message message = { source, 8, &piece, 1, sizeof(source), 0, 0 };
	struct shm_filler filler = { 0 };

	for (int stretch = 0; stretch < 10; stretch++) {
		int streamed = 0;

		for (int i = 0; i < 100; i++)
			streamed += weft_shm_fill(&filler, ring, &message);
		cr_assert_eq(streamed > 0, CAN_STREAM);
		cr_assert_lt(streamed, 100);
	}
}
