/*
 * Times messages, writes or reads of each size between two pinned processes, and checks the data.
 *
 *   patterns send|write|read single|stream|both SIZE...
 *
 * Prints the nanoseconds per transfer, a line for each size. A single message is half of a round
 * trip, and a single write is delivered. With "both", each rank streams to the other at once.
 */
#include "batches.h"

enum {
	/* Where in the local buffer data lands. It leaves from the start. */
	LANDING = 2 << 20,
	RECEIPT = LANDING - 64,
	DATA_TAG = 1,
	RECEIPT_TAG = 2
};

static char **sizes;
static bool single, both;
static size_t size, last;
static int depth;
static uint64_t rounds;

#define OTHER peer[!me]

/* Returns how many completions follow. */
static int post_send(size_t length, uint64_t tag)
{
	bool injects = length <= info->tx_attr->inject_size;

	POST(injects ? fi_tinject(ep, local, length, OTHER, tag) :
		       fi_tsend(ep, local, length, desc, OTHER, tag, NULL));
	return !injects;
}

static void post_receive(size_t offset, size_t length, uint64_t tag)
{
	POST(fi_trecv(ep, local + offset, length, desc, FI_ADDR_UNSPEC, tag, 0, NULL));
}

static int ping_pong(void)
{
	WORD(local, last) = ++rounds;
	post_receive(LANDING, size, DATA_TAG);
	if (me == 0) {
		complete(post_send(size, DATA_TAG) + 1);
	} else {
		complete(1);
		complete(post_send(size, DATA_TAG));
	}
	EXPECT(WORD(local + LANDING, last) == rounds, "wrong payload");
	return 2;
}

static int stream_messages(void)
{
	bool sends = both || me == 0, receives = both || me == 1;
	long awaited = 0;

	WORD(local, last) = ++rounds;
	for (int i = 0; receives && i < depth; i++, awaited++)
		post_receive(LANDING, size, DATA_TAG);
	for (int i = 0; sends && i < depth; i++)
		awaited += post_send(size, DATA_TAG);
	complete(awaited);
	EXPECT(!receives || WORD(local + LANDING, last) == rounds, "wrong payload");

	if (sends)
		post_receive(RECEIPT, 8, RECEIPT_TAG);
	complete(sends + (receives ? post_send(8, RECEIPT_TAG) : 0));
	return depth;
}

static int send_some(void)
{
	return single ? ping_pong() : stream_messages();
}

static int write_some(void)
{
	struct iovec iov = { local, size };
	struct fi_rma_iov remote = { board->rank[!me].base, size, board->rank[!me].key };
	struct fi_msg_rma msg = { &iov, &desc, 1, OTHER, &remote, 1, NULL, 0 };

	WORD(local, last) = ++rounds;
	for (int i = 1; i < depth; i++)
		POST(fi_write(ep, local, size, desc, OTHER, remote.addr, remote.key, NULL));
	POST(fi_writemsg(ep, &msg, FI_COMPLETION | FI_DELIVERY_COMPLETE));
	complete(depth);
	return depth;
}

static int read_some(void)
{
	WORD(local + LANDING, last) = 0;
	for (int i = 0; i < depth; i++)
		POST(fi_read(ep, local + LANDING, size, desc, OTHER, board->rank[!me].base,
			     board->rank[!me].key, NULL));
	complete(depth);
	EXPECT(WORD(local + LANDING, last) == size, "wrong data read");
	return depth;
}

static timed_operation *operation;

static double time_size(void)
{
	double nanoseconds;

	last = size / 8 - 1;
	depth = single ? 1 : stream_depth(size);
	WORD(window, last) = size;
	nanoseconds = time_batches(operation, both || operation == send_some);
	if (me == 0)
		board->word[1] = (long)rounds;
	barrier();
	if (operation == write_some && (both || me == 1))
		EXPECT(WORD(window, last) == (uint64_t)board->word[1], "wrong data written");
	return nanoseconds;
}

static void rank(void)
{
	pin(me);
	rig_open(rig_hints(operation == send_some ? FI_TAGGED : FI_RMA));
	for (; *sizes; sizes++) {
		double nanoseconds;

		size = size_argument(*sizes, 8, LARGEST);
		nanoseconds = time_size();
		if (me == 0)
			printf("%.1f\n", nanoseconds);
	}
	barrier();
	rig_close();
}

int main(int argc, char **argv)
{
	static const char usage[] = "usage: patterns send|write|read single|stream|both SIZE...";

	EXPECT(argc > 3, usage);
	operation = !strcmp(argv[1], "send")  ? send_some :
		    !strcmp(argv[1], "write") ? write_some :
		    !strcmp(argv[1], "read")  ? read_some :
						NULL;
	single = !strcmp(argv[2], "single");
	both = !strcmp(argv[2], "both");
	EXPECT(operation && (single || both || !strcmp(argv[2], "stream")), usage);
	sizes = argv + 3;
	return rig_run(2, 120, rank);
}
