/* Large transfers on tcp, striped over the interfaces. */
#include <arpa/inet.h>
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <sys/resource.h>
#include "rig/peers.h"

#define SIZE (4 * MIB)
#define HOSTS(layout) \
	.cables = (layout), .timeout = 60, .ep.window_size = SIZE, .ep.caps = ALL_CLASSES

static char sent[SIZE], received[SIZE];

static void make_up(size_t size)
{
	static uint64_t state = 1;

	for (size_t at = 0; at < size; at += sizeof(state)) {
		state = state * 6364136223846793005U + 1;
		memcpy(sent + at, &state, sizeof(state));
	}
}

static struct op *transfer(struct op *op, struct rig *rig, enum op_kind kind, size_t size)
{
	*op = (struct op){ .kind = kind, .form = FORM_MSG, .to = rig->remote, .size = size };
	op->source = sent;
	op->result = received;
	op->flags = kind == OP_WRITE ? FI_DELIVERY_COMPLETE : 0;
	return op;
}

static void read_back(struct rig *rig, size_t size)
{
	struct op op;

	op_run(&rig->ep, transfer(&op, rig, OP_READ, size));
	rig_same(received, sent, size);
}

static void write_and_read(struct rig *rig, size_t size)
{
	struct op op;

	make_up(size);
	op_run(&rig->ep, transfer(&op, rig, OP_WRITE, size));
	read_back(rig, size);
}

static uint64_t subflows_of(struct rig *rig, int rank)
{
	return rig_remote_counter(rig, rank, "subflows");
}

static void warm_up(struct rig *rig, uint64_t subflows)
{
	rig_while(subflows_of(rig, 0) < subflows || subflows_of(rig, 1) < subflows)
		write_and_read(rig, SIZE / 4);
}

/* Until that port of host 0 has carried a whole transfer's worth. */
static void await_use(struct rig *rig, int port)
{
	uint64_t before = cable_bytes(0, port, CABLE_IP);

	rig_while(cable_bytes(0, port, CABLE_IP) < before + SIZE)
		write_and_read(rig, SIZE);
}

RIG_TEST(subflows, are_only_for_peers_that_need_them, HOSTS("ab ab"))
{
	for (int i = 0; i < 200; i++)
		write_and_read(rig, 16 * KIB);
	rig_equal(subflows_of(rig, 0) + subflows_of(rig, 1), 0);
	rig_equal(count_sockets(), 1);
}

RIG_TEST(subflows, carry_every_size_between_small_operations, HOSTS("abc cbad"))
{
	warm_up(rig, 3);
	for (size_t size = 60 * KIB + 1; size < SIZE; size += size / 3) {
		write_and_read(rig, size);
		op_works(&rig->ep, rig->remote);
	}
	for (int port = 0; port < 3; port++)
		await_use(rig, port);
	rig_equal(subflows_of(rig, 0), 3);
	rig_true(rig_counter(&rig->ep, "bytes_striped") > SIZE);
	rig_equal(rig_counter(&rig->ep, "reconnects"), 0);
}

/* Each interface gets a row with a megabyte or more, both ways. */
RIG_TEST(subflows, are_shown_by_weft_top, HOSTS("abc abc"))
{
	char command[PATH_MAX + 256];

	warm_up(rig, 3);
	snprintf(
		command, sizeof(command),
		"test $('%s/../../util/weft' top --interval 0.5 --json %d | tr -d ' \\n' | grep -Eo '%s' | wc -l) = 3",
		RIG_PROVIDER_PATH, (int)getpid(),
		"\"tcp\",\"rail\":\"[^\"]+\",\"operations\":[0-9]+,\"sent\":[0-9]{7,},\"received\":[0-9]{7,}");
	rig_while(system(command)) { /* NOLINT(cert-env33-c) */
		for (int port = 0; port < 3; port++)
			await_use(rig, port);
	}
}

RIG_TEST(subflows, pass_over_a_pair_that_has_no_path, HOSTS("abc aBc"))
{
	warm_up(rig, 2);
	await_use(rig, 2);
	rig_equal(subflows_of(rig, 0), 2);
	rig_equal(rig_counter(&rig->ep, "failovers"), 0);
}

static void answer_arp_for_one_port(struct rig *rig)
{
	write_file("/proc/sys/net/ipv4/conf/all/arp_ignore", "1");
}

