/* Which subflow takes the next stripe. Rates are measured, since a port's speed is not its path's. */
#include <linux/sockios.h>
#include <linux/tcp.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include "subflow.h"

enum {
	/* These times are microseconds of sending, which the kernel counts in whole ticks. */
	TICK_TIME = 4000,
	/* Either is enough for a first rate. */
	RATE_TIME = 24000,
	RATE_BYTES = 1 << 20,
	/* To be called slow takes longer than one or two delayed acknowledgements. */
	JUDGE_TIME = 100000,
	MEMORY_TIME = 2 * JUDGE_TIME,
	/*
	 * A queue holds this many milliseconds, which bounds what a wrong rate can cost. It must last
	 * while the program does not poll, and is refilled only when half of it has left.
	 */
	QUEUE_TIME = 250,
	QUEUE_MIN = 32 << 10,
	QUEUE_MAX = 64 << 20,
	/* A subflow that is this many times slower than the best would add little, and delay much. */
	SLOW = 12,
	SLOW_DOUBLINGS = 6,
};

#define SAMPLE_PERIOD (4 * WEFT_MILLISECOND)
#define SLOW_TIME WEFT_SECOND

uint64_t weft_tcp_queued(int fd)
{
	int queued;

	return ioctl(fd, SIOCOUTQ, &queued) ? UINT32_MAX : (uint64_t)queued;
}

static void limit_queue(const struct tcp_sender *sender, uint64_t bytes)
{
	int limit = (int)weft_min(weft_max(bytes, QUEUE_MIN), QUEUE_MAX);

	setsockopt(sender->fd, IPPROTO_TCP, TCP_NOTSENT_LOWAT, &limit, sizeof(limit));
}

/* What the kernel has counted since the last call. */
static struct tcp_effort take_effort(struct tcp_sender *sender)
{
	struct tcp_effort last = sender->counted;
	struct tcp_info info = { 0 };

	if (!getsockopt(sender->fd, IPPROTO_TCP, TCP_INFO, &info, &(socklen_t){ sizeof(info) }))
		sender->counted = (struct tcp_effort){ info.tcpi_bytes_acked, info.tcpi_busy_time,
						       info.tcpi_rwnd_limited };
	return (struct tcp_effort){ sender->counted.bytes - last.bytes,
				    sender->counted.time - last.time,
				    sender->counted.held_back - last.held_back };
}

/* The probe says nothing of the rate, since its acknowledgement may have been delayed. */
void weft_tcp_schedule_start(struct tcp_sender *sender)
{
	take_effort(sender);
	sender->bytes = 0;
	sender->time = 0;
	sender->rate = 0;
	sender->slow_until = 0;
	limit_queue(sender, 0);
}

/*
 * Bytes count even if they took no time, so a rate that is too low soon rises. Time in which the
 * receiver's window held it back may have moved bytes too, but does not show that the path is slow.
 */
static void sample(struct tcp_sender *sender)
{
	struct tcp_effort effort = take_effort(sender);
	uint64_t old_rate = sender->rate;

	if (2 * effort.held_back > effort.time && effort.bytes * 1000 < old_rate * effort.time)
		return;
	sender->bytes += effort.bytes;
	sender->time += effort.time;
	if (sender->time < RATE_TIME && sender->bytes < RATE_BYTES) {
		limit_queue(sender, sender->bytes);
		return;
	}
	sender->rate = weft_max(sender->bytes * 1000 / weft_max(sender->time, TICK_TIME), 1);
	while (sender->time > MEMORY_TIME) {
		sender->bytes /= 2;
		sender->time /= 2;
	}
	if (sender->rate != old_rate)
		limit_queue(sender, sender->rate * QUEUE_TIME);
}

uint64_t weft_tcp_best_rate(const struct tcp_subflows *subflows)
{
	uint64_t best = 1;

	for (unsigned int i = 0; i < TCP_SUBFLOWS; i++) {
		if (subflows->senders[i].usable)
			best = weft_max(best, subflows->senders[i].rate);
	}
	return best;
}

/* A slow one is measured afresh now and then, since it may only have met a loss. */
static void judge(struct tcp_sender *sender, uint64_t best, uint64_t now)
{
	if (sender->slow_until && (sender->slow_until <= now || sender->rate * SLOW >= best))
		weft_tcp_schedule_start(sender);
	else if (!sender->slow_until && sender->time >= JUDGE_TIME && sender->rate * SLOW < best)
		sender->slow_until =
			now + (SLOW_TIME << weft_min(sender->times_slow++, SLOW_DOUBLINGS));
}

uint64_t weft_tcp_update_queues(struct tcp_subflows *subflows)
{
	uint64_t total = 0;

	for (unsigned int i = 0; i < TCP_SUBFLOWS; i++) {
		struct tcp_sender *sender = &subflows->senders[i];

		if (!sender->usable || !sender->queued)
			continue;
		sender->queued = weft_tcp_queued(sender->fd);
		total += sender->queued;
	}
	return total;
}

void weft_tcp_schedule_update(struct tcp_subflows *subflows)
{
	uint64_t now = weft_now(), best = weft_tcp_best_rate(subflows);
	bool samples = now >= subflows->next_sample;

	weft_tcp_update_queues(subflows);
	if (samples)
		subflows->next_sample = now + SAMPLE_PERIOD;
	for (unsigned int i = 0; i < TCP_SUBFLOWS; i++) {
		struct tcp_sender *sender = &subflows->senders[i];

		if (!sender->usable)
			continue;
		judge(sender, best, now);
		if (samples)
			sample(sender);
	}
}

/* One that has no rate yet may have as much under way as it has delivered. */
static uint64_t allowance(const struct tcp_sender *sender)
{
	return sender->rate ? UINT64_MAX : weft_max(sender->bytes, QUEUE_MIN);
}

/* Within its allowance, one that has no rate is taken for as fast as the best. */
static uint64_t finishing_time(const struct tcp_sender *sender, size_t length, uint64_t best)
{
	if (sender->slow_until)
		return UINT64_MAX - 1;
	if (sender->queued >= allowance(sender))
		return UINT64_MAX / 2 + sender->queued;
	return ((sender->queued + length) << 20) / (sender->rate ?: best);
}

struct tcp_sender *weft_tcp_schedule(struct tcp_subflows *subflows, size_t *length)
{
	uint64_t best = weft_tcp_best_rate(subflows), earliest = UINT64_MAX;
	struct tcp_sender *first = NULL;

	for (unsigned int i = 0; i < TCP_SUBFLOWS; i++) {
		struct tcp_sender *sender = &subflows->senders[i];
		uint64_t end = sender->usable ? finishing_time(sender, *length, best) : UINT64_MAX;

		if (end < earliest) {
			earliest = end;
			first = sender;
		}
	}
	if (first)
		*length = weft_min(*length, allowance(first));
	return first;
}
