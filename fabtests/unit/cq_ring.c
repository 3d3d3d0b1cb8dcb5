/* The completion queue's circle of entries. */
#include <pthread.h>
#include <sched.h>
#include <weft/proto/cq_ring.h>
#include "unit.h"

static struct weft_cq_ring queue;

static void open_queue(void)
{
	weft_cq_ring_init(&queue);
}

static void close_queue(void)
{
	weft_cq_ring_fini(&queue);
}

TestSuite(cq_ring, .init = open_queue, .fini = close_queue, .timeout = UNIT_TIMEOUT);

static void push(uint64_t number, int error)
{
	struct weft_completion completion = { .context = &queue, .tag = number, .error = error };

	completion.source = number;
	completion.detail = error ? strdup("why") : NULL;
	weft_cq_ring_push(&queue, &completion);
}

static ssize_t read_tagged(struct fi_cq_tagged_entry *entries, size_t count, fi_addr_t *sources)
{
	return weft_cq_ring_read(&queue, entries, sizeof(*entries), count, sources);
}

Test(cq_ring, keeps_order_while_it_wraps_and_grows)
{
	uint64_t seed = 3, pushed = 0, taken = 0;
	struct fi_cq_tagged_entry entries[16];
	fi_addr_t sources[16];
	size_t reserved = 0;

	for (int step = 0; step < 5000; step++) {
		size_t more = next_random(&seed) % 20, wanted = next_random(&seed) % 16 + 1;
		size_t expected;

		cr_assert_eq(weft_cq_ring_reserve(&queue, more), 0);
		reserved += more;
		for (size_t left = next_random(&seed) % (reserved + 1); left; left--, reserved--)
			push(pushed++, 0);

		expected = weft_min(wanted, pushed - taken);
		cr_assert_eq(read_tagged(entries, wanted, sources),
			     expected ? (ssize_t)expected : -FI_EAGAIN);
		for (size_t i = 0; i < expected; i++, taken++)
			cr_assert(entries[i].tag == taken && sources[i] == taken);
	}
	cr_assert_gt(pushed - taken, 1000);
}

Test(cq_ring, holds_an_error_in_its_place)
{
	struct fi_cq_tagged_entry entries[4];
	struct weft_completion error;

	cr_assert_eq(weft_cq_ring_reserve(&queue, 4), 0);
	push(0, 0);
	push(1, FI_EIO);
	push(2, 0);
	/* Left for the queue to free. */
	push(3, FI_EIO);

	cr_assert_not(weft_cq_ring_read_error(&queue, &error));
	cr_assert_eq(read_tagged(entries, 4, NULL), 1);
	cr_assert_eq(read_tagged(entries, 4, NULL), -FI_EAVAIL);
	cr_assert(weft_cq_ring_read_error(&queue, &error));
	cr_assert(error.tag == 1 && error.error == FI_EIO);
	cr_assert_str_eq(error.detail, "why");
	free(error.detail);
	cr_assert_eq(read_tagged(NULL, 0, NULL), 0);
	cr_assert_eq(read_tagged(entries, 4, NULL), 1);
	cr_assert_eq(entries[0].tag, 2);
}

Test(cq_ring, writes_no_more_than_the_format_holds)
{
	void *contexts[3] = { NULL };

	cr_assert_eq(weft_cq_ring_reserve(&queue, 2), 0);
	push(1, 0);
	push(2, 0);
	cr_assert_eq(weft_cq_ring_read(&queue, contexts, sizeof(struct fi_cq_entry), 3, NULL), 2);
	cr_assert(contexts[0] == &queue && contexts[1] == &queue && !contexts[2]);
}

Test(cq_ring, reuses_room_that_was_given_back)
{
	size_t size;

	cr_assert_eq(weft_cq_ring_reserve(&queue, 100), 0);
	size = queue.size;
	weft_cq_ring_unreserve(&queue, 100);
	cr_assert_eq(weft_cq_ring_reserve(&queue, 100), 0);
	cr_assert_eq(queue.size, size);
	cr_assert_eq(weft_cq_ring_reserve(&queue, SIZE_MAX), -FI_ENOMEM);
	cr_assert_eq(queue.promised, 100);
}

Test(cq_ring, shrinks_after_a_burst)
{
	struct fi_cq_tagged_entry entry;

	cr_assert_eq(weft_cq_ring_reserve(&queue, 5000), 0);
	for (uint64_t i = 0; i < 5000; i++)
		push(i, 0);
	for (uint64_t i = 0; i < 5000; i++) {
		if (i == 4990)
			cr_assert_eq(weft_cq_ring_reserve(&queue, 1), 0);
		cr_assert(read_tagged(&entry, 1, NULL) == 1 && entry.tag == i);
	}
	cr_assert_lt(queue.size, 200);
}

Test(cq_ring, is_read_without_its_lock_while_empty)
{
	struct fi_cq_tagged_entry entry;
	struct weft_completion error;

	weft_lock(&queue.read_lock);
	cr_assert_eq(read_tagged(&entry, 1, NULL), -FI_EAGAIN);
	cr_assert_not(weft_cq_ring_read_error(&queue, &error));
	weft_unlock(&queue.read_lock);
}

enum {
	EACH_WRITER = 30000
};

static void *write_bursts(void *argument)
{
	struct weft_owner_lock *owner = *(struct weft_owner_lock **)argument;
	uint64_t seed = 5;

	for (uint64_t number = 0; number < EACH_WRITER;) {
		size_t burst = weft_min(next_random(&seed) % 400, EACH_WRITER - number);

		weft_owner_enter(owner);
		if (!weft_cq_ring_reserve(&queue, burst)) {
			while (burst--)
				weft_cq_ring_push(&queue,
						  &(struct weft_completion){ .context = argument,
									     .tag = number++ });
		}
		weft_owner_exit(owner);
		sched_yield();
	}
	return NULL;
}

Test(cq_ring, loses_nothing_when_a_second_writer_joins_one_that_takes_no_lock)
{
	static struct weft_owner_lock locks[2], *owners[] = { &locks[0], &locks[1] };
	uint64_t expected[2] = { 0 };
	struct fi_cq_tagged_entry entry;
	pthread_t writers[2];
	size_t started = 0;

	queue.wait.serialised = true;
	while (expected[0] + expected[1] < UINT64_C(2) * EACH_WRITER) {
		if (started < 2 && expected[0] >= started * EACH_WRITER / 2) {
			weft_owner_enter(owners[started]);
			weft_cq_ring_join(&queue, &owners[started]);
			weft_owner_exit(owners[started]);
			cr_assert_eq(queue.has_one_writer, !started);
			cr_assert_eq(pthread_create(&writers[started], NULL, write_bursts,
						    &owners[started]),
				     0);
			started++;
		}
		if (read_tagged(&entry, 1, NULL) != 1)
			sched_yield();
		else if (entry.tag != expected[entry.op_context == &owners[1]]++)
			cr_assert_fail("an entry is lost or out of order");
	}
	while (started)
		pthread_join(writers[--started], NULL);
}
