#include <poll.h>
#include <sys/eventfd.h>
#include <weft/base/poller.h>
#include "unit.h"

static struct weft_poller poller;
static struct weft_watch watches[2];
static int fds[2], calls[2];

static void count_call(struct weft_watch *watch, uint32_t events)
{
	calls[watch - watches]++;
}

static void remove_both(struct weft_watch *watch, uint32_t events)
{
	count_call(watch, events);
	for (int i = 0; i < 2; i++)
		weft_poller_remove(&poller, fds[i], &watches[i]);
}

static void open_poller(void)
{
	cr_assert_eq(weft_poller_open(&poller), 0);
	for (int i = 0; i < 2; i++) {
		fds[i] = eventfd(0, 0);
		watches[i].ready = count_call;
		cr_assert_eq(weft_poller_add(&poller, fds[i], EPOLLIN, &watches[i]), 0);
	}
}

static bool set_is_readable(void)
{
	return poll(&(struct pollfd){ .fd = poller.fd, .events = POLLIN }, 1, 0) == 1;
}

TestSuite(poller, .init = open_poller);

Test(poller, calls_only_the_ready_watch)
{
	cr_assert_not(set_is_readable());
	eventfd_write(fds[1], 1);
	cr_assert(set_is_readable());
	weft_poller_dispatch(&poller);
	cr_assert_eq(calls[0], 0);
	cr_assert_eq(calls[1], 1);
}

Test(poller, follows_a_change_of_events_and_of_watch)
{
	cr_assert_eq(weft_poller_change(&poller, fds[0], EPOLLOUT, NULL), 0);
	cr_assert(set_is_readable());
	weft_poller_dispatch(&poller);
	cr_assert_eq(calls[0], 0);
}

Test(poller, skips_a_watch_removed_in_the_same_batch)
{
	for (int i = 0; i < 2; i++) {
		watches[i].ready = remove_both;
		eventfd_write(fds[i], 1);
	}
	weft_poller_dispatch(&poller);
	cr_assert_eq(calls[0] + calls[1], 1);
	cr_assert_not(set_is_readable());
}
