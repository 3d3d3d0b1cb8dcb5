/*
 * Large transfers over several rails. The suite two_cables takes the VM's own devices, so that it can
 * run on Soft-iWARP too, and needs RXE_VM_CABLES=2.
 */
#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>
#include "rig/cm.h"
#include "rig/lab.h"
#include "rig/network.h"

#define STRIPED (512 * KIB + 40)
#define RAILS(layout) .cables = (layout), .ep.caps = ALL_CLASSES | FI_RMA_EVENT

static uint64_t count(struct rig *rig, const char *name)
{
	return rig_counter(&rig->ep, name);
}

/* Rank 0 moves the bytes, and whoever gets them checks them. Both ranks call these two. */
static void access_once(struct rig *rig, struct op op, uint64_t seed)
{
	char *expected = rig_alloc(op.size), *there = rig->ep.window.memory + op.offset;
	bool writes = op.kind == OP_WRITE;

	rig_fill(expected, op.size, seed);
	if (rig->rank)
		rig_fill(there, op.size, writes ? 0 : seed);
	else
		rig_fill(op.source, op.size, writes ? seed : 0);
	rig_barrier(rig);
	op.to = rig->remote;
	op.result = op.source;
	op.flags |= FI_DELIVERY_COMPLETE | FI_COMPLETION;
	op.form = FORM_MSG;
	if (!rig->rank)
		op_run(&rig->ep, &op);
	rig_barrier(rig);
	rig_same(rig->rank ? there : op.source, expected, op.size);
	free(expected);
}

static void send_once(struct rig *rig, struct fid_ep *ep, char *buffer, void *desc, uint64_t seed)
{
	char *expected = rig_alloc(STRIPED);

	rig_fill(expected, STRIPED, seed);
	rig_fill(buffer, STRIPED, rig->rank ? 0 : seed);
	if (rig->rank)
		rig_post(&rig->ep, fi_recv(ep, buffer, STRIPED, desc, FI_ADDR_UNSPEC, buffer));
	else
		rig_post(&rig->ep, fi_send(ep, buffer, STRIPED, desc, rig->remote->addr, buffer));
	rig_done(&rig->ep, buffer);
	rig_same(buffer, expected, STRIPED);
	free(expected);
}

/* Whether rank 0 says so. */
static bool agree(struct rig *rig, bool value)
{
	if (!rig->rank)
		rig->board[0] = value;
	rig_barrier(rig);
	value = rig->board[0];
	rig_barrier(rig);
	return value;
}

static uint64_t on_vm_cable(int cable, const char *direction)
{
	char path[64], text[32] = "";
	int fd;

	snprintf(path, sizeof(path), "/sys/class/net/cable%d/statistics/%s_bytes", 2 * cable,
		 direction);
	fd = open(path, O_RDONLY | O_CLOEXEC);
	rig_check(read(fd, text, sizeof(text) - 1) > 0, "run this in rxe-vm with RXE_VM_CABLES=2");
	close(fd);
	return strtoull(text, NULL, 10);
}

/* The bytes that a port of rank 0's has carried. */
static uint64_t on_port(struct rig *rig, int port)
{
	return rig->options.cables ? cable_bytes(0, port, CABLE_RDMA) :
				     on_vm_cable(port, "rx") + on_vm_cable(port, "tx");
}

/* Repeats the step until that port of rank 0's has carried a fair part of one. */
#define until_striped(rig, port, step)                                                   \
	do {                                                                             \
		uint64_t before, seed = 1;                                               \
		bool striped = false;                                                    \
		rig_while(!striped) {                                                    \
			before = on_port(rig, port);                                     \
			step;                                                            \
			seed++;                                                          \
			striped = agree(rig, on_port(rig, port) > before + STRIPED / 8); \
		}                                                                        \
	} while (0)

