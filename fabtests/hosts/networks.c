/* Two hosts, each a network namespace, with no default route. Rank r is 10.N.0.(r+1) on network N. */
#include <arpa/inet.h>
#include <fcntl.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include "rig/census.h"
#include "rig/peers.h"

#define PORT 7471
/* A shell command that fails unless the condition comes to hold within about ten seconds. */
#define UNTIL(condition) "for i in $(seq 500); do " condition " && exit; sleep 0.02; done; exit 1"
#define HOSTS .ranks = 2, .bare = true, .timeout = 30

static void join_user_namespace(pid_t pid)
{
	char path[64];
	int fd;

	snprintf(path, sizeof(path), "/proc/%d/ns/user", (int)pid);
	fd = open(path, O_RDONLY | O_CLOEXEC);
	rig_ok(setns(fd, CLONE_NEWUSER));
	close(fd);
}

static void become_hosts(struct rig *rig)
{
	if (rig->rank == 0)
		become_root();
	rig_barrier(rig);
	if (rig->rank == 1)
		join_user_namespace(rig_pid(rig, 0));
	become_host();
	setenv("FI_WEFT_LINKS", "self,shm,tcp", 1);
	rig_barrier(rig);
}

/* The kernel reports a carrier up to a second late. */
static void await_carrier(const char *iface)
{
	shell(UNTIL("ip link show %s | grep -q 'state UP'"), iface);
}

static void add_network(struct rig *rig, int network)
{
	char iface[16];

	snprintf(iface, sizeof(iface), "eth%d", network);
	if (rig->rank == 0)
		shell("ip link add %s type veth peer name %s netns %d", iface, iface,
		      (int)rig_pid(rig, 1));
	rig_barrier(rig);
	shell("ip address add 10.%d.0.%d/24 dev %s && ip link set %s up", network, rig->rank + 1,
	      iface, iface);
	await_carrier(iface);
	rig_barrier(rig);
}

static fi_addr_t insert_address(struct rig_ep *ep, int network, int rank)
{
	struct sockaddr_in address = { .sin_family = AF_INET,
				       .sin_port = htons(PORT),
				       .sin_addr.s_addr =
					       htonl(10 << 24 | network << 16 | (rank + 1)) };

	return rig_insert(ep, &address);
}

static void open_on_all(struct rig_ep *ep, int port)
{
	char service[8];

	snprintf(service, sizeof(service), "%d", port);
	open_at(ep, NULL, service, FI_SOURCE);
}

static void ask_and_answer(struct rig *rig, struct rig_ep *ep, fi_addr_t other, uint64_t word)
{
	if (rig->rank == 0)
		send_word(ep, other, word);
	receive_word(ep, other, word);
	if (rig->rank == 1)
		send_word(ep, other, word);
	rig_barrier(rig);
}

static void finish(struct rig *rig, struct rig_ep *ep, int connections)
{
	rig_equal(rig_counter(ep, "peers_tcp"), connections);
	rig_equal(rig_counter(ep, "peers_lost"), 0);
	rig_barrier(rig);
	rig_ep_close(ep);
}

RIG_TEST_ALL(networks, need_no_default_route, HOSTS)
{
	char *names = (char *)rig->board;
	struct rig_ep ep;

	become_hosts(rig);
	/* These come first, and lead nowhere. */
	shell("ip link add docker0 up type bridge && ip address add 172.17.0.1/16 dev docker0 && "
	      "ip link add idle up type veth peer name unplugged && "
	      "ip address add 192.168.0.1/24 dev idle && "
	      "ip link add bmc up type veth peer name container && "
	      "ip link set container up master docker0 && ip address add 169.254.1.2/24 dev bmc");
	await_carrier("docker0");
	add_network(rig, 1);
	open_at(&ep, NULL, NULL, 0);
	rig_check(!strcmp(ep.info->domain_attr->name, "eth1"), "it is on %s",
		  ep.info->domain_attr->name);
	memcpy(names + (size_t)rig->rank * RIG_NAME_MAX, ep.name, RIG_NAME_MAX);
	rig_barrier(rig);
	ask_and_answer(rig, &ep, rig_insert(&ep, names + (size_t)!rig->rank * RIG_NAME_MAX), 1);
	finish(rig, &ep, 1);
}

RIG_TEST(networks, have_no_address_that_is_tentative, ALONE)
{
	struct rig_ep ep;

	become_root();
	become_host();
	shell("ip link add idle up type veth peer name unplugged && ip address add fd01::1/64 dev idle");
	open_at(&ep, NULL, NULL, 0);
	rig_check(!strcmp(ep.info->domain_attr->name, "lo"), "it is on %s",
		  ep.info->domain_attr->name);
	rig_ep_close(&ep);
}

