#include <errno.h>
#include <fcntl.h>
#include <glob.h>
#include <linux/pkt_sched.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/param.h>
#include <sys/stat.h>
#include <unistd.h>
#include "netlink.h"
#include "network.h"
#include "wiring.h"

#define QUEUE_BYTES (64 * MIB)
#define LEAST_BURST (32 * KIB)
/* A timer may come this late without slowing the cable. */
#define BURST_MS 20

typedef void plug_action(const struct plug *plug, const void *arg);

static void join_user_namespace(pid_t keeper)
{
	struct stat own, wanted;
	char path[64];
	int fd;

	snprintf(path, sizeof(path), "/proc/%d/ns/user", (int)keeper);
	fd = open(path, O_RDONLY | O_CLOEXEC);
	rig_ok(fstat(fd, &wanted));
	rig_ok(stat("/proc/self/ns/user", &own));
	if (own.st_ino != wanted.st_ino)
		rig_ok(setns(fd, CLONE_NEWUSER));
	close(fd);
}

/* Returns the host that has the device of that folder in sysfs, or something else if none has. */
static int host_of(const struct wiring *wiring, const char *folder)
{
	char path[128], name[64] = "";
	int fd;

	snprintf(path, sizeof(path), "%s/ibdev", folder);
	fd = open(path, O_RDONLY | O_CLOEXEC);
	if (fd >= 0 && read(fd, name, sizeof(name) - 1) < 0)
		name[0] = '\0';
	close(fd);
	return (int)strtol(name + strlen("rxe"), NULL, 10) / 10 - 10 * wiring->lab;
}

/* As in a container, libibverbs passes over a device that has no node. */
static void hide_other_devices(const struct wiring *wiring, int host)
{
	glob_t found;
	int all;

	rig_ok(unshare(CLONE_NEWNS));
	/* An earlier visit to a host has left its own nodes on top. */
	umount2("/dev/infiniband", MNT_DETACH);
	all = open("/dev/infiniband", O_PATH | O_CLOEXEC);
	rig_ok(mount("tmpfs", "/dev/infiniband", "tmpfs", 0, NULL));
	rig_ok(glob("/sys/class/infiniband_verbs/uverbs*", 0, NULL, &found));
	for (size_t i = 0; i < found.gl_pathc; i++) {
		const char *name = strrchr(found.gl_pathv[i], '/') + 1;
		struct stat node;
		char path[64];

		if (host_of(wiring, found.gl_pathv[i]) != host)
			continue;
		snprintf(path, sizeof(path), "/dev/infiniband/%s", name);
		rig_ok(fstatat(all, name, &node, 0));
		rig_ok(mknod(path, node.st_mode, node.st_rdev));
	}
	globfree(&found);
	close(all);
}

void cables_enter(int host)
{
	struct wiring wiring = wiring_read();

	rig_check(host == CABLES_SWITCH || (host >= 0 && host < wiring.hosts),
		  "there is no host %d", host);
	join_user_namespace(wiring.keeper);
	close(wiring_visit(&wiring, host));
	if (wiring.with_verbs && host != CABLES_SWITCH)
		hide_other_devices(&wiring, host);
}

int cables_hosts(void)
{
	return wiring_read().hosts;
}

int cables_ports(int host)
{
	return (int)strlen(wiring_read().ports[host]);
}

static void at_plug(const struct wiring *wiring, struct plug plug, plug_action *action,
		    const void *arg)
{
	int home = wiring_visit(wiring, plug.place);

	action(&plug, arg);
	wiring_return(home);
}

/* Acts on the ends from which packets leave in these directions. */
static void at_plugs(int host, int port, enum cable_direction directions, plug_action *action,
		     const void *arg)
{
	struct wiring wiring = wiring_read();
	int last = host == EVERY_HOST ? wiring.hosts - 1 : host;

	for (host = MAX(host, 0); host <= last; host++) {
		for (int traffic = wiring_traffics(&wiring, host, port); traffic--;) {
			for (enum cable_direction way = CABLE_OUT; way <= CABLE_IN; way++) {
				if (directions & way)
					at_plug(&wiring,
						wiring_plug(&wiring, host, port, traffic, way),
						action, arg);
			}
		}
	}
}

static void set_state(const struct plug *plug, const void *up)
{
	plug_set(plug, *(const bool *)up);
}

static void await_state(const struct plug *plug, const void *running)
{
	plug_await(plug, *(const bool *)running);
}

void cable_cut(int host, int port)
{
	at_plugs(host, port, CABLE_IN, set_state, &(bool){ false });
	at_plugs(host, port, CABLE_OUT, await_state, &(bool){ false });
}

void cable_disable(int host, int port)
{
	at_plugs(host, port, CABLE_OUT, set_state, &(bool){ false });
}

static void begin_queue(struct netlink_request *request, const struct plug *plug, uint16_t type,
			uint16_t flags)
{
	struct tcmsg root = { .tcm_ifindex = plug->index, .tcm_parent = TC_H_ROOT };

	netlink_begin(request, type, flags, &root, sizeof(root));
}