RIG_TEST(subflows, use_both_ports_of_one_subnet, HOSTS("aa aa"), .prepare = answer_arp_for_one_port)
{
	uint64_t before = cable_bytes(1, 1, CABLE_IP);

	warm_up(rig, 2);
	await_use(rig, 1);
	rig_true(cable_bytes(1, 1, CABLE_IP) - before >= SIZE);
}

/* Without offload, since a virtual cable passes a batch of packets whatever its MTU. */
static void mismatch_mtus(struct rig *rig)
{
	cable_ip(rig->rank, 1, "link set mtu 12000 gso_max_segs 1");
}

RIG_TEST(subflows, pass_over_a_path_that_drops_large_packets, HOSTS("abc abc"),
	 .prepare = mismatch_mtus, .env = "FI_WEFT_TIMEOUT=1h")
{
	rig_while(count_sockets() < 7)
		write_and_read(rig, SIZE / 4);
	warm_up(rig, 2);
	await_use(rig, 2);
	rig_equal(subflows_of(rig, 0) + subflows_of(rig, 1), 4);
	rig_equal(rig_counter(&rig->ep, "reconnects"), 0);
}

/* For longer than a call takes, so that any subflow would have come. */
static void check_none_come(struct rig *rig)
{
	for (uint64_t until = rig_now() + RIG_SECOND / 2; rig_now() < until;)
		write_and_read(rig, SIZE / 2);
	rig_equal(subflows_of(rig, 0) + subflows_of(rig, 1), 0);
}

static void name_interface(struct rig *rig)
{
	char iface[16];

	snprintf(iface, sizeof(iface), "port%d", cable_number(rig->rank, 0));
	if (rig->rank == 0)
		setenv("FI_WEFT_IFACE", iface, 1);
}

RIG_TEST(subflows, are_not_made_where_an_interface_is_named, HOSTS("ab ab"),
	 .prepare = name_interface)
{
	check_none_come(rig);
	rig_true(cable_bytes(0, 1, CABLE_IP) < 16 * KIB);
}

/* A virtual cable cannot tell a low speed, but a bridge counts as having none. */
static void bridge_second_port(struct rig *rig)
{
	if (rig->rank == 0)
		return;
	shell("ip link add br0 up type bridge && ip address add %s/24 dev br0",
	      inet_ntoa(cable_address(1, 1)));
	cable_ip(1, 1, "address flush");
	cable_ip(1, 1, "link set master br0");
}

RIG_TEST(subflows, are_not_made_on_a_slow_interface_that_serves_to_survive, HOSTS("ab ab"),
	 .prepare = bridge_second_port)
{
	check_none_come(rig);
	cable_cut(0, 0);
	write_and_read(rig, SIZE);
	rig_equal(rig_counter(&rig->ep, "failovers"), 1);
}

RIG_TEST(subflows, leave_half_of_the_descriptors, HOSTS("ab ab"))
{
	int lowest;

	op_works(&rig->ep, rig->remote);
	lowest = dup(STDERR_FILENO);
	close(lowest);
	set_limit(RLIMIT_NOFILE, 2 * (uint64_t)lowest);
	check_none_come(rig);
	set_limit(RLIMIT_NOFILE, 1024);
	warm_up(rig, 2);
}

RIG_TEST(subflows, take_an_eighth_of_the_descriptors_at_most, HOSTS("abcdefgh abcdefgh"))
{
	set_limit(RLIMIT_NOFILE, 96);
	rig_while(subflows_of(rig, 0) + subflows_of(rig, 1) < 96 / 8)
		write_and_read(rig, SIZE / 4);
	for (int i = 0; i < 8; i++)
		write_and_read(rig, SIZE / 4);
	rig_equal(subflows_of(rig, 0) + subflows_of(rig, 1), 96 / 8);
}

/* As prov/link/tcp/subflow.h has it. */
#define NOTICE(subflow, length)                     \
	{                                           \
		UINT32_MAX - 17 + (subflow), length \
	}

/* Words that this side's sockets carry besides weft's own bytes. */
struct forgery {
	uint32_t on_first[2][2], on_subflows[2];
};

