#include <arpa/inet.h>
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>
#include <common/run_notice.h>
#include <weft/base/clock.h>
#include <weft/base/file.h>
#include <weft/base/name.h>
#include "run_notice.h"

#define PATIENCE (500 * WEFT_MILLISECOND)

static bool mark_file(const char *path)
{
	const char *name = strrchr(path, '/');
	bool marked;
	int fd;

	if (!name || strncmp(name, WEFT_NOTICE_FILE, strlen(WEFT_NOTICE_FILE)) != 0)
		return false;
	fd = open(path, O_WRONLY | O_CLOEXEC | O_NOFOLLOW | O_NOCTTY | O_NONBLOCK);
	if (fd < 0)
		return false;
	marked = !weft_file_resize(fd, 1);
	close(fd);
	return marked;
}

/* Returns a socket that is on its way to the address at the start of the list, or -1. */
static int call(const char *list, uint16_t port)
{
	union weft_sockaddr to = { .in = { .sin_family = AF_INET, .sin_port = htons(port) } };
	char text[INET6_ADDRSTRLEN];
	int fd;

	snprintf(text, sizeof(text), "%.*s", (int)strcspn(list, ","), list);
	if (inet_pton(AF_INET, text, &to.in.sin_addr) != 1) {
		to.in6 = (struct sockaddr_in6){ .sin6_family = AF_INET6, .sin6_port = htons(port) };
		if (inet_pton(AF_INET6, text, &to.in6.sin6_addr) != 1)
			return -1;
	}
	fd = socket(to.any.sa_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
	if (fd >= 0 && connect(fd, &to.any, sizeof(to)) && errno != EINPROGRESS) {
		close(fd);
		return -1;
	}
	return fd;
}

/* Waits until one call is through, or all have failed. Closes them. */
static void finish_calls(struct pollfd *calls, size_t count)
{
	uint64_t deadline = weft_now() + PATIENCE;
	bool through = false;

	while (count && !through && weft_now() < deadline) {
		if (poll(calls, count, weft_timeout_until(deadline)) <= 0)
			continue;
		for (size_t i = count; i--;) {
			if (!calls[i].revents)
				continue;
			through |= calls[i].revents == POLLOUT;
			close(calls[i].fd);
			calls[i] = calls[--count];
		}
	}
	while (count)
		close(calls[--count].fd);
}

void weft_run_notify(void)
{
	static atomic_bool done;
	const char *notice = getenv(WEFT_NOTICE_VARIABLE);
	struct pollfd calls[WEFT_NOTICE_ADDRESSES];
	size_t count = 0;
	uint16_t port;

	if (!notice || atomic_exchange(&done, true) || mark_file(strchr(notice, '/') ?: ""))
		return;
	port = (uint16_t)strtoul(notice, NULL, 10);
	while (count < ARRAY_SIZE(calls) && (notice = strchr(notice, ',')) && *++notice != '/') {
		calls[count] = (struct pollfd){ .fd = call(notice, port), .events = POLLOUT };
		count += calls[count].fd >= 0;
	}
	finish_calls(calls, count);
}
