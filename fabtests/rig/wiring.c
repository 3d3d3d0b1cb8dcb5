#include <ctype.h>
#include <errno.h>
#include <fcntl.h>
#include <linux/veth.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/un.h>
#include <sys/wait.h>
#include <unistd.h>
#include <rdma/rdma_netlink.h>
#include "netlink.h"
#include "network.h"
#include "shared.h"
#include "wiring.h"

#define LABS 9
#define MTU 9000
/* The keeper has each place's namespace as this descriptor plus the place. */
#define PLACES 200
/*
 * The kernel reports a carrier up to a second late, unless the two ends of the cable differ in index.
 * So each kind of interface has a range.
 */
#define INDEX_RANGE 10000

static bool parse(struct wiring *wiring, const char *layout)
{
	for (size_t length; *(layout += strspn(layout, " ")); layout += length) {
		length = strspn(layout, "abcdefghABCDEFGH01234567");
		if (!length || length > CABLES_PORTS_MAX || wiring->hosts == CABLES_HOSTS_MAX)
			return false;
		memcpy(wiring->ports[wiring->hosts++], layout, length);
	}
	return wiring->hosts;
}

static void publish(const struct wiring *wiring, const char *layout)
{
	char text[256];

	snprintf(text, sizeof(text), "%d %d %d %s", (int)wiring->keeper, wiring->lab,
		 wiring->with_verbs, layout);
	setenv(WIRING_VARIABLE, text, 1);
}

struct wiring wiring_read(void)
{
	char *text = getenv(WIRING_VARIABLE);
	struct wiring wiring = { 0 };

	rig_check(text, "no cables are laid");
	wiring.keeper = (pid_t)strtol(text, &text, 10);
	wiring.lab = (int)strtol(text, &text, 10);
	wiring.with_verbs = strtol(text, &text, 10);
	rig_check(parse(&wiring, text), WIRING_VARIABLE " is damaged");
	return wiring;
}

static int number_of(const struct wiring *wiring, int host, int port)
{
	rig_check(host >= 0 && host < wiring->hosts && port >= 0 &&
			  port < (int)strlen(wiring->ports[host]),
		  "there is no port %d on host %d", port, host);
	return 100 * wiring->lab + 10 * host + port;
}

int cable_number(int host, int port)
{
	struct wiring wiring = wiring_read();

	return number_of(&wiring, host, port);
}

struct in_addr cable_address(int host, int port)
{
	struct wiring wiring = wiring_read();
	uint32_t number = number_of(&wiring, host, port) % 100 + 1;
	int letter = tolower(wiring.ports[host][port]);
	uint32_t subnet = isdigit(letter) ? 100 + letter - '0' : letter - 'a';

	return (struct in_addr){ htonl(10 << 24 | (80 + wiring.lab) << 16 | subnet << 8 | number) };
}

int wiring_traffics(const struct wiring *wiring, int host, int port)
{
	return 1 + (wiring->with_verbs && isalpha(wiring->ports[host][port]));
}

struct plug wiring_plug(const struct wiring *wiring, int host, int port, enum cable_traffic traffic,
			enum cable_direction direction)
{
	int number = number_of(wiring, host, port);
	struct plug plug = { traffic == CABLE_IP ? host : WIRING_FIRST_NAMESPACE,
			     INDEX_RANGE + number, "" };
	const char *stem = "port";

	if (direction == CABLE_IN) {
		plug.place = CABLES_SWITCH;
		plug.index += INDEX_RANGE * (1 + (int)traffic);
		stem = traffic == CABLE_IP ? "ip" : "rdma";
	}
	snprintf(plug.name, sizeof(plug.name), "%s%d", stem, number);
	return plug;
}

static int open_own_namespace(void)
{
	int fd = open("/proc/thread-self/ns/net", O_RDONLY | O_CLOEXEC);

	rig_true(fd >= 0);
	return fd;
}

void wiring_return(int home)
{
	rig_check(!setns(home, CLONE_NEWNET), "cannot enter a network namespace: %m");
	close(home);
}

int wiring_visit(const struct wiring *wiring, int place)
{
	int home = open_own_namespace();
	char path[64];

	snprintf(path, sizeof(path), "/proc/%d/fd/%d", (int)wiring->keeper, PLACES + place);
	wiring_return(open(path, O_RDONLY | O_CLOEXEC));
	return home;
}

void plug_set(const struct plug *plug, bool up)
{
	struct ifinfomsg link = { .ifi_index = plug->index,
				  .ifi_flags = up ? IFF_UP : 0,
				  .ifi_change = IFF_UP };
	struct netlink_request request;

	netlink_begin(&request, RTM_SETLINK, 0, &link, sizeof(link));
	rig_ok(netlink_ask(NETLINK_ROUTE, &request));
}