static struct op large(struct rig *rig, enum op_kind kind, char *buffer)
{
	return (struct op){
		.kind = kind,
		.size = STRIPED,
		.offset = 3,
		.source = buffer ?: rig->ep.window.memory + 1,
		.desc = buffer ? NULL : fi_mr_desc(rig->ep.window.mr),
	};
}

static void stripe_each_kind(struct rig *rig, int port, char *buffer)
{
	struct op op = large(rig, OP_WRITE, buffer);

	until_striped(rig, port, access_once(rig, op, seed));
	until_striped(rig, port, access_once(rig, large(rig, OP_READ, buffer), seed));
	until_striped(rig, port, send_once(rig, rig->ep.fid, op.source, op.desc, seed));
}

static void expect_one_port_only(struct rig *rig)
{
	long objects[INTERPOSER_OBJECT_KINDS];

	if (!rig->rank)
		op_works(&rig->ep, rig->remote);
	rig_barrier(rig);
	lab_read_objects(objects);
	rig_equal(objects[INTERPOSER_PDS], 1);
	rig_equal(count(rig, "lanes"), 0);
	rig_barrier(rig);
}

static void refuse_what_is_out_of_bounds(struct rig *rig)
{
	struct op op = large(rig, OP_WRITE, NULL);
	uint64_t word;

	op.to = rig->remote;
	op.offset = rig->remote->size - STRIPED + 1;
	word = peek_word(rig, op.to, op.offset);
	memset(op.source, (int)~word, STRIPED);
	op_fails(&rig->ep, &op, FI_EACCES);
	rig_equal(peek_word(rig, op.to, op.offset), word);
}

static void pinned_on_both(struct rig *rig, struct op *op)
{
	uint64_t before = count(rig, "pieces");

	rig_while(count(rig, "pieces") == before)
		op_run(&rig->ep, op);
}

static void revoke_on_every_rail(struct rig *rig)
{
	char *memory = rig_alloc(STRIPED);
	struct rig_remote region =
		rig_remote_open(rig, 1, (struct rig_region_options){ .size = STRIPED, .key = 77 });
	struct op op = { .kind = OP_WRITE, .to = &region, .size = STRIPED, .source = memory };
	uint64_t revoked = rig_remote_counter(rig, 1, "withdrawals");

	pinned_on_both(rig, &op);
	rig_remote_close(rig, &region);
	rig_equal(rig_remote_counter(rig, 1, "withdrawals"), revoked + 2);
	op_fails(&rig->ep, &op, FI_EKEYREJECTED);
	region = rig_remote_open(rig, 1, (struct rig_region_options){ .size = STRIPED, .key = 77 });
	rig_fill(memory, STRIPED, 5);
	pinned_on_both(rig, &op);
	op_flush(&rig->ep, &region);
	rig_expect(rig, &region, 0, memory, STRIPED);
	rig_remote_close(rig, &region);
	free(memory);
}

/* The second ports are in one subnet and do not reach each other, and the third come in another order. */
RIG_TEST_ALL(striping, uses_the_rails_that_reach_each_other, RAILS("abc acB"),
	     .env = "FI_WEFT_TIMEOUT=8s")
{
	char *buffer = rig_alloc(STRIPED);
	struct op scattered = large(rig, OP_READ, buffer);

	expect_one_port_only(rig);
	stripe_each_kind(rig, 2, NULL);
	stripe_each_kind(rig, 2, buffer);
	scattered.pieces = 3;
	until_striped(rig, 2, access_once(rig, scattered, seed));
	rig_equal(count(rig, "lanes"), 1);
	rig_equal(count(rig, "peers_rc"), 1);
	if (!rig->rank) {
		refuse_what_is_out_of_bounds(rig);
		revoke_on_every_rail(rig);
	}
	free(buffer);
}