static void silence(const struct plug *plug, const void *unused)
{
	struct netlink_request request;

	begin_queue(&request, plug, RTM_NEWQDISC, NLM_F_CREATE | NLM_F_REPLACE);
	netlink_add_text(&request, TCA_KIND, "blackhole");
	rig_ok(netlink_ask(NETLINK_ROUTE, &request));
}

void cable_silence(int host, int port, enum cable_direction direction)
{
	at_plugs(host, port, direction, silence, NULL);
}

static void limit(const struct plug *plug, const void *mbit_per_second)
{
	uint32_t rate = *(const unsigned int *)mbit_per_second * (1000000 / 8);
	struct tc_tbf_qopt bucket = { .rate = { .linklayer = TC_LINKLAYER_ETHERNET, .rate = rate },
				      .limit = QUEUE_BYTES };
	struct netlink_request request;
	struct rtattr *options;

	begin_queue(&request, plug, RTM_NEWQDISC, NLM_F_CREATE | NLM_F_REPLACE);
	netlink_add_text(&request, TCA_KIND, "tbf");
	options = netlink_add(&request, TCA_OPTIONS, "", 0);
	netlink_add(&request, TCA_TBF_PARMS, &bucket, sizeof(bucket));
	netlink_add_number(&request, TCA_TBF_BURST, MAX(rate / 1000 * BURST_MS, LEAST_BURST));
	netlink_nest(&request, options);
	rig_ok(netlink_ask(NETLINK_ROUTE, &request));
}

void cable_limit(int host, int port, unsigned int mbit_per_second)
{
	rig_check(mbit_per_second && mbit_per_second <= 30000, "a cable takes 1 to 30000 Mbit/s");
	at_plugs(host, port, CABLE_BOTH, limit, &mbit_per_second);
}

static void delay(const struct plug *plug, const void *unused)
{
	/* In the kernel's ticks of 64 ns. */
	struct tc_netem_qopt queue = { .latency = 1000000 / 64, .limit = 1000 };
	struct netlink_request request;

	begin_queue(&request, plug, RTM_NEWQDISC, NLM_F_CREATE | NLM_F_REPLACE);
	netlink_add_text(&request, TCA_KIND, "netem");
	netlink_add(&request, TCA_OPTIONS, &queue, sizeof(queue));
	rig_ok(netlink_ask(NETLINK_ROUTE, &request));
}

void cable_delay(int host, int port)
{
	at_plugs(host, port, CABLE_BOTH, delay, NULL);
}

static void restore(const struct plug *plug, const void *unused)
{
	struct netlink_request request;
	int err;

	begin_queue(&request, plug, RTM_DELQDISC, 0);
	err = netlink_ask(NETLINK_ROUTE, &request);
	rig_check(!err || err == -ENOENT, "cannot remove a queue: %s", strerror(-err));
	plug_set(plug, true);
}

void cable_restore(int host, int port)
{
	at_plugs(host, port, CABLE_BOTH, restore, NULL);
	at_plugs(host, port, CABLE_BOTH, await_state, &(bool){ true });
}

static void idle_for(unsigned int milliseconds)
{
	for (uint64_t until = rig_now() + milliseconds * (RIG_SECOND / 1000); rig_now() < until;) {
		rig_idle();
		rig_nap();
	}
}

void cable_flap(int host, int port, int times, unsigned int down_ms, unsigned int up_ms)
{
	while (times--) {
		cable_cut(host, port);
		idle_for(down_ms);
		cable_restore(host, port);
		idle_for(up_ms);
	}
}

static void run_ip(const struct plug *plug, const void *arguments)
{
	shell("ip %s dev %s", (const char *)arguments, plug->name);
}

void cable_ip(int host, int port, const char *arguments)
{
	at_plugs(host, port, CABLE_OUT, run_ip, arguments);
}

/* Of the sixteen numbers on an interface's line, the first and the ninth are bytes. */
static uint64_t bytes_in_line(char *numbers)
{
	uint64_t bytes = 0;

	for (int column = 0; column <= 8; column++) {
		uint64_t number = strtoull(numbers, &numbers, 10);

		bytes += column % 8 ? 0 : number;
	}
	return bytes;
}

uint64_t cable_bytes(int host, int port, enum cable_traffic traffic)
{
	struct wiring wiring = wiring_read();
	struct plug plug = wiring_plug(&wiring, host, port, traffic, CABLE_IN);
	int home = wiring_visit(&wiring, plug.place);
	FILE *table = fopen("/proc/thread-self/net/dev", "re");
	uint64_t bytes = 0;
	char line[512];

	wiring_return(home);
	rig_true(table);
	while (fgets(line, sizeof(line), table)) {
		char *numbers = line + strspn(line, " ");

		if (!strcmp(strsep(&numbers, ":"), plug.name))
			bytes = bytes_in_line(numbers);
	}
	fclose(table);
	return bytes;
}