void plug_await(const struct plug *plug, bool running)
{
	int fd = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0);
	struct ifreq request = { 0 };

	memcpy(request.ifr_name, plug->name, sizeof(plug->name));
	rig_while(ioctl(fd, SIOCGIFFLAGS, &request) ||
		  !!(request.ifr_flags & IFF_RUNNING) != running)
		rig_nap();
	close(fd);
}

/* Makes it if it is not there yet, and returns its index. */
static int find_switch(char letter, enum cable_traffic traffic)
{
	struct ifinfomsg link = { .ifi_index = INDEX_RANGE * (4 + (int)traffic) + letter,
				  .ifi_flags = IFF_UP };
	struct netlink_request request;
	struct rtattr *info;
	int err;

	netlink_begin(&request, RTM_NEWLINK, NLM_F_CREATE | NLM_F_EXCL, &link, sizeof(link));
	info = netlink_add(&request, IFLA_LINKINFO, "", 0);
	netlink_add_text(&request, IFLA_INFO_KIND, "bridge");
	netlink_nest(&request, info);
	err = netlink_ask(NETLINK_ROUTE, &request);
	rig_check(!err || err == -EEXIST, "cannot make a bridge: %s", strerror(-err));
	return link.ifi_index;
}

static void add_cable(const struct plug *inner, const struct plug *outer, int bridge)
{
	const uint8_t mac[6] = { 2, 0, 0, 0, (uint8_t)(outer->index >> 8), (uint8_t)outer->index };
	struct ifinfomsg link = { .ifi_index = inner->index, .ifi_flags = IFF_UP };
	struct ifinfomsg other = { .ifi_index = outer->index };
	struct rtattr *info, *data, *peer;
	struct netlink_request request;

	netlink_begin(&request, RTM_NEWLINK, NLM_F_CREATE | NLM_F_EXCL, &link, sizeof(link));
	netlink_add_text(&request, IFLA_IFNAME, inner->name);
	netlink_add_number(&request, IFLA_MTU, MTU);
	netlink_add_number(&request, IFLA_MASTER, bridge);
	info = netlink_add(&request, IFLA_LINKINFO, "", 0);
	netlink_add_text(&request, IFLA_INFO_KIND, "veth");
	data = netlink_add(&request, IFLA_INFO_DATA, "", 0);
	peer = netlink_add(&request, VETH_INFO_PEER, &other, sizeof(other));
	netlink_add_text(&request, IFLA_IFNAME, outer->name);
	netlink_add_number(&request, IFLA_MTU, MTU);
	netlink_add(&request, IFLA_ADDRESS, mac, sizeof(mac));
	netlink_add_number(&request, IFLA_NET_NS_FD, PLACES + outer->place);
	netlink_nest(&request, peer);
	netlink_nest(&request, data);
	netlink_nest(&request, info);
	rig_ok(netlink_ask(NETLINK_ROUTE, &request));
}

static void add_address(const struct plug *plug, struct in_addr address)
{
	struct ifaddrmsg head = { .ifa_family = AF_INET,
				  .ifa_prefixlen = 24,
				  .ifa_index = plug->index };
	struct netlink_request request;

	netlink_begin(&request, RTM_NEWADDR, NLM_F_CREATE, &head, sizeof(head));
	netlink_add(&request, IFA_LOCAL, &address, sizeof(address));
	rig_ok(netlink_ask(NETLINK_ROUTE, &request));
}

static void configure(const struct plug *plug, const char *setting)
{
	char path[96];

	snprintf(path, sizeof(path), "/proc/sys/net/ipv4/conf/%s/%s", plug->name, setting);
	write_file(path, "1");
}

/* All twins are in one namespace, where each must still answer only for itself. */
static void add_device(const struct plug *plug, int number)
{
	struct netlink_request request;
	char name[16];

	configure(plug, "accept_local");
	configure(plug, "arp_ignore");
	snprintf(name, sizeof(name), "rxe%d", number);
	netlink_begin(&request, RDMA_NL_GET_TYPE(RDMA_NL_NLDEV, RDMA_NLDEV_CMD_NEWLINK), 0, "", 0);
	netlink_add_text(&request, RDMA_NLDEV_ATTR_DEV_NAME, name);
	netlink_add_text(&request, RDMA_NLDEV_ATTR_LINK_TYPE, "rxe");
	netlink_add_text(&request, RDMA_NLDEV_ATTR_NDEV_NAME, plug->name);
	rig_ok(netlink_ask(NETLINK_RDMA, &request));
}