static void take_data(struct rig *rig, struct fid_cntr *writes, uint64_t seed)
{
	char *expected = rig_alloc(STRIPED);
	uint64_t before = writes ? fi_cntr_read(writes) : 0;
	struct op op = large(rig, OP_WRITE, NULL);
	struct fi_cq_err_entry entry;

	rig_barrier(rig);
	rig_fill(expected, STRIPED, seed);
	if (rig->rank) {
		entry = rig_next(&rig->ep);
		rig_same(rig->ep.window.memory + op.offset, expected, STRIPED);
		rig_equal(entry.data, seed);
		rig_equal(entry.len, STRIPED);
	} else {
		memcpy(op.source, expected, STRIPED);
		op.to = rig->remote;
		op.flags = FI_REMOTE_CQ_DATA;
		op.data = seed;
		op_run(&rig->ep, &op);
	}
	rig_barrier(rig);
	if (writes)
		cntr_await(writes, before + 1);
	free(expected);
}

/* The target checks the data as soon as it sees the flag, which the fast rail would bring first. */
static void write_then_flag(struct rig *rig, uint64_t flags, uint64_t seed)
{
	char *expected = rig_alloc(STRIPED);
	struct op op = large(rig, OP_WRITE, NULL);
	struct lab_word flag = lab_word(rig, 768 * KIB);

	rig_fill(expected, STRIPED, seed);
	if (rig->rank) {
		rig_await(rig_watch_word(rig->ep.window.memory + flag.offset) == seed);
		rig_sync();
		rig_same(rig->ep.window.memory + op.offset, expected, STRIPED);
	} else {
		memcpy(op.source, expected, STRIPED);
		op.to = rig->remote;
		op_post(&rig->ep, &op);
		lab_post_write(flag, &seed, WORD, flags);
		rig_drain(&rig->ep, 2);
		op_finish(&op);
	}
	rig_barrier(rig);
	free(expected);
}

/* The first write's piece on the slow rail would land on top of the second's. */
static void write_twice(struct rig *rig, uint64_t seed)
{
	char *source = rig_alloc(STRIPED), *result = rig_alloc(STRIPED);
	struct op ops[2] = { large(rig, OP_WRITE, source), large(rig, OP_WRITE, NULL) };
	struct op read = large(rig, OP_READ, result);

	ops[1].offset += STRIPED / 2;
	ops[1].size -= STRIPED / 2;
	read.result = read.source;
	for (size_t i = 0; i < RIG_COUNT(ops) && !rig->rank; i++) {
		rig_fill(ops[i].source, STRIPED, seed + i);
		ops[i].to = read.to = rig->remote;
		op_post(&rig->ep, &ops[i]);
	}
	if (!rig->rank) {
		op_post(&rig->ep, &read);
		rig_drain(&rig->ep, 3);
		rig_same(read.result, ops[0].source, STRIPED / 2);
		rig_same((char *)read.result + STRIPED / 2, ops[1].source, ops[1].size);
	}
	free(source);
	free(result);
}

static void slow_down(struct rig *rig, unsigned int first, unsigned int second)
{
	if (!rig->rank) {
		cable_limit(0, 0, first);
		cable_limit(0, 1, second);
	}
	rig_barrier(rig);
}

RIG_TEST_ALL(striping_long, keeps_the_order_that_was_asked_for, RAILS("ab ab"),
	     .ep.order = FI_ORDER_WAW | FI_ORDER_RAW)
{
	slow_down(rig, 80, 30);
	until_striped(rig, 1, write_then_flag(rig, 0, seed));
	until_striped(rig, 1, write_twice(rig, seed));
}

static void bind_counter(struct rig *rig, void *arg)
{
	struct fid_cntr **counter = arg;

	*counter = cntr_open(&rig->ep, FI_WAIT_NONE);
	rig_ok(fi_mr_bind(rig->ep.window.mr, &(*counter)->fid, FI_REMOTE_WRITE));
}

