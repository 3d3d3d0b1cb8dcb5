/* Millions of messages that nobody has asked for yet. */
#include <malloc.h>
#include <stdio.h>
#include "rig/group.h"

#define MILLION 1000000
#define MIB_OF(count) ((size_t)(count) << 20)
#define LIMIT MIB_OF(64)
#define WAITING_MAX (1 << 20)

/* Each has its number for a tag, and in its first word. */
static ssize_t inject(uint64_t number, size_t size)
{
	uint64_t words[32] = { number };
	ssize_t status;

	rig_while((status = fi_tinject(group.sender->ep->fid, words, size, group.sender->to.addr,
				       number)) == -FI_EAGAIN)
		group_poll();
	return status;
}

static void receive_all(uint64_t first, uint64_t end, size_t size)
{
	static uint64_t words[256][32];

	for (uint64_t number = first; number < end;) {
		size_t count = end - number < RIG_COUNT(words) ? end - number : RIG_COUNT(words);

		for (size_t i = 0; i < count; i++)
			rig_ok(fi_trecv(group.receiver->fid, words[i], size, NULL, FI_ADDR_UNSPEC,
					number + i, 0, NULL));
		rig_drain(group.receiver, count);
		for (size_t i = 0; i < count; i++)
			rig_equal(words[i][0], number++);
	}
}

/* Pools map their memory, so the heap's figures do not show it. */
static size_t memory_used(void)
{
	FILE *status = fopen("/proc/self/status", "re");
	char line[256];

	malloc_trim(0);
	while (fgets(line, sizeof(line), status) && !strstr(line, "RssAnon:"))
		;
	fclose(status);
	return strtoul(strchr(line, ':') + 1, NULL, 10) * KIB;
}

static void check_million(size_t size, size_t most)
{
	size_t before = memory_used();

	for (uint64_t number = 0; number < MILLION; number++)
		rig_ok(inject(number, size));
	receive_all(MILLION - 1, MILLION, size);
	rig_check(memory_used() - before < most, "they take %zu MiB",
		  (memory_used() - before) >> 20);
	rig_true(receiver_count("unexpected_bytes") <= LIMIT);
	receive_all(0, MILLION - 1, size);
	rig_equal(receiver_count("unexpected_bytes"), 0);
	rig_wait_for("the memory to be given back", memory_used() > before + MIB_OF(20))
		group_poll();
}

RIG_TEST(flood, of_words_takes_about_the_limit, .senders = 1)
{
	check_million(8, LIMIT * 5 / 4);
	rig_equal(sender_count("sends_held"), 0);
}

/* 245 MiB of that is payload. On tcp, up to 8 MiB each way are kept for a reconnect. */
RIG_TEST(flood, of_injects_takes_little_more_than_its_payload_and_the_last_is_found, .senders = 1)
{
	check_million(256, MIB_OF(384));
	rig_true(sender_count("sends_held") > MILLION / 2);
}

RIG_TEST(flood, ends_at_the_limit_with_an_error_and_loses_nothing, .senders = 1,
	 .env = "FI_WEFT_UNEXPECTED_LIMIT=1M")
{
	uint64_t count = 0;
	ssize_t status;

	while (!(status = inject(count, 8)))
		rig_true(++count < 2 * (uint64_t)WAITING_MAX);
	rig_equal(status, -FI_ENOSPC);
	rig_true(sender_count("sends_held") >= WAITING_MAX);
	receive_all(0, count, 8);
	rig_ok(inject(count, 8));
	receive_all(count, count + 1, 8);
}
