/* Which subflow takes the next stripe. Rates are measured, since a port's speed is not its path's. */
#include <linux/sockios.h>
#include <linux/tcp.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include "subflow.h"

enum {
	/* In microseconds of sending. The kernel counts those in ticks of up to 10 ms. */
	SAMPLE_TIME = 24000,
	/* A queue holds this many milliseconds, which bounds what a wrong rate can cost. */
	QUEUE_TIME = 50,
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

void weft_tcp_schedule_start(struct tcp_sender *sender)
{
	sender->rate = 0;
	sender->slow_until = 0;
	limit_queue(sender, 0);
}

/* Time in which the receiver had no room says nothing of the path. */
static void sample(struct tcp_sender *sender)
{
	struct tcp_info info = { 0 };
	uint64_t time, rate;

	getsockopt(sender->fd, IPPROTO_TCP, TCP_INFO, &info, &(socklen_t){ sizeof(info) });
	time = info.tcpi_busy_time - info.tcpi_rwnd_limited;
	if (time < sender->sampled_time + SAMPLE_TIME) {
		if (!sender->rate && !sender->times_slow)
			limit_queue(sender, sender->sent / 8);
		return;
	}
	rate = (info.tcpi_bytes_acked - sender->sampled_bytes) * 1000 /
	       (time - sender->sampled_time);
	sender->rate = weft_max(sender->rate ? (3 * sender->rate + rate) / 4 : rate, 1);
	sender->sampled_bytes = info.tcpi_bytes_acked;
	sender->sampled_time = time;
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
	else if (!sender->slow_until && sender->rate && sender->rate * SLOW < best)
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

/* One that has no rate yet is taken for as fast as the best. Its short queue limits the harm. */
struct tcp_sender *weft_tcp_schedule(struct tcp_subflows *subflows, size_t length)
{
	uint64_t best = weft_tcp_best_rate(subflows), earliest = UINT64_MAX;
	struct tcp_sender *first = NULL;

	for (unsigned int i = 0; i < TCP_SUBFLOWS; i++) {
		struct tcp_sender *sender = &subflows->senders[i];
		uint64_t end;

		if (!sender->usable)
			continue;
		end = sender->slow_until ?
			      UINT64_MAX - 1 :
			      ((sender->queued + length) << 20) / (sender->rate ?: best);
		if (end < earliest) {
			earliest = end;
			first = sender;
		}
	}
	return first;
}