static void check_refuses(struct rig *rig, const struct forgery *forgery)
{
	bool is_first[64];

	op_works(&rig->ep, rig->remote);
	for (int fd = 0; fd < (int)RIG_COUNT(is_first); fd++)
		is_first[fd] = is_tcp_connection(fd);
	warm_up(rig, 2);
	write_and_read(rig, SIZE);
	rig_stop(rig, 1);
	for (int fd = 0; fd < (int)RIG_COUNT(is_first); fd++) {
		if (is_first[fd])
			rig_true(send(fd, forgery->on_first, sizeof(forgery->on_first), 0) > 0);
		else if (is_tcp_connection(fd))
			rig_true(send(fd, forgery->on_subflows, sizeof(forgery->on_subflows), 0) >
				 0);
	}
	rig_resume(rig, 1);
	rig_await(rig_remote_counter(rig, 1, "peers_failed"));
	rig_await(rig_counter(&rig->ep, "peers_lost"));
	write_and_read(rig, SIZE);
}

#define REFUSAL(name, ...)                                                  \
	RIG_TEST(subflows, name, HOSTS("ab ab"))                            \
	{                                                                   \
		check_refuses(rig, &(const struct forgery){ __VA_ARGS__ }); \
	}

REFUSAL(refuse_a_notice_of_one_that_is_not_there, { NOTICE(9, 8) }, { 0 })
REFUSAL(refuse_a_frame_that_is_too_long, { NOTICE(0, UINT32_MAX) }, { 1 << 30 })
REFUSAL(refuse_a_notice_in_a_stripe, { NOTICE(0, 8) }, NOTICE(1, 8))
REFUSAL(refuse_a_frame_beside_half_of_another, { NOTICE(0, 4) }, { 0 })

static size_t message_size(uint64_t number)
{
	return number % 3 ? 70 * KIB + number * 4099 % (300 * KIB) : WORD;
}

/* Sends that have completed must arrive, though the sender closes at once. */
RIG_TEST_ALL(subflows, keep_messages_in_order_up_to_a_close, HOSTS("ab ab"))
{
	if (rig->rank == 0)
		warm_up(rig, 2);
	rig_barrier(rig);
	for (uint64_t number = 1; number <= 62; number++) {
		size_t size = message_size(number);

		memset(sent, (int)number, size);
		if (rig->rank == 0) {
			rig_post(&rig->ep,
				 fi_send(rig->ep.fid, sent, size, NULL, rig->remote->addr, sent));
			rig_done(&rig->ep, sent);
			continue;
		}
		rig_post(&rig->ep,
			 fi_recv(rig->ep.fid, received, SIZE, NULL, FI_ADDR_UNSPEC, received));
		rig_equal(rig_done(&rig->ep, received).len, size);
		rig_same(received, sent, size);
	}
	if (rig->rank == 0) {
		rig_true(rig_counter(&rig->ep, "bytes_striped") > SIZE);
		rig_ep_close(&rig->ep);
	}
}

/* The stripes of the slower cable arrive long after those that follow them. */
RIG_TEST(subflows, keep_order_and_delivery_on_unequal_cables, HOSTS("ab ab"),
	 .ep.order = FI_ORDER_RMA_WAW)
{
	uint64_t striped;

	cable_limit(0, 0, 800);
	cable_limit(0, 1, 200);
	warm_up(rig, 2);
	striped = rig_counter(&rig->ep, "bytes_striped");
	for (uint64_t round = 1; round <= 4; round++) {
		size_t offset = round * SIZE / 4 - WORD;
		struct word_op word;
		struct op large;

		make_up(SIZE);
		transfer(&large, rig, OP_WRITE, SIZE)->flags = 0;
		op_word(&word, OP_WRITE, rig->remote, offset, round)->form = FORM_MSG;
		word.op.flags = FI_DELIVERY_COMPLETE;
		op_post(&rig->ep, &large);
		op_post(&rig->ep, &word.op);
		for (int ended = 0; ended < 2; ended++)
			rig_equal(rig_next(&rig->ep).err, 0);
		memcpy(sent + offset, &round, WORD);
		rig_expect(rig, rig->remote, SIZE - 64 * KIB, sent + SIZE - 64 * KIB, 64 * KIB);
		read_back(rig, SIZE);
	}
	rig_true(rig_counter(&rig->ep, "bytes_striped") - striped > 2 * SIZE);
}