static void fence_and_count(struct rig *rig)
{
	struct fid_cntr *writes = NULL;
	uint64_t counted;

	slow_down(rig, 80, 30);
	until_striped(rig, 1, write_then_flag(rig, FI_FENCE, seed));
	until_striped(rig, 1, take_data(rig, NULL, seed));
	if (rig->rank)
		bind_counter(rig, &writes);
	until_striped(rig, 1, take_data(rig, writes, seed));
	counted = writes ? fi_cntr_read(writes) : count(rig, "rma_nic") + count(rig, "rma_message");
	until_striped(rig, 1, (counted++, access_once(rig, large(rig, OP_WRITE, NULL), seed)));
	rig_equal(writes ? fi_cntr_read(writes) : count(rig, "rma_nic") + count(rig, "rma_message"),
		  counted);
	until_striped(rig, 1, access_once(rig, large(rig, OP_READ, NULL), seed));
	release_bindings(rig);
	rig_close(writes);
}

RIG_TEST_CASE(striping, fences_and_counts_a_write_as_one, fence_and_count, RAILS("ab ab"))
RIG_TEST_CASE(striping_long, does_so_by_messages_too, fence_and_count, RAILS("ab ab"),
	      .ep.remaps = true)

RIG_TEST_ALL(striping_long, serves_connected_endpoints, .cables = "ab ab", CLIENT_SERVER)
{
	struct fid_ep *ep = cm_establish(rig);
	char *buffer = rig_alloc(STRIPED);

	until_striped(rig, 1, send_once(rig, ep, buffer, NULL, seed));
	cm_disconnect(rig, ep);
	rig_await(!count(rig, "qp_active"));
	free(buffer);
}

static void stay_on_one_rail(struct rig *rig)
{
	for (int i = 0; i < 4; i++)
		access_once(rig, large(rig, OP_WRITE, NULL), i);
	rig_equal(count(rig, "qp_created"), 1);
	rig_equal(count(rig, "lanes"), 0);
}

RIG_TEST_CASE(striping, stays_within_the_cap, stay_on_one_rail, RAILS("ab ab"),
	      .env = "FI_WEFT_MAX_QPS=1")

static void lock_little(struct rig *rig)
{
	lab_limit_locked_memory(32 << 20);
}

RIG_TEST_CASE(striping_long, spares_a_small_memlock_limit, stay_on_one_rail, RAILS("ab ab"),
	      .prepare = lock_little)

RIG_TEST_ALL(striping, leaves_a_port_to_the_domain_that_is_on_it, RAILS("ab ab"))
{
	struct fi_info *hints = rig_hints(&rig->options.ep), *info;
	struct rig_ep other = { 0 };

	rig_ok(asprintf(&hints->domain_attr->name, "rxe%d", cable_number(rig->rank, 1)) < 0);
	rig_ok(fi_getinfo(RIG_API_VERSION, NULL, NULL, 0, hints, &info));
	rig_domain_open(&other, info);
	rig_barrier(rig);
	stay_on_one_rail(rig);
	rig_ep_close(&other);
	fi_freeinfo(hints);
}

static void listen_on_third_port(struct rig *rig)
{
	char name[16];

	snprintf(name, sizeof(name), "port%d", cable_number(rig->rank, 2));
	setenv("FI_WEFT_IFACE", name, 1);
}

/* The domains' own ports only seem to reach each other. A second endpoint does not try them. */
RIG_TEST_ALL(striping_long, connects_on_another_pair_and_remembers_it, RAILS("ab2 Ab2"),
	     .env = "FI_WEFT_TIMEOUT=4s", .prepare = listen_on_third_port)
{
	struct rig_ep second;

	keep_stderr();
	if (!rig->rank)
		op_works(&rig->ep, rig->remote);
	rig_barrier(rig);
	rig_equal(count(rig, "peers_rc"), 1);
	rig_ep_open(&second, &rig->options.ep);
	rig_connect(rig, &second);
	if (!rig->rank)
		op_works(&second, &second.peer[1]);
	rig_barrier(rig);
	rig_equal(rig_counter(&second, "peers_rc"), 1);
	rig_equal(rig_counter(&second, "qp_created"), 1);
	rig_ep_close(&second);
}

