/*
 * On tcp each rank has a network namespace, with a cable to a bridge in the supervisor's. Neighbours
 * share the supervisor's, and have no cable. In the VM one cable joins the even ranks to the
 * odd, and ud lays its own, so that it can run beside rc. With --rails the hosts are those of
 * rig/cables.h instead.
 */
#include <dlfcn.h>
#include <fcntl.h>
#include <linux/pkt_sched.h>
#include <net/if.h>
#include <netinet/tcp.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#include <infiniband/verbs.h>
#include "chaos.h"
#include "lab/interposer/interposer.h"
#include "rig/cables.h"
#include "rig/netlink.h"
#include "rig/network.h"
#include "rig/rig.h"

/* Below those that the kernel picks for outgoing connections. */
#define FIRST_PORT 7000
#define VM_NETWORK 0x0a4d0000U
#define BRIDGED_NETWORK 0x0a4e0000U
#define DESCRIPTORS_MAX 256

static int namespaces[RANKS];
static struct ibv_qp *_Atomic datagram_qp;

static int open_namespace(void)
{
	int fd = open("/proc/self/ns/net", O_RDONLY | O_CLOEXEC);

	rig_true(fd >= 0);
	return fd;
}

static void build_bridge(void)
{
	int own = open_namespace();

	shell("ip link add name bridge0 up type bridge");
	for (int rank = 0; rank < RANKS; rank++) {
		rig_ok(unshare(CLONE_NEWNET));
		namespaces[rank] = open_namespace();
		shell("ip link add name wire up type veth peer name port%d netns /proc/%d/fd/%d && "
		      "ip address add 10.78.0.%d/24 dev wire && ip link set lo up",
		      rank, getpid(), own, rank + 1);
		rig_ok(setns(own, CLONE_NEWNET));
		shell("ip link set port%d up master bridge0", rank);
	}
	close(own);
}

/* The number of the device and of the interface at one end of this run's cable. */
static int network_end(int rank)
{
	return rank % 2 + (chaos.is_rc ? 0 : 2);
}

static void lay_second_cable(void)
{
	if (if_nametoindex("cable2"))
		return;
	shell("set -e; ip link add cable2 up mtu 9000 type veth peer name cable3 mtu 9000; "
	      "ip link set cable3 up; for end in 2 3; do "
	      "echo 1 >/proc/sys/net/ipv4/conf/cable$end/accept_local; "
	      "ip address add 10.77.1.$((end - 1))/24 dev cable$end; "
	      "rdma link add rxe$end type rxe netdev cable$end; done");
}

static void lay_rails(void)
{
	const char *failure = cables_lay(LAYOUT, chaos.in_vm);

	rig_check(!failure, "%s", failure);
	cables_enter(CABLES_SWITCH);
}

void network_open(void)
{
	if (chaos.in_vm) {
		rig_check(if_nametoindex("cable0"), "%s runs only under rxe-vm", chaos.link);
		/* All else there yields to Soft-RoCE, but a cable must go back in on time. */
		rig_ok(sched_setscheduler(0, SCHED_OTHER, &(struct sched_param){ 0 }));
	}
	if (chaos.rails) {
		lay_rails();
	} else if (!chaos.in_vm) {
		become_root();
		become_host();
		setenv("FI_WEFT_IFACE", chaos.is_tcp ? "wire" : "lo", 1);
		if (chaos.is_tcp)
			build_bridge();
	} else if (!chaos.is_rc) {
		lay_second_cable();
	}
}

/* This process keeps the switches alive while it is among them. */
void network_close(void)
{
	if (!chaos.rails)
		return;
	become_host();
	cables_remove();
}

/* The VM's other devices would be further rails. */
static void keep_to_own_device(int rank)
{
	char name[16];

	snprintf(name, sizeof(name), "%s%d", rig_on_iwarp() ? "siw" : "rxe", network_end(rank));
	setenv("FI_WEFT_DEVICES", name, 1);
}

void network_enter(int rank)
{
	if (chaos.rails)
		cables_enter(rank % HOSTS);
	else if (chaos.is_tcp)
		rig_ok(setns(namespaces[rank], CLONE_NEWNET));
	else if (chaos.in_vm)
		keep_to_own_device(rank);
	if (chaos.in_vm)
		rig_ok(sched_setscheduler(0, SCHED_IDLE, &(struct sched_param){ 0 }));
}

struct sockaddr_in network_address(int rank)
{
	uint32_t host = chaos.in_vm  ? VM_NETWORK + (network_end(rank) / 2 << 8) + 1 + rank % 2 :
			chaos.is_tcp ? BRIDGED_NETWORK + 1 + rank :
				       INADDR_LOOPBACK;