static void add_port(const struct wiring *wiring, int host, int port, enum cable_traffic traffic)
{
	struct plug inner = wiring_plug(wiring, host, port, traffic, CABLE_IN);
	struct plug outer = wiring_plug(wiring, host, port, traffic, CABLE_OUT);
	int home;

	add_cable(&inner, &outer, find_switch(wiring->ports[host][port], traffic));
	home = wiring_visit(wiring, outer.place);
	add_address(&outer, cable_address(host, port));
	plug_set(&outer, true);
	plug_await(&outer, true);
	if (traffic == CABLE_RDMA)
		add_device(&outer, number_of(wiring, host, port));
	wiring_return(home);
	plug_await(&inner, true);
}

static void keep_place(int place)
{
	int fd = open_own_namespace();

	rig_equal(dup2(fd, PLACES + place), PLACES + place);
	close(fd);
}

static bool has_devices(int lab)
{
	for (int number = 100 * lab; number < 100 * lab + 10 * CABLES_HOSTS_MAX; number++) {
		char path[64];

		snprintf(path, sizeof(path), "/sys/class/net/port%d", number);
		if (!access(path, F_OK))
			return true;
	}
	return false;
}

/* The socket stays open, and its name is the claim. */
static int claim_lab(void)
{
	struct sockaddr_un name = { AF_UNIX, "\0weft-cables" };
	int fd = socket(AF_UNIX, SOCK_DGRAM, 0);

	for (int lab = 1; lab <= LABS; lab++) {
		name.sun_path[sizeof(name.sun_path) - 1] = (char)lab;
		if (!has_devices(lab) && !bind(fd, (struct sockaddr *)&name, sizeof(name)))
			return lab;
	}
	rig_fail("the VM has room for only %d layouts at once", LABS);
}

static void build(struct wiring *wiring, const char *layout)
{
	wiring->keeper = getpid();
	if (wiring->with_verbs) {
		rig_check(!access("/sys/module/rdma_rxe", F_OK) && if_nametoindex("cable0"),
			  "cables with verbs devices can be laid only under rxe-vm");
		wiring->lab = claim_lab();
		keep_place(WIRING_FIRST_NAMESPACE);
	} else {
		become_root();
	}
	prctl(PR_SET_PDEATHSIG, SIGKILL);
	publish(wiring, layout);
	for (int host = 0; host < wiring->hosts; host++) {
		become_host();
		keep_place(host);
	}
	become_host();
	keep_place(CABLES_SWITCH);
	for (int host = 0; host < wiring->hosts; host++) {
		for (int port = 0; wiring->ports[host][port]; port++) {
			for (int traffic = 0; traffic < wiring_traffics(wiring, host, port);
			     traffic++)
				add_port(wiring, host, port, traffic);
		}
	}
}

const char *cables_lay(const char *layout, bool with_verbs)
{
	static char failure[sizeof(rig_own_report->failure)];
	struct {
		struct wiring wiring;
		struct rig_report report;
	} *shared = mmap(NULL, sizeof(*shared), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS,
			 -1, 0);
	bool laid = false;
	int done[2];
	pid_t keeper;

	if (shared == MAP_FAILED || pipe2(done, O_CLOEXEC))
		return "no memory or descriptors are left";
	shared->wiring = (struct wiring){ .lab = 1, .with_verbs = with_verbs };
	keeper = rig_fork();
	if (!keeper) {
		rig_own_report = &shared->report;
		rig_check(parse(&shared->wiring, layout), "\"%s\" is no layout", layout);
		build(&shared->wiring, layout);
		rig_equal(write(done[1], &(bool){ true }, sizeof(bool)), sizeof(bool));
		for (;;)
			pause();
	}
	close(done[1]);
	if (read(done[0], &laid, sizeof(laid)) > 0)
		publish(&shared->wiring, layout);
	else if (keeper > 0)
		waitpid(keeper, NULL, 0);
	snprintf(failure, sizeof(failure), "%s",
		 keeper < 0 ? "fork failed" : shared->report.failure);
	close(done[0]);
	munmap(shared, sizeof(*shared));
	return laid ? NULL : failure;
}

/* Later programs in the VM must not find the devices. */
void cables_remove(void)
{
	struct wiring wiring = wiring_read();

	kill(wiring.keeper, SIGKILL);
	waitpid(wiring.keeper, NULL, 0);
	unsetenv(WIRING_VARIABLE);
	for (int host = 0; wiring.with_verbs && host < wiring.hosts; host++) {
		for (int port = 0; wiring.ports[host][port]; port++) {
			char path[64];

			snprintf(path, sizeof(path), "/sys/class/infiniband/rxe%d",
				 number_of(&wiring, host, port));
			rig_while(!access(path, F_OK))
				usleep(10000);
		}
	}
}