enum fault {
	CUT,
	DISABLED,
	NO_ACKS,
};

enum {
	PAGE = 4 * KIB,
	/* Of the board: the write has completed; the cable is in use again. */
	COMPLETED = 1,
	RESTORED,
};

/* Clears the last word of each page that has arrived, so that a write which is repeated shows. */
static size_t take_pages(struct rig *rig)
{
	size_t taken = 0;

	for (size_t end = PAGE; end <= STRIPED; end += PAGE) {
		uint64_t *word = (uint64_t *)(rig->ep.window.memory + end) - 1;

		if (rig_watch_word(word) == UINT64_MAX) {
			*word = 0;
			taken++;
		}
	}
	return taken;
}

static void take_each_page_once(struct rig *rig)
{
	size_t taken = 0;

	rig_await((taken += take_pages(rig), rig->board[COMPLETED]));
	rig_equal(taken + take_pages(rig), STRIPED / PAGE);
	memset(rig->ep.window.memory, 0, STRIPED);
	rig_await(rig->board[RESTORED]);
	rig_equal(take_pages(rig), 0);
}

/* Reads keep the lane in use, since an idle one is closed and not restored. */
static void await_return(struct rig *rig, uint64_t restored)
{
	struct op op = large(rig, OP_READ, NULL);

	op.to = rig->remote;
	op.result = op.source;
	rig_while(count(rig, "rails_restored") == restored)
		op_run(&rig->ep, &op);
}

static void write_across(struct rig *rig, int port, enum fault fault)
{
	uint64_t failovers = count(rig, "failovers"), restored = count(rig, "rails_restored");
	uint64_t before = on_port(rig, port);
	struct op op = large(rig, OP_WRITE, NULL);

	memset(op.source, 0xff, STRIPED);
	op.to = rig->remote;
	op.offset = 0;
	op.form = FORM_MSG;
	op.flags = FI_DELIVERY_COMPLETE | FI_COMPLETION;
	if (fault == NO_ACKS)
		cable_silence(0, port, CABLE_IN);
	op_post(&rig->ep, &op);
	rig_await(on_port(rig, port) > before + STRIPED / 16);
	if (fault == CUT)
		cable_cut(0, port);
	else if (fault == DISABLED)
		cable_disable(0, port);
	rig_done(&rig->ep, &op);
	rig->board[COMPLETED] = true;
	rig_await(count(rig, "failovers") > failovers);
	cable_restore(0, port);
	await_return(rig, restored);
	rig->board[RESTORED] = true;
}

/* A rail fails under its piece. Afterwards it carries pieces again. */
static void outlive(struct rig *rig, int port, enum fault fault)
{
	keep_stderr();
	slow_down(rig, 8, 8);
	until_striped(rig, 1, access_once(rig, large(rig, OP_WRITE, NULL), seed));
	memset(rig->ep.window.memory, 0, STRIPED);
	rig_barrier(rig);
	if (rig->rank)
		take_each_page_once(rig);
	else
		write_across(rig, port, fault);
	rig_barrier(rig);
	slow_down(rig, 80, 80);
	until_striped(rig, 1, send_once(rig, rig->ep.fid, rig->ep.window.memory, NULL, seed));
}

RIG_TEST_ALL(striping_long, writes_once_when_a_further_rail_loses_its_acks, RAILS("ab ab"),
	     .env = "FI_WEFT_TIMEOUT=8s")
{
	outlive(rig, 1, NO_ACKS);
}

RIG_TEST_ALL(striping_long, writes_once_when_a_further_cable_is_cut, RAILS("ab ab"))
{
	outlive(rig, 1, CUT);
}

