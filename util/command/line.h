/* Lines of text, or of one JSON object each, on a socket or pipe. */
#pragma once

#include <poll.h>
#include "value.h"

struct line {
	int fd; /* -1 once closed */
	char *buffer;
	size_t start, end; /* of what is read and not yet taken */
};

enum arrival {
	ARRIVED,
	NOTHING_YET,
	HUNG_UP,
	GARBLED,
};

/* Takes the descriptor over. A send waits for room no longer than the timeout, if there is one. */
void line_open(struct line *line, int fd, double timeout);
void line_close(struct line *line);

/* Takes the message's reference. */
bool line_send(struct line *line, json_t *message);
/* These two never wait. The text lasts until the next call. */
enum arrival line_take_text(struct line *line, const char **text);
enum arrival line_take(struct line *line, json_t **message);
enum arrival line_await(struct line *line, double seconds, json_t **message);

double seconds_now(void);
/*
 * Waits for a short while at most, and takes that from the budget. False once it is spent. The time
 * for which this process is stopped, as by Ctrl-Z, is not held against anyone.
 */
bool poll_within(struct pollfd *fds, size_t count, double *budget);
