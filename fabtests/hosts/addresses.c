/* A peer's other addresses: who is reached by them, and who is not. Port 0 has each name's address. */
#include <arpa/inet.h>
#include <poll.h>
#include <stdio.h>
#include "rig/cm.h"

#define HOSTS(layout) .cables = (layout), .timeout = 40
#define LATE(layout) HOSTS(layout), .bare = true
#define HASTY .env = SHORT_TIMEOUT

static void silence(int host, int port)
{
	cable_silence(host, port, CABLE_BOTH);
}

static uint64_t both_count(struct rig *rig, const char *name)
{
	return rig_counter(&rig->ep, name) + rig_remote_counter(rig, rig->target, name);
}

static void check_detour(struct rig *rig, void (*fail)(int host, int port), int host)
{
	uint64_t failovers = both_count(rig, "failovers");
	uint64_t restored = both_count(rig, "rails_restored"), before;

	op_works(&rig->ep, rig->remote);
	fail(host, 0);
	op_works(&rig->ep, rig->remote);
	rig_true(both_count(rig, "failovers") > failovers);
	cable_restore(host, 0);
	rig_await(both_count(rig, "rails_restored") > restored);
	before = cable_bytes(0, 0, CABLE_IP);
	op_works(&rig->ep, rig->remote);
	rig_true(cable_bytes(0, 0, CABLE_IP) > before);
	rig_equal(both_count(rig, "peers_lost"), 0);
}

/* Under this timeout, only the event can end the wait. */
#define PATIENT .env = "FI_WEFT_TIMEOUT=1h"

RIG_TEST(addresses, serve_when_this_end_is_cut, HOSTS("ab ab"), PATIENT)
{
	check_detour(rig, cable_cut, 0);
}

RIG_TEST(addresses, serve_when_the_other_end_is_disabled, HOSTS("ab ab"), PATIENT)
{
	check_detour(rig, cable_disable, 1);
}

static void repeat_an_address(struct rig *rig)
{
	char change[64];

	snprintf(change, sizeof(change), "address add %s/32",
		 inet_ntoa(cable_address(rig->rank, 1)));
	cable_ip(rig->rank, 2, "address flush");
	cable_ip(rig->rank, 2, change);
	rig_forbid_binding_to_devices();
}

RIG_TEST(addresses, serve_though_two_interfaces_share_one, HOSTS("abc abc"), PATIENT,
	 .prepare = repeat_an_address)
{
	check_detour(rig, cable_cut, EVERY_HOST);
}

static void add_forbidden_address(struct rig *rig)
{
	cable_ip(rig->rank, 2, "address flush");
	cable_ip(rig->rank, 2,
		 rig->rank ? "address add fd00::2/64 nodad" : "address add fd00::1/64 nodad");
	rig_forbid_ipv6();
}

RIG_TEST(addresses, serve_though_one_cannot_be_listened_on, HOSTS("abc abc"), PATIENT,
	 .prepare = add_forbidden_address)
{
	check_detour(rig, cable_cut, EVERY_HOST);
}

RIG_TEST(addresses, serve_when_the_cable_is_silent, HOSTS("abc adc"), HASTY)
{
	check_detour(rig, silence, 1);
}

RIG_TEST(addresses, serve_socket_addresses, HOSTS("ab ab"), PATIENT,
	 .ep.addr_format = FI_SOCKADDR_IN)
{
	check_detour(rig, cable_cut, EVERY_HOST);
}

/* The routes keep pointing at the dead port, and either port answers ARP requests for both. */
RIG_TEST(addresses, in_one_subnet_serve_when_this_end_is_silent, HOSTS("aa aa"), HASTY)
{
	op_works(&rig->ep, rig->remote);
	silence(0, 0);
	op_works(&rig->ep, rig->remote);
	rig_true(both_count(rig, "failovers") > 0);
}

RIG_TEST(addresses, in_one_subnet_serve_when_both_ends_are_cut, HOSTS("aa aa"), PATIENT)
{
	op_works(&rig->ep, rig->remote);
	cable_cut(EVERY_HOST, 0);
	op_works(&rig->ep, rig->remote);
	rig_true(both_count(rig, "failovers") > 0);
}

RIG_TEST(addresses, in_the_name_serve_a_first_contact, HOSTS("abcdef0 abcdef0"))
{
	for (int port = 0; port < 6; port++)
		silence(1, port);
	op_works(&rig->ep, rig->remote);
	rig_equal(rig_counter(&rig->ep, "peers_tcp"), 1);
}

RIG_TEST(addresses, in_the_name_serve_a_host_with_no_route_to_it, HOSTS("b ab"))
{
	op_works(&rig->ep, rig->remote);
	rig_equal(both_count(rig, "failovers"), 0);
}