RIG_TEST_ALL(striping_long, writes_once_when_the_first_cable_is_cut, RAILS("ab ab"))
{
	outlive(rig, 0, CUT);
}

RIG_TEST_ALL(striping_long, takes_a_rail_back_that_had_lost_its_gids, RAILS("ab ab"))
{
	outlive(rig, 1, DISABLED);
}

static void fetch_across_a_cut(struct rig *rig, bool sends)
{
	char *expected = rig_alloc(STRIPED), *buffer = rig->ep.window.memory;
	uint64_t before = on_port(rig, 1), restored = count(rig, "rails_restored");
	struct op op = { OP_READ, FORM_SINGLE, rig->remote, .size = STRIPED, .result = buffer };

	rig_fill(expected, STRIPED, 100 + sends);
	rig_fill(buffer, STRIPED, rig->rank ? 100 + sends : 0);
	rig_barrier(rig);
	if (rig->rank && sends) {
		rig_post(&rig->ep,
			 fi_send(rig->ep.fid, buffer, STRIPED, NULL, rig->ep.peer[0].addr, buffer));
		rig_done(&rig->ep, buffer);
	} else if (!rig->rank) {
		if (!sends)
			op_post(&rig->ep, &op);
		else
			rig_post(&rig->ep,
				 fi_recv(rig->ep.fid, buffer, STRIPED, NULL, FI_ADDR_UNSPEC, &op));
		rig_await(on_port(rig, 1) > before + STRIPED / 16);
		cable_cut(1, 1);
		rig_done(&rig->ep, &op);
		rig_same(buffer, expected, STRIPED);
		cable_restore(1, 1);
		await_return(rig, restored);
	}
	rig_barrier(rig);
	free(expected);
}

RIG_TEST_ALL(striping_long, reads_and_receives_across_a_cut, RAILS("ab ab"))
{
	keep_stderr();
	for (int i = 0; i < 2; i++) {
		slow_down(rig, 8, 8);
		until_striped(rig, 1, access_once(rig, large(rig, OP_READ, NULL), seed));
		fetch_across_a_cut(rig, i);
	}
}

static void take_every_rail(struct rig *rig)
{
	int ports = cables_ports(0);
	struct op op = large(rig, OP_READ, NULL);

	op.size = rig->ep.window.size - KIB;
	for (int port = 0; port < ports; port++)
		until_striped(rig, port, access_once(rig, op, seed));
	rig_await(count(rig, "qp_active") == (uint64_t)ports);
}

RIG_TEST_CASE(striping_long, takes_every_rail, take_every_rail, RAILS("abc cab"))
RIG_TEST_CASE(striping_long, takes_eight_rails, take_every_rail, RAILS("abcdefgh hgfedcba"))

RIG_TEST_ALL(striping_long, gives_idle_rails_up, RAILS("ab ab"))
{
	take_every_rail(rig);
	rig_barrier(rig);
	rig_await(count(rig, "qp_active") == 1);
	rig_barrier(rig);
	take_every_rail(rig);
	rig_equal(count(rig, "peers_lost"), 0);
}

RIG_TEST_ALL(striping_long, is_shown_by_weft_top, RAILS("ab ab"))
{
	take_every_rail(rig);
	for (int port = 0; port < 2 && !rig->rank; port++)
		shell("'%s/../../util/weft' top | grep -E '^rc +rxe%d ' >/dev/null",
		      RIG_PROVIDER_PATH, cable_number(0, port));
}

RIG_TEST_ALL(two_cables, both_carry_each_kind, .ep.caps = ALL_CLASSES)
{
	char *buffer = rig_alloc(STRIPED);

	stripe_each_kind(rig, 1, NULL);
	stripe_each_kind(rig, 1, buffer);
	stripe_each_kind(rig, 0, NULL);
	rig_true(count(rig, "pieces"));
	free(buffer);
}