static void check_survives(struct rig *rig, int host, int port, bool silently)
{
	uint64_t striped;
	struct op op;

	cable_limit(0, 0, 800);
	cable_limit(0, 1, 800);
	warm_up(rig, 2);
	striped = rig_counter(&rig->ep, "bytes_striped");
	make_up(SIZE);
	rig_stop(rig, 1);
	op_post(&rig->ep, transfer(&op, rig, OP_WRITE, SIZE));
	rig_await(rig_counter(&rig->ep, "bytes_striped") > striped);
	if (silently)
		cable_silence(host, port, CABLE_BOTH);
	else
		cable_cut(host, port);
	rig_resume(rig, 1);
	rig_done(&rig->ep, &op);
	op_finish(&op);
	read_back(rig, SIZE);
	rig_while(!rig_counter(&rig->ep, "failovers") && !rig_remote_counter(rig, 1, "failovers"))
		write_and_read(rig, SIZE);
	cable_restore(host, port);
	await_use(rig, port);
	rig_true(rig_counter(&rig->ep, "rails_restored") +
		 rig_remote_counter(rig, 1, "rails_restored"));
	rig_equal(rig_counter(&rig->ep, "peers_lost"), 0);
}

RIG_TEST(subflows, outlive_a_cut_at_the_receiver, HOSTS("ab ab"), .env = "FI_WEFT_TIMEOUT=1h")
{
	check_survives(rig, 1, 1, false);
}

RIG_TEST(subflows, outlive_a_cut_of_the_first_cable, HOSTS("ab ab"), .env = "FI_WEFT_TIMEOUT=1h")
{
	check_survives(rig, 0, 0, false);
}

RIG_TEST(subflows, outlive_silence, HOSTS("ab ab"), .env = SHORT_TIMEOUT)
{
	check_survives(rig, 1, 1, true);
}

/* The first socket has had two rests before there is any subflow. Load can only lengthen the third. */
RIG_TEST(subflows, stay_off_an_interface_that_rests, HOSTS("ab ab"), .env = "FI_WEFT_TIMEOUT=1h")
{
	op_works(&rig->ep, rig->remote);
	for (uint64_t flaps = 1; flaps <= 3; flaps++) {
		uint64_t began = rig_now();

		cable_cut(0, 0);
		rig_await(rig_counter(&rig->ep, "failovers") == flaps);
		cable_restore(0, 0);
		rig_while(rig_counter(&rig->ep, "rails_restored") < flaps)
			write_and_read(rig, flaps < 3 ? WORD : SIZE / 4);
		rig_true(rig_now() - began >= RIG_SECOND / 4 << flaps);
	}
	warm_up(rig, 2);
}

RIG_TEST(subflows, outlive_resets_of_any_socket, HOSTS("ab ab"))
{
	for (uint64_t round = 0; round < 8; round++) {
		struct op op;

		rig_while(count_sockets() < 5)
			write_and_read(rig, SIZE / 4);
		make_up(SIZE);
		op_post(&rig->ep, transfer(&op, rig, OP_WRITE, SIZE));
		rig_true(reset_a_socket(round * 5));
		rig_done(&rig->ep, &op);
		op_finish(&op);
		read_back(rig, SIZE);
	}
	rig_true(rig_counter(&rig->ep, "reconnects") > 0);
}

RIG_TEST(subflows, leave_a_slow_network_alone, HOSTS("a0 a0"))
{
	uint64_t before;

	cable_limit(0, 0, 800);
	cable_limit(0, 1, 8);
	warm_up(rig, 2);
	/* It is measured first, and again now and then. */
	do {
		before = cable_bytes(0, 1, CABLE_IP);
		write_and_read(rig, SIZE);
		rig_note("the slow cable has carried %" PRIu64,
			 cable_bytes(0, 1, CABLE_IP) - before);
	} while (cable_bytes(0, 1, CABLE_IP) - before > 4 * KIB);
	rig_true(rig_counter(&rig->ep, "bytes_striped") > SIZE / 2);
}

RIG_TEST(idle_subflows, end_and_come_again, HOSTS("ab ab"))
{
	warm_up(rig, 2);
	write_and_read(rig, SIZE);
	rig_await_asleep(count_sockets() <= 3);
	rig_await(count_sockets() == 1);
	warm_up(rig, 4);
	await_use(rig, 1);
	rig_equal(rig_counter(&rig->ep, "reconnects"), 0);
}
