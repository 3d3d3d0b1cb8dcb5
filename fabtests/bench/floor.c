/*
 * What the machine itself takes, between two pinned processes and with no provider.
 *
 *   floor line                   a cache line, from one core to the other
 *   floor single|stream SIZE...  a message on a polled loopback socket: one way, or each of a stream
 *
 * Prints nanoseconds, a line for each size.
 */
#include <arpa/inet.h>
#include <errno.h>
#include <netinet/tcp.h>
#include "batches.h"

static timed_operation *operation;
static char **sizes;
static size_t size;
static int sockets[2];

/* Each rank writes a line of its own and polls the other's, as the two ends of a ring do. */
static struct {
	_Alignas(128) atomic_long turn;
} * lines;

static int cross_line(void)
{
	static long turn;

	turn++;
	if (me == 0)
		atomic_store_explicit(&lines[0].turn, turn, memory_order_release);
	while (atomic_load_explicit(&lines[!me].turn, memory_order_acquire) != turn)
		;
	if (me == 1)
		atomic_store_explicit(&lines[1].turn, turn, memory_order_release);
	return 2;
}

static void move(bool sends, size_t length)
{
	for (size_t done = 0; done < length;) {
		ssize_t part =
			sends ? send(sockets[me], local + done, length - done, MSG_DONTWAIT) :
				recv(sockets[me], window + done, length - done, MSG_DONTWAIT);

		EXPECT(part > 0 || (part < 0 && errno == EAGAIN), "the socket failed");
		done += part > 0 ? (size_t)part : 0;
	}
}

static int ping_pong(void)
{
	move(me == 0, size);
	move(me == 1, size);
	return 2;
}

static int stream(void)
{
	int depth = stream_depth(size);

	for (int i = 0; i < depth; i++)
		move(me == 0, size);
	move(me == 1, 8);
	return depth;
}

static void connect_sockets(void)
{
	struct sockaddr_in address = { .sin_family = AF_INET,
				       .sin_addr.s_addr = htonl(INADDR_LOOPBACK) };
	struct sockaddr *name = (struct sockaddr *)&address;
	socklen_t length = sizeof(address);
	int listener = socket(AF_INET, SOCK_STREAM, 0), on = 1;

	sockets[0] = socket(AF_INET, SOCK_STREAM, 0);
	EXPECT(listener >= 0 && sockets[0] >= 0 && !bind(listener, name, length) &&
		       !listen(listener, 1) && !getsockname(listener, name, &length) &&
		       !connect(sockets[0], name, length),
	       "no loopback connection: %s", strerror(errno));
	sockets[1] = accept(listener, NULL, NULL);
	close(listener);
	for (int i = 0; i < 2; i++)
		EXPECT(!setsockopt(sockets[i], IPPROTO_TCP, TCP_NODELAY, &on, sizeof(on)),
		       "no TCP_NODELAY: %s", strerror(errno));
}

static void report(void)
{
	double nanoseconds = time_batches(operation, true);

	if (me == 0)
		printf("%.1f\n", nanoseconds);
}

static void rank(void)
{
	pin(me);
	if (operation == cross_line) {
		report();
		return;
	}
	window = allocate(false);
	local = allocate(false);
	for (; *sizes; sizes++) {
		size = size_argument(*sizes, 1, LARGEST);
		report();
	}
}

int main(int argc, char **argv)
{
	if (argc == 2 && !strcmp(argv[1], "line")) {
		operation = cross_line;
		lines = (void *)allocate(true);
	} else {
		EXPECT(argc > 2 && (!strcmp(argv[1], "single") || !strcmp(argv[1], "stream")),
		       "usage: floor line | floor single|stream SIZE...");
		operation = !strcmp(argv[1], "single") ? ping_pong : stream;
		sizes = argv + 2;
		connect_sockets();
	}
	return bench_run(2, 120, rank);
}
