/*
 * Connected endpoints of the provider that FI_PROVIDER names, between two polling ranks with a
 * core each.
 *
 *	connected SERVER_ADDRESS CLIENT_ADDRESS SECONDS
 *
 * It prints connections a second, one at a time and 16 at a time, and then half a round trip of 8
 * bytes in microseconds. A connection is an endpoint's whole life on both sides: it opens, connects,
 * carries a checked request and its reply, and closes.
 */
#include "bench.h"

enum {
	SERVER,
	CLIENT
};

enum {
	AT_ONCE = 16,
	/* The server may hear of a connection's end some time after the next has begun. */
	SLOTS = 4096,
	FINISHED = 0, /* in the board's words */
};

/* In the registered memory. */
struct slot {
	struct fid_ep *ep;
	struct slot *next;
	uint64_t in, out;
};

static const char *addresses[2];
static double seconds;
static struct fid_eq *eq;
static struct slot *free_slots;
static long open_count, replies;
static bool keeps_connection;

static void open_objects(void)
{
	struct fi_info *hints = bench_hints(FI_MSG);
	struct slot *slots = (void *)allocate(false);

	hints->ep_attr->type = FI_EP_MSG;
	hints->addr_format = FI_SOCKADDR_IN;
	hints->mode = FI_RX_CQ_DATA;
	open_domain(hints, addresses[me]);
	CHECK(fi_eq_open(fabric, &(struct fi_eq_attr){ .wait_obj = FI_WAIT_UNSPEC }, &eq, NULL));
	cq = open_cq(FI_CQ_FORMAT_MSG, 2 * (size_t)SLOTS);
	CHECK(fi_mr_reg(domain, slots, SLOTS * sizeof(*slots), FI_SEND | FI_RECV, 0, 1, 0,
			&local_mr, NULL));
	desc = fi_mr_desc(local_mr);
	for (int i = 0; i < SLOTS; i++) {
		slots[i].next = free_slots;
		free_slots = &slots[i];
	}
}

static void receive(struct slot *slot)
{
	CHECK(fi_recv(slot->ep, &slot->in, sizeof(slot->in), desc, 0, slot));
}

static void send_number(struct slot *slot, uint64_t number)
{
	slot->out = number;
	CHECK(fi_inject(slot->ep, &slot->out, sizeof(slot->out), 0));
}

static struct slot *open_slot(struct fi_info *from)
{
	struct slot *slot = free_slots;

	EXPECT(slot, "too many connections are open");
	free_slots = slot->next;
	slot->ep = open_endpoint(from, &eq->fid, cq, slot);
	receive(slot);
	open_count++;
	return slot;
}

static void close_slot(struct slot *slot)
{
	CHECK(fi_close(&slot->ep->fid));
	slot->next = free_slots;
	free_slots = slot;
	open_count--;
}

static void take_event(void)
{
	struct fi_eq_err_entry error = { 0 };
	union {
		struct fi_eq_cm_entry entry;
		char with_data[sizeof(struct fi_eq_cm_entry) + 256];
	} event;
	uint32_t kind;
	ssize_t length = fi_eq_read(eq, &kind, &event, sizeof(event), 0);

	if (length == -FI_EAGAIN)
		return;
	if (length < 0) {
		fi_eq_readerr(eq, &error, 0);
		FAIL("rank %d: event error: %s", me, fi_strerror(error.err));
	}
	if (kind == FI_CONNREQ) {
		CHECK(fi_accept(open_slot(event.entry.info)->ep, NULL, 0));
		fi_freeinfo(event.entry.info);
	} else if (kind == FI_SHUTDOWN) {
		EXPECT(me == SERVER, "the server has hung up");
		close_slot(event.entry.fid->context);
	} else if (me == CLIENT) {
		send_number(event.entry.fid->context, (uint64_t)replies);
	}
}

/* A request of all ones asks the server to go on receiving. */
static bool take_message(void)
{
	struct fi_cq_err_entry error = { 0 };
	struct fi_cq_msg_entry entry;
	ssize_t count = fi_cq_read(cq, &entry, 1);
	struct slot *slot;

	if (count == -FI_EAGAIN)
		return false;
	if (count < 0) {
		fi_cq_readerr(cq, &error, 0);
		EXPECT(error.err == FI_ECANCELED, "rank %d: completion error: %s", me,
		       fi_strerror(error.err));
		return false;
	}
	slot = entry.op_context;
	if (me == SERVER) {
		keeps_connection = slot->in == UINT64_MAX;
		send_number(slot, ~slot->in);
	} else {
		EXPECT(slot->in == ~slot->out, "a wrong reply");
		replies++;
	}
	if (keeps_connection)
		receive(slot);
	else if (me == CLIENT)
		close_slot(slot);
	return true;
}

static void serve(void)
{
	size_t length = sizeof(board->rank[me].name);
	struct fid_pep *pep;

	CHECK(fi_passive_ep(fabric, info, &pep, NULL));
	CHECK(fi_pep_bind(pep, &eq->fid, 0));
	CHECK(fi_listen(pep));
	CHECK(fi_getname(&pep->fid, board->rank[me].name, &length));
	barrier();
	while (!board->word[FINISHED]) {
		if (!keeps_connection)
			take_event();
		take_message();
	}
}

static struct slot *dial(void)
{
	struct slot *slot = open_slot(info);

	CHECK(fi_connect(slot->ep, board->rank[SERVER].name, NULL, 0));
	return slot;
}

static double connection_rate(long at_once, double duration)
{
	double start = now();
	long before = replies;

	do {
		while (open_count < at_once && (now() < start + duration || replies == before))
			dial();
		take_event();
		take_message();
	} while (open_count || now() < start + duration);
	return (double)(replies - before) / (now() - start);
}

static double round_trips(struct slot *slot, double duration)
{
	double start = now();
	long count = 0;

	do {
		for (int i = 0; i < 64; i++, count++) {
			send_number(slot, UINT64_MAX);
			while (!take_message())
				;
		}
	} while (now() < start + duration);
	return (now() - start) / (double)count;
}

static double latency(void)
{
	struct slot *slot = dial();
	struct fi_eq_cm_entry entry;
	uint32_t kind;
	ssize_t length;

	while ((length = fi_eq_read(eq, &kind, &entry, sizeof(entry), 0)) == -FI_EAGAIN)
		;
	EXPECT(length > 0 && kind == FI_CONNECTED, "no connection");
	keeps_connection = true;
	round_trips(slot, seconds / 4);
	return round_trips(slot, seconds) / 2 * 1e6;
}

static void body(void)
{
	double single, several;

	pin(me);
	open_objects();
	if (me == SERVER) {
		serve();
		return;
	}
	barrier();
	connection_rate(1, seconds / 4);
	single = connection_rate(1, seconds);
	several = connection_rate(AT_ONCE, seconds);
	printf("%.1f %.1f %.3f\n", single, several, latency());
	board->word[FINISHED] = 1;
}

int main(int argc, char **argv)
{
	EXPECT(argc == 4, "usage: connected SERVER_ADDRESS CLIENT_ADDRESS SECONDS");
	addresses[SERVER] = argv[1];
	addresses[CLIENT] = argv[2];
	seconds = strtod(argv[3], NULL);
	EXPECT(seconds > 0 && seconds <= 60, "SECONDS is above 0, and at most 60");
	return bench_run(2, 60 + 4 * (unsigned int)seconds, body);
}