/* Each host's default route leaves by the same private address, as that of many virtual machines does. */
static void become_hosts_behind_nat(struct rig *rig)
{
	become_hosts(rig);
	shell("ip link add nat up type veth peer name outside && ip link set outside up && "
	      "ip address add 10.0.2.15/24 dev nat && ip route add default via 10.0.2.2");
	add_network(rig, 1);
}

/* Its endpoint's own name is in the table too, and is what the other one calls itself. */
RIG_TEST_ALL(networks, may_be_other_than_the_names, HOSTS)
{
	struct rig_ep ep;
	fi_addr_t other;

	become_hosts_behind_nat(rig);
	open_on_all(&ep, PORT);
	rig_insert(&ep, ep.name);
	other = insert_address(&ep, 1, !rig->rank);
	rig_barrier(rig);
	ask_and_answer(rig, &ep, other, 1);

	/* The side that was called has to reconnect, while the other is stopped. */
	if (rig->rank == 1) {
		rig_stop(rig, 0);
		rig_true(reset_a_socket(0));
		shell(UNTIL("ss -Ht state established dport = %d | grep -q 10.1.0.1"), PORT);
		rig_resume(rig, 0);
	}
	rig_barrier(rig);
	ask_and_answer(rig, &ep, other, 2);
	rig_true(rig_counter(&ep, "reconnects") > 0);
	finish(rig, &ep, 1);
}

/* Rank 0 calls on network 1. Rank 1 knows it by that network or another, before the call or after it. */
static void check_is_known(struct rig *rig, int network, bool beforehand)
{
	fi_addr_t other = FI_ADDR_NOTAVAIL;
	struct rig_ep ep;

	rig_note("network %d, %s the call", network, beforehand ? "before" : "after");
	open_on_all(&ep, PORT);
	if (rig->rank == 0 || beforehand)
		other = insert_address(&ep, rig->rank ? network : 1, !rig->rank);
	rig_barrier(rig);
	if (rig->rank == 0)
		send_word(&ep, other, 1);
	rig_while(rig->rank == 1 && !rig_counter(&ep, "unexpected"))
		rig_idle();
	if (other == FI_ADDR_NOTAVAIL)
		other = insert_address(&ep, network, 0);
	if (rig->rank == 1)
		receive_word(&ep, other, 1);
	ask_and_answer(rig, &ep, other, 2);
	/* The answer goes to the address that was inserted. */
	finish(rig, &ep, beforehand || network == 1 ? 1 : 2);
	rig_barrier(rig);
}

RIG_TEST_ALL(networks, may_differ_between_the_two_directions, HOSTS)
{
	become_hosts(rig);
	for (int network = 0; network < 3; network++)
		add_network(rig, network);
	for (int network = 0; network < 3; network++) {
		check_is_known(rig, network, true);
		check_is_known(rig, network, false);
	}
}

static void open_on_two_networks(struct rig *rig, struct rig_ep *ep)
{
	become_hosts(rig);
	add_network(rig, 1);
	add_network(rig, 2);
	open_on_all(ep, PORT);
	rig_barrier(rig);
}

/* Rank 0 calls on network 1, and then learns the other address of the one that it has called. */
RIG_TEST_ALL(networks, of_a_listener_are_learnt, HOSTS)
{
	uint64_t word = 0;
	struct rig_ep ep;
	fi_addr_t other;

	open_on_two_networks(rig, &ep);
	other = insert_address(&ep, 1, !rig->rank);
	rig_barrier(rig);
	ask_and_answer(rig, &ep, other, 1);
	if (rig->rank == 1) {
		send_word(&ep, other, 2);
	} else {
		post_receive(&ep, &word, WORD, insert_address(&ep, 2, 1), 2);
		rig_done(&ep, &word);
		rig_equal(word, 2);
	}
	finish(rig, &ep, 1);
}

/* Rank 0 leaves a message and closes. Then two endpoints share its port, each on one network. */
RIG_TEST_ALL(networks, of_an_endpoint_end_with_it, HOSTS)
{
	struct rig_ep ep, heirs[2];
	fi_addr_t second;

	open_on_two_networks(rig, &ep);
	if (rig->rank == 0) {
		send_word(&ep, insert_address(&ep, 1, 1), 1);
		rig_ep_close(&ep);
		open_at(&heirs[0], "10.1.0.1", "7471", FI_SOURCE);
		open_at(&heirs[1], "10.2.0.1", "7471", FI_SOURCE);
	}
	rig_while(rig->rank == 1 && !rig_counter(&ep, "unexpected"))
		rig_idle();
	rig_barrier(rig);
	if (rig->rank == 0) {
		receive_word(&heirs[1], insert_address(&heirs[1], 2, 1), 2);
		rig_equal(rig_counter(&heirs[0], "peers_tcp"), 0);
		rig_barrier(rig);
		rig_ep_close(&heirs[0]);
		rig_ep_close(&heirs[1]);
		return;
	}
	second = insert_address(&ep, 2, 0);
	receive_word(&ep, second, 1);
	send_word(&ep, second, 2);
	rig_barrier(rig);
	rig_ep_close(&ep);
}