	return (struct sockaddr_in){ .sin_family = AF_INET,
				     .sin_port = htons(FIRST_PORT + rank),
				     .sin_addr.s_addr = htonl(host) };
}

int network_rank_in(const char *text)
{
	const char *colon = strchr(text, ':');
	long rank = colon ? strtol(colon + 1, NULL, 10) - FIRST_PORT : -1;

	rig_check(rank >= 0 && rank < RANKS, "\"%s\" names no rank", text);
	return (int)rank;
}

bool network_parts(int victim, int one, int other)
{
	return chaos.in_vm ? (one + other) % 2 : (one == victim) != (other == victim);
}

static int interface_index(const char *stem, int number)
{
	char name[IF_NAMESIZE];

	snprintf(name, sizeof(name), "%s%d", stem, number);
	return (int)if_nametoindex(name);
}

/* Packets vanish, and no interface goes down: nobody is told. */
void network_set_cable(int victim, bool plugged)
{
	struct netlink_request request;

	if (chaos.is_tcp) {
		struct ifinfomsg port = { .ifi_index = interface_index("port", victim) };
		int master = plugged ? interface_index("bridge", 0) : 0;

		netlink_begin(&request, RTM_SETLINK, 0, &port, sizeof(port));
		netlink_add_number(&request, IFLA_MASTER, master);
		rig_ok(netlink_ask(NETLINK_ROUTE, &request));
		return;
	}
	for (int end = 0; end < 2; end++) {
		struct tcmsg root = { .tcm_ifindex = interface_index("cable", network_end(end)),
				      .tcm_parent = TC_H_ROOT };

		netlink_begin(&request, plugged ? RTM_DELQDISC : RTM_NEWQDISC,
			      plugged ? 0 : NLM_F_CREATE, &root, sizeof(root));
		netlink_add_text(&request, TCA_KIND, "blackhole");
		rig_ok(netlink_ask(NETLINK_ROUTE, &request));
	}
}

/* Only neighbours shake hands within a host, and no network resets that. */
static bool leaves_host(int fd)
{
	struct sockaddr_in here = { 0 }, there = { 0 };

	getsockname(fd, (struct sockaddr *)&here, &(socklen_t){ sizeof(here) });
	getpeername(fd, (struct sockaddr *)&there, &(socklen_t){ sizeof(there) });
	return here.sin_addr.s_addr != there.sin_addr.s_addr;
}

/* Through a copy, since the service thread may give the number to another socket meanwhile. */
static void reset_if_connected(int number)
{
	const struct sockaddr nowhere = { .sa_family = AF_UNSPEC };
	socklen_t size = sizeof(struct tcp_info);
	struct tcp_info info;
	int fd = dup(number);

	if (fd < 0)
		return;
	if (!getsockopt(fd, IPPROTO_TCP, TCP_INFO, &info, &size) &&
	    info.tcpi_state == TCP_ESTABLISHED && leaves_host(fd))
		rig_ok(connect(fd, &nowhere, sizeof(nowhere)));
	close(fd);
}

/* An endpoint makes one for datagrams, and keeps it until it closes. */
struct ibv_qp *ibv_create_qp(struct ibv_pd *pd, struct ibv_qp_init_attr *qp_init_attr)
{
	__typeof__(ibv_create_qp) *create = dlsym(RTLD_NEXT, "ibv_create_qp");
	struct ibv_qp *qp = create(pd, qp_init_attr);

	if (qp && qp->qp_type == IBV_QPT_UD)
		datagram_qp = qp;
	return qp;
}

/* libfabric's verbs provider makes some too as it starts, only to learn the device's limits. */
int ibv_destroy_qp(struct ibv_qp *qp)
{
	__typeof__(ibv_destroy_qp) *destroy = dlsym(RTLD_NEXT, "ibv_destroy_qp");

	if (qp == datagram_qp)
		datagram_qp = NULL;
	return destroy(qp);
}

void network_break_own(void)
{
	struct ibv_qp_attr broken = { .qp_state = IBV_QPS_ERR };

	if (datagram_qp)
		rig_ok(ibv_modify_qp(datagram_qp, &broken, IBV_QP_STATE));
	if (chaos.in_vm)
		interposer_break_peers();
	if (chaos.in_vm && !chaos.rails)
		return;
	for (int number = STDERR_FILENO + 1; number < DESCRIPTORS_MAX; number++)
		reset_if_connected(number);
}
