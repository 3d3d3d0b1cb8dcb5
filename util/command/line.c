#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <time.h>
#include <unistd.h>
#include "line.h"

enum {
	LINE_SIZE = 1 << 20,
	SLICE_MS = 100,
};

void line_open(struct line *line, int fd, double timeout)
{
	struct timeval limit = { .tv_sec = (time_t)timeout };

	setsockopt(fd, SOL_SOCKET, SO_SNDTIMEO, &limit, sizeof(limit));
	*line = (struct line){ .fd = fd, .buffer = allocate(LINE_SIZE) };
}

void line_close(struct line *line)
{
	if (line->fd >= 0)
		close(line->fd);
	free(line->buffer);
	*line = (struct line){ .fd = -1 };
}

bool line_send(struct line *line, json_t *message)
{
	char *text = json_dumps(message, JSON_COMPACT);
	size_t length = strlen(text), sent = 0;

	text[length++] = '\n';
	while (sent < length) {
		ssize_t count = send(line->fd, text + sent, length - sent, MSG_NOSIGNAL);

		if (count < 0 && errno != EINTR)
			break;
		sent += count < 0 ? 0 : (size_t)count;
	}
	free(text);
	json_decref(message);
	return sent == length;
}

static enum arrival read_more(struct line *line)
{
	struct pollfd input = { .fd = line->fd, .events = POLLIN };
	ssize_t count;

	if (line->end - line->start == LINE_SIZE)
		return GARBLED;
	if (poll(&input, 1, 0) <= 0)
		return NOTHING_YET;
	memmove(line->buffer, line->buffer + line->start, line->end - line->start);
	line->end -= line->start;
	line->start = 0;
	count = read(line->fd, line->buffer + line->end, LINE_SIZE - line->end);
	if (count <= 0)
		return count && errno == EINTR ? NOTHING_YET : HUNG_UP;
	line->end += (size_t)count;
	return ARRIVED;
}

enum arrival line_take_text(struct line *line, const char **text)
{
	char *newline;

	if (line->fd < 0)
		return HUNG_UP;
	while (!(newline = memchr(line->buffer + line->start, '\n', line->end - line->start))) {
		enum arrival arrival = read_more(line);

		if (arrival != ARRIVED)
			return arrival;
	}
	*newline = '\0';
	*text = line->buffer + line->start;
	line->start = (size_t)(newline + 1 - line->buffer);
	return ARRIVED;
}

enum arrival line_take(struct line *line, json_t **message)
{
	const char *text;
	enum arrival arrival = line_take_text(line, &text);

	*message = arrival == ARRIVED ? json_loads(text, 0, NULL) : NULL;
	if (arrival != ARRIVED || json_is_object(*message))
		return arrival;
	json_decref(*message);
	*message = NULL;
	return GARBLED;
}

enum arrival line_await(struct line *line, double seconds, json_t **message)
{
	struct pollfd input = { .fd = line->fd, .events = POLLIN };
	enum arrival arrival;

	while ((arrival = line_take(line, message)) == NOTHING_YET &&
	       poll_within(&input, 1, &seconds))
		;
	return arrival;
}

double seconds_now(void)
{
	struct timespec time;

	clock_gettime(CLOCK_MONOTONIC, &time);
	return (double)time.tv_sec + (double)time.tv_nsec / 1e9;
}

bool poll_within(struct pollfd *fds, size_t count, double *budget)
{
	const double slice = SLICE_MS / 1e3;
	double start = seconds_now(), spent;

	if (*budget <= 0)
		return false;
	poll(fds, count, *budget < slice ? (int)(*budget * 1e3) + 1 : SLICE_MS);
	spent = seconds_now() - start;
	*budget -= spent < 2 * slice ? spent : 2 * slice;
	return true;
}