RIG_TEST(networks, include_all_of_loopback, ALONE, .timeout = 30)
{
	fi_addr_t there, back;
	struct rig_ep eps[2];

	become_root();
	become_host();
	open_on_all(&eps[0], PORT);
	open_on_all(&eps[1], PORT + 1);
	rig_equal(fi_av_insertsvc(eps[0].av, "127.0.0.2", "7472", &there, 0, NULL), 1);
	rig_equal(fi_av_insertsvc(eps[1].av, "127.0.0.3", "7471", &back, 0, NULL), 1);
	send_word(&eps[0], there, 1);
	receive_word(&eps[1], back, 1);
	send_word(&eps[1], back, 2);
	receive_word(&eps[0], there, 2);
	rig_equal(rig_counter(&eps[1], rig_peers_counter(rig->link)), 1);
	rig_ep_close(&eps[0]);
	rig_ep_close(&eps[1]);
}

/* The message is received by an alias, after its sender has closed. */
static void hear_last_word(struct rig_ep *ep, int port)
{
	size_t descriptors = count_descriptors();
	struct rig_ep sender;
	fi_addr_t address;
	char service[8];

	open_on_all(&sender, port);
	rig_equal(fi_av_insertsvc(sender.av, "127.0.0.1", "7471", &address, 0, NULL), 1);
	send_word(&sender, address, 1);
	rig_ep_close(&sender);
	rig_await(count_descriptors() <= descriptors);
	snprintf(service, sizeof(service), "%d", port);
	rig_equal(fi_av_insertsvc(ep->av, "10.1.0.9", service, &address, 0, NULL), 1);
	receive_word(ep, address, 1);
	rig_ok(fi_av_remove(ep->av, &address, 1, 0));
}

RIG_TEST(networks, of_a_lost_sender_go_with_its_last_message, ALONE, .timeout = 30)
{
	struct rig_ep ep, stayer;
	struct census before;
	int port = PORT;

	become_root();
	become_host();
	shell("for i in $(seq 12); do ip address add 10.1.0.$i/32 dev lo; done");
	open_on_all(&ep, port++);
	open_at(&stayer, NULL, NULL, 0);
	send_word(&stayer, rig_insert(&stayer, ep.name), 2);
	rig_await(rig_counter(&ep, "unexpected"));
	while (port < PORT + 8)
		hear_last_word(&ep, port++);
	before = census_take();
	while (port < PORT + 72)
		hear_last_word(&ep, port++);
	/* Their aliases took 64 KiB and more. */
	census_expect(&before, 16 * KIB);
	rig_ep_close(&stayer);
	rig_ep_close(&ep);
}

/* Sends a word over a connection that lasts no longer. */
static void send_and_part(struct rig_ep *ep, const char *node, const char *service, uint64_t word)
{
	size_t descriptors = count_descriptors();
	fi_addr_t address;

	rig_equal(fi_av_insertsvc(ep->av, node, service, &address, 0, NULL), 1);
	send_word(ep, address, word);
	rig_ok(fi_av_remove(ep->av, &address, 1, 0));
	rig_await(count_descriptors() <= descriptors);
}

RIG_TEST(networks, of_a_sender_stay_with_its_messages_through_later_connections, ALONE,
	 .timeout = 30, .env = "FI_WEFT_LINKS=tcp")
{
	struct rig_ep ep, sender;
	fi_addr_t address;

	become_root();
	become_host();
	shell("ip address add 10.1.0.1/32 dev lo && ip address add 10.1.0.2/32 dev lo");
	open_on_all(&ep, PORT);
	open_on_all(&sender, PORT + 1);
	send_and_part(&sender, "127.0.0.1", "7471", 1);
	send_and_part(&sender, "127.0.0.1", "7471", 2);
	send_and_part(&ep, "10.1.0.1", "7472", 3);
	rig_equal(fi_av_insertsvc(ep.av, "10.1.0.2", "7472", &address, 0, NULL), 1);
	receive_word(&ep, address, 2);
	receive_word(&ep, address, 1);
	rig_ep_close(&sender);
	rig_ep_close(&ep);
}
