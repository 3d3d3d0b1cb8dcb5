#include <linux/userfaultfd.h>
#include <poll.h>
#include <sys/syscall.h>
#include <unistd.h>
#include <rdma/fi_errno.h>
#include <weft/base/lock.h>
#include <weft/base/service.h>
#include "changes.h"
#include "reader.h"

/* The headers that weft is built against may be older than these. */
#ifndef SYS_close_range
#define SYS_close_range 436
#endif
#define UNSHARE_TABLE (1U << 1)

static void log_event(const struct uffd_msg *event)
{
	if (event->event == UFFD_EVENT_REMAP) {
		weft_changes_add(event->arg.remap.from,
				 event->arg.remap.from + event->arg.remap.len, false);
		weft_changes_add(event->arg.remap.to, event->arg.remap.to + event->arg.remap.len,
				 false);
	} else {
		weft_changes_add(event->arg.remove.start, event->arg.remove.end,
				 event->event == UFFD_EVENT_REMOVE);
	}
}

/* In a table of this thread's own, so that the program cannot close or replace them. */
static bool keep_only(unsigned int one, unsigned int other)
{
	unsigned int low = (unsigned int)weft_min(one, other);
	unsigned int high = (unsigned int)weft_max(one, other);

	if (syscall(SYS_close_range, high + 1, ~0U, UNSHARE_TABLE))
		return false;
	if (high > low + 1)
		syscall(SYS_close_range, low + 1, high - 1, 0);
	if (low)
		syscall(SYS_close_range, 0, low - 1, 0);
	return true;
}

/*
 * A thread that waits for this one may hold any lock, malloc's too. So this makes only raw system
 * calls, which no other library has wrapped.
 */
static void *read_events(void *argument)
{
	struct weft_reader *reader = argument;
	struct pollfd input = { .fd = reader->fd, .events = POLLIN };
	const uintptr_t doorbell = reader->doorbell;
	const int wake_fd = reader->wake_fd;
	const uint64_t one = 1;
	struct uffd_msg event;
	bool got;

	if (!keep_only((unsigned int)input.fd, (unsigned int)wake_fd)) {
		reader->tid = -1;
		return NULL;
	}
	pthread_setname_np(pthread_self(), "weft-uffd");
	reader->tid = (int)syscall(SYS_gettid);
	do {
		/* Under ulimit -n 0 it is refused. */
		if (syscall(SYS_ppoll, &input, 1L, NULL, NULL, 0L) < 0)
			weft_nap();
		weft_changes_begin();
		got = syscall(SYS_read, input.fd, &event, sizeof(event)) == sizeof(event);
		if (got)
			log_event(&event);
		weft_changes_end();
		if (got)
			syscall(SYS_write, wake_fd, &one, sizeof(one));
	} while (!got || event.event != UFFD_EVENT_UNMAP || event.arg.remove.start != doorbell);
	/* Before the C library drops this thread's stack, which may lie in a watched mapping. */
	syscall(SYS_close, input.fd);
	return NULL;
}

bool weft_reader_can_run(void)
{
	return !syscall(SYS_close_range, ~0U, ~0U, 0);
}

int weft_reader_start(struct weft_reader *reader)
{
	unsigned int rounds = 0;
	int err = weft_thread_start(&reader->thread, read_events, reader);

	if (err)
		return err;
	while (!reader->tid)
		weft_back_off(&rounds);
	if (reader->tid > 0)
		return 0;
	pthread_join(reader->thread, NULL);
	return -FI_ENOMEM;
}
