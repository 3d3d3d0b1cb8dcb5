/*
 * On tcp each rank has a network namespace, with a cable to a bridge in the supervisor's. Neighbours
 * share the supervisor's, and have no cable. The VM's one cable joins the even ranks to the odd.
 */
#include <fcntl.h>
#include <net/if.h>
#include <netinet/tcp.h>
#include <sched.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#include "chaos.h"
#include "lab/interposer/interposer.h"

/* Below those that the kernel picks for outgoing connections. */
#define FIRST_PORT 7000
#define VM_NETWORK 0x0a4d0000U
#define BRIDGED_NETWORK 0x0a4e0000U
#define DESCRIPTORS_MAX 256

static int namespaces[RANKS];

__attribute__((format(printf, 1, 2))) static void shell(const char *format, ...)
{
	char command[512] = "PATH=$PATH:/usr/sbin:/sbin; ";
	size_t used = strlen(command);
	va_list args;

	va_start(args, format);
	vsnprintf(command + used, sizeof(command) - used, format, args);
	va_end(args);
	rig_check(!system(command), "failed: %s", command + used);
}

static void write_file(const char *path, const char *format, unsigned int id)
{
	int fd = open(path, O_WRONLY | O_CLOEXEC);

	rig_check(fd >= 0 && dprintf(fd, format, id) > 0, "cannot write %s", path);
	close(fd);
}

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

void network_open(void)
{
	unsigned int user = geteuid(), group = getegid();

	if (chaos.in_vm) {
		rig_check(if_nametoindex("cable0"), "%s runs only under rxe-vm", chaos.link);
		return;
	}
	rig_check(!unshare(CLONE_NEWUSER | CLONE_NEWNET), "user namespaces are needed: %m");
	write_file("/proc/self/setgroups", "deny", 0);
	write_file("/proc/self/uid_map", "0 %u 1", user);
	write_file("/proc/self/gid_map", "0 %u 1", group);
	shell("ip link set lo up");
	setenv("FI_WEFT_IFACE", chaos.is_tcp ? "wire" : "lo", 1);
	if (chaos.is_tcp)
		build_bridge();
}

void network_enter(int rank)
{
	if (chaos.is_tcp)
		rig_ok(setns(namespaces[rank], CLONE_NEWNET));
}

struct sockaddr_in network_address(int rank)
{
	uint32_t host = chaos.in_vm  ? VM_NETWORK + 1 + rank % 2 :
			chaos.is_tcp ? BRIDGED_NETWORK + 1 + rank :
				       INADDR_LOOPBACK;

	return (struct sockaddr_in){ .sin_family = AF_INET,
				     .sin_port = htons(FIRST_PORT + rank),
				     .sin_addr.s_addr = htonl(host) };
}

bool network_parts(int victim, int one, int other)
{
	return chaos.in_vm ? (one + other) % 2 : (one == victim) != (other == victim);
}

/* Packets vanish, and no interface goes down: nobody is told. */
void network_set_cable(int victim, bool plugged)
{
	if (chaos.in_vm)
		shell("for end in 0 1; do echo qdisc %s dev cable$end root %s; done | tc -batch -",
		      plugged ? "delete" : "add", plugged ? "" : "netem loss 100%");
	else
		shell("ip link set port%d %s", victim, plugged ? "master bridge0" : "nomaster");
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

void network_break_own(void)
{
	if (chaos.in_vm) {
		interposer_break_peers();
		return;
	}
	for (int number = STDERR_FILENO + 1; number < DESCRIPTORS_MAX; number++)
		reset_if_connected(number);
}
