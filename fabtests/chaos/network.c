/*
 * On tcp each rank has a network namespace, with a cable to a bridge in the supervisor's. Neighbours
 * share the supervisor's, and have no cable. In the VM one cable joins the even ranks to the
 * odd, and ud lays its own, so that it can run beside rc.
 */
#include <dlfcn.h>
#include <fcntl.h>
#include <linux/pkt_sched.h>
#include <linux/rtnetlink.h>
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
#include "rig/network.h"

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
int network_end(int rank)
{
	return !chaos.in_vm ? 0 : rank % 2 + (chaos.is_rc ? 0 : 2);
}

static void lay_second_cable(void)
{
	/* Unasked, weft offers only the ports of one network. */
	setenv("FI_WEFT_DEVICES", "rxe0,rxe1,rxe2,rxe3", 1);
	if (if_nametoindex("cable2"))
		return;
	shell("set -e; ip link add cable2 up mtu 9000 type veth peer name cable3 mtu 9000; "
	      "ip link set cable3 up; for end in 2 3; do "
	      "echo 1 >/proc/sys/net/ipv4/conf/cable$end/accept_local; "
	      "ip address add 10.77.1.$((end - 1))/24 dev cable$end; "
	      "rdma link add rxe$end type rxe netdev cable$end; done");
}

void network_open(void)
{
	if (chaos.in_vm) {
		rig_check(if_nametoindex("cable0"), "%s runs only under rxe-vm", chaos.link);
		/* All else there yields to Soft-RoCE, but a cable must go back in on time. */
		rig_ok(sched_setscheduler(0, SCHED_OTHER, &(struct sched_param){ 0 }));
		if (!chaos.is_rc)
			lay_second_cable();
		return;
	}
	become_root();
	become_host();
	setenv("FI_WEFT_IFACE", chaos.is_tcp ? "wire" : "lo", 1);
	if (chaos.is_tcp)
		build_bridge();
}

void network_enter(int rank)
{
	if (chaos.is_tcp)
		rig_ok(setns(namespaces[rank], CLONE_NEWNET));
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

/* A request with one attribute. In the VM, starting ip or tc takes longer than a short pull. */
static void ask_kernel(uint16_t type, uint16_t flags, const void *head, size_t head_size,
		       uint16_t name, const void *value, size_t size)
{
	union {
		struct nlmsghdr header;
		char bytes[256];
	} message = { .bytes = "" };
	struct rtattr *attribute = (void *)(message.bytes + NLMSG_SPACE(head_size));
	const struct nlmsgerr *answer = NLMSG_DATA(&message.header);
	int fd = socket(AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC, NETLINK_ROUTE);

	message.header.nlmsg_len = NLMSG_SPACE(head_size) + RTA_SPACE(size);
	message.header.nlmsg_type = type;
	message.header.nlmsg_flags = NLM_F_REQUEST | NLM_F_ACK | flags;
	memcpy(NLMSG_DATA(&message.header), head, head_size);
	*attribute = (struct rtattr){ RTA_LENGTH(size), name };
	memcpy(RTA_DATA(attribute), value, size);
	rig_true(send(fd, &message, message.header.nlmsg_len, 0) > 0);
	rig_true(recv(fd, &message, sizeof(message), 0) > 0);
	rig_ok(answer->error);
	close(fd);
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
	static const char blackhole[] = "blackhole";

	if (chaos.is_tcp) {
		struct ifinfomsg port = { .ifi_index = interface_index("port", victim) };
		int master = plugged ? interface_index("bridge", 0) : 0;

		ask_kernel(RTM_SETLINK, 0, &port, sizeof(port), IFLA_MASTER, &master,
			   sizeof(master));
		return;
	}
	for (int end = 0; end < 2; end++) {
		struct tcmsg root = { .tcm_ifindex = interface_index("cable", network_end(end)),
				      .tcm_parent = TC_H_ROOT };

		ask_kernel(plugged ? RTM_DELQDISC : RTM_NEWQDISC, plugged ? 0 : NLM_F_CREATE, &root,
			   sizeof(root), TCA_KIND, blackhole, sizeof(blackhole));
	}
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
	    info.tcpi_state == TCP_ESTABLISHED)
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
	if (chaos.in_vm) {
		interposer_break_peers();
		return;
	}
	for (int number = STDERR_FILENO + 1; number < DESCRIPTORS_MAX; number++)
		reset_if_connected(number);
}