/* The name has no room for network d. */
RIG_TEST(addresses, of_a_known_host_serve_a_first_contact, HOSTS("ad abcde"), .ranks = 4)
{
	op_works(&rig->ep, &rig->ep.peer[1]);
	cable_cut(1, 0);
	op_works(&rig->ep, &rig->ep.peer[3]);
	rig_equal(rig_counter(&rig->ep, "peers_tcp"), 2);
}

RIG_TEST(addresses, lead_to_a_peer_that_is_stopped, HOSTS("ab ab"), HASTY)
{
	struct word_op word;

	op_works(&rig->ep, rig->remote);
	rig_stop(rig, 1);
	cable_cut(0, 0);
	op_post(&rig->ep, op_word(&word, OP_FETCH, rig->remote, 0, 1));
	expect_silence(&rig->ep, TIMEOUT_SECONDS);
	for (size_t count = count_sockets(); count; count--)
		reset_a_socket(0);
	expect_silence(&rig->ep, TIMEOUT_SECONDS / 2.0);
	rig_resume(rig, 1);
	rig_done(&rig->ep, &word.op);
	op_finish(&word.op);
	rig_equal(rig_counter(&rig->ep, "failovers"), 1);
}

/* The stop is meant to come after the call over the silent cable, and before the next. */
RIG_TEST(addresses, are_all_tried_by_a_caller_that_was_stopped, HOSTS("abcd abcd"), HASTY)
{
	op_works(&rig->ep, rig->remote);
	expect_silence(&rig->ep, 0.3);
	silence(1, 1);
	silence(1, 2);
	cable_cut(1, 0);
	expect_silence(&rig->ep, 0.01);
	rig_stop(rig, 1);
	expect_silence(&rig->ep, TIMEOUT_SECONDS);
	rig_resume(rig, 1);
	op_works(&rig->ep, rig->remote);
	rig_equal(both_count(rig, "peers_lost"), 0);
}

RIG_TEST(addresses, tell_of_a_death_at_once, HOSTS("ab ab"), PATIENT)
{
	cable_cut(0, 0);
	op_works(&rig->ep, rig->remote);
	rig_kill(rig, 1);
	rig_await(rig_counter(&rig->ep, "peers_lost"));
}

RIG_TEST(addresses, are_given_up_when_all_are_silent, HOSTS("ab ab"), HASTY)
{
	struct word_op word;

	op_works(&rig->ep, rig->remote);
	silence(1, 0);
	silence(1, 1);
	op_fails(&rig->ep, op_word(&word, OP_FETCH, rig->remote, 0, 1), FI_ETIMEDOUT);
}

RIG_TEST_ALL(addresses, serve_connected_endpoints, CLIENT_SERVER, HOSTS("ab ab"), PATIENT)
{
	struct fid_ep *ep = cm_establish(rig);

	if (rig->rank == CLIENT)
		cable_cut(0, 0);
	rig_barrier(rig);
	cm_exchange_words(rig, ep);
	rig_equal(rig_counter(&rig->ep, "failovers"), 1);
	cm_disconnect(rig, ep);
}

static int listen_as_stranger(uint16_t port)
{
	struct sockaddr_in any = { .sin_family = AF_INET, .sin_port = port };
	int fd = bind_socket(&any);

	rig_ok(listen(fd, SOMAXCONN));
	return fd;
}

static uint16_t other_port_of(int rank)
{
	struct opaque_name name;

	memcpy(&name, rig_name(rank), sizeof(name));
	return name.other_port;
}

/* It answers as weft would, and hears nothing but a hello. */
static void play_stranger(struct rig *rig)
{
	struct in_addr taken = cable_address(1, 1);
	int listener, fd;
	char bytes[512];

	shell("ip address add %s/24 dev port%d", inet_ntoa(taken), cable_number(2, 0));
	listener = listen_as_stranger(other_port_of(1));
	rig_barrier(rig);
	fd = accept(listener, NULL, NULL);
	rig_equal(recv(fd, bytes, GREETING_SIZE, MSG_WAITALL), GREETING_SIZE);
	bytes[GREETING_SIZE / 2] ^= 1;
	rig_equal(send(fd, bytes, GREETING_SIZE, 0), GREETING_SIZE);
	rig_equal(recv(fd, bytes, sizeof(bytes), 0), 0);
	close(fd);
	close(listener);
}

/* Host 2 has, on host 0's second network, the address that host 1 has on another. */
RIG_TEST_ALL(addresses, of_strangers_get_only_a_hello, HOSTS("abc aBc b"), .ranks = 3, PATIENT)
{
	if (rig->rank == 2) {
		play_stranger(rig);
		return;
	}
	rig_barrier(rig);
	if (rig->rank)
		return;
	op_works(&rig->ep, &rig->ep.peer[1]);
	cable_cut(0, 0);
	op_works(&rig->ep, &rig->ep.peer[1]);
	rig_equal(rig_counter(&rig->ep, "failovers"), 1);
}

RIG_TEST_ALL(addresses, of_strangers_get_no_subflow, HOSTS("abc aBc b"), .ranks = 3, PATIENT,
	     .ep.window_size = MIB)
{
	struct op op = { .kind = OP_WRITE, .to = &rig->ep.peer[1], .size = MIB };

	if (rig->rank == 2) {
		play_stranger(rig);
		rig->board[0] = 1;
		return;
	}
	rig_barrier(rig);
	if (rig->rank)
		return;
	op.source = rig->ep.window.memory;
	rig_while(!rig->board[0] || rig_counter(&rig->ep, "subflows") < 2)
		op_run(&rig->ep, &op);
	rig_equal(rig_counter(&rig->ep, "subflows"), 2);
}

static void add_docker_bridge(struct rig *rig)
{
	shell("ip link add docker0 up type bridge && ip address add 172.17.0.1/16 dev docker0 && "
	      "ip link add inside up type veth peer name container && "
	      "ip link set container up master docker0");
}

RIG_TEST(addresses, that_both_hosts_have_are_not_called, HOSTS("a a"), HASTY,
	 .prepare = add_docker_bridge)
{
	struct word_op word;
	int listener;

	/* The two hosts may have picked the same port, and then this one's own endpoint has it. */
	listener = other_port_of(0) == other_port_of(1) ? -1 : listen_as_stranger(other_port_of(1));
	op_works(&rig->ep, rig->remote);
	silence(1, 0);
	op_fails(&rig->ep, op_word(&word, OP_FETCH, rig->remote, 0, 1), FI_ETIMEDOUT);
	rig_equal(poll(&(struct pollfd){ listener, POLLIN, 0 }, 1, 0), 0);
	close(listener);
}

static size_t count_listeners(struct sockaddr_in *last)
{
	size_t count = 0;

	for (int fd = 0; fd < 256; fd++) {
		struct sockaddr_in address = { 0 };
		int listens = 0;

		getsockopt(fd, SOL_SOCKET, SO_ACCEPTCONN, &listens,
			   &(socklen_t){ sizeof(listens) });
		getsockname(fd, (struct sockaddr *)&address, &(socklen_t){ sizeof(address) });
		if (!listens || address.sin_family != AF_INET)
			continue;
		*last = address;
		count++;
	}
	return count;
}

static void check_listeners(struct rig_ep_options options, size_t expected)
{
	struct sockaddr_in last;
	struct rig_ep ep;

	rig_ep_open(&ep, &options);
	rig_equal(count_listeners(&last), expected);
	rig_ep_close(&ep);
}

RIG_TEST(addresses, are_not_listened_on_where_the_program_has_chosen, LATE("ab"), .ranks = 1)
{
	const uint32_t formats[] = { FI_FORMAT_UNSPEC, FI_SOCKADDR_IN };
	struct sockaddr_in own = { .sin_family = AF_INET, .sin_addr = cable_address(0, 0) };
	const char *node = inet_ntoa(own.sin_addr);

	for (size_t i = 0; i < RIG_COUNT(formats); i++) {
		struct rig_ep_options options = { .addr_format = formats[i] };

		check_listeners(options, 3);
		options.name = &own;
		options.name_size = sizeof(own);
		check_listeners(options, 1);
		options = (struct rig_ep_options){ .addr_format = formats[i],
						   .node = node,
						   .flags = FI_SOURCE };
		check_listeners(options, 1);
	}
}

static void name_interface(struct rig *rig)
{
	char iface[16];

	snprintf(iface, sizeof(iface), "port%d", cable_number(rig->rank, 0));
	if (rig->rank == 0)
		setenv("FI_WEFT_IFACE", iface, 1);
}

RIG_TEST(addresses, are_not_used_where_an_interface_is_named, HOSTS("ab ab"), HASTY,
	 .prepare = name_interface)
{
	struct sockaddr_in last;
	struct word_op word;

	rig_equal(count_listeners(&last), 1);
	op_works(&rig->ep, rig->remote);
	silence(1, 0);
	op_fails(&rig->ep, op_word(&word, OP_FETCH, rig->remote, 0, 1), FI_ETIMEDOUT);
}

RIG_TEST(addresses, admit_no_new_peer_to_a_socket_address, LATE("ab"), .ranks = 1)
{
	const struct rig_ep_options options = { .addr_format = FI_SOCKADDR_IN };
	struct rig_ep server, client;
	struct sockaddr_in other;
	struct word_op word;
	struct rig_remote to;

	rig_ep_open(&server, &options);
	rig_equal(count_listeners(&other), 3);
	other.sin_addr = cable_address(0, 1);
	rig_ep_open(&client, &options);
	to = rig_insert_ep(&client, &server);
	to.addr = rig_insert(&client, &other);
	op_fails(&client, op_word(&word, OP_FETCH, &to, 0, 1), FI_EACCES);
	rig_equal(rig_counter(&server, "peers_tcp"), 0);
	rig_ep_close(&client);
	rig_ep_close(&server);
}
