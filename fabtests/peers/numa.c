/* Devices with a place, a speed and a class. This needs RXE_VM_NODES=2, which puts CPU n on node n. */
#include <dirent.h>
#include <limits.h>
#include <linux/mempolicy.h>
#include <sched.h>
#include <stdio.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <rdma/fi_ext_weft.h>
#include "rig/rig.h"

enum {
	NO_NODE = -1,
	ABSENT_NODE = 7,
	/* Less than either link's slabs together, and more than one of rc's. */
	SLAB_PAGES = 512,
};

static void put(const char *path, const char *line)
{
	FILE *file = fopen(path, "w");

	rig_true(file);
	fprintf(file, "%s\n", line);
	rig_ok(fclose(file));
}

/* Soft-RoCE has no bus device, so a folder of links to the real one's files gets one. */
static void set_node(const char *device, int node)
{
	char own[64], real[64], target[PATH_MAX];
	const struct dirent *entry;
	DIR *files;

	snprintf(own, sizeof(own), "/sys/class/infiniband/%s", device);
	snprintf(real, sizeof(real), "/mnt/%s", device);
	rig_ok(mkdir(real, 0700));
	rig_ok(mount(own, real, NULL, MS_BIND, NULL));
	rig_ok(mount("tmpfs", own, "tmpfs", 0, NULL));
	rig_ok(chdir(own));
	files = opendir(real);
	rig_true(files);
	while ((entry = readdir(files))) {
		snprintf(target, sizeof(target), "%s/%s", real, entry->d_name);
		rig_true(entry->d_name[0] == '.' || !symlink(target, entry->d_name));
	}
	closedir(files);
	/* As for a sub-function. */
	snprintf(target, sizeof(target), "0001:3b:1f.%c", device[strlen(device) - 1]);
	rig_ok(mkdir(target, 0700));
	snprintf(strchr(target, 0), 16, "/sf.2");
	rig_ok(mkdir(target, 0700));
	rig_ok(symlink(target, "device"));
	rig_ok(symlink("/sys/bus/pci/drivers/virtio-pci", "device/driver"));
	snprintf(target, sizeof(target), "%d", node);
	put("device/numa_node", target);
}

static void set_speed(const char *device, const char *rate)
{
	char path[64];

	rig_ok(chdir("/sys/class/infiniband") || chdir(device));
	put("rate", rate);
	snprintf(path, sizeof(path), "/mnt/%s/ports/1/rate", device);
	rig_ok(mount("rate", path, NULL, MS_BIND, NULL));
}

static void set_nodes(int first, int second)
{
	rig_ok(access("/sys/devices/system/node/node1", F_OK));
	rig_ok(unshare(CLONE_NEWNS));
	rig_ok(mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL));
	rig_ok(mount("tmpfs", "/mnt", "tmpfs", 0, NULL));
	set_node("rxe0", first);
	set_node("rxe1", second);
}

static void run_on(int node)
{
	cpu_set_t cpus;

	CPU_ZERO(&cpus);
	CPU_SET(node, &cpus);
	rig_ok(sched_setaffinity(0, sizeof(cpus), &cpus));
}

static void expect_first(struct rig *rig, int node, const char *name)
{
	struct fi_info *hints = rig_hints(&rig->options.ep), *info;

	run_on(node);
	rig_ok(fi_getinfo(RIG_API_VERSION, NULL, NULL, 0, hints, &info));
	rig_check(!strcmp(info->domain_attr->name, name), "%s is first on node %d",
		  info->domain_attr->name, node);
	fi_freeinfo(info);
	fi_freeinfo(hints);
}

RIG_TEST(numa, lists_the_nearest_domain_first, ALONE)
{
	setenv("FI_WEFT_LINKS", "rc", 1);
	set_nodes(1, 0);
	expect_first(rig, 0, "rxe1");
	expect_first(rig, 1, "rxe0");
}

RIG_TEST(numa, lists_a_device_without_a_node_last, ALONE)
{
	setenv("FI_WEFT_LINKS", "rc", 1);
	set_nodes(NO_NODE, 1);
	expect_first(rig, 0, "rxe1");
}

static void expect_offered(const struct fi_info *hints, const char *node, const char *names)
{
	struct fi_info *list = NULL;
	char text[64] = "";

	fi_getinfo(RIG_API_VERSION, node, NULL, node ? FI_SOURCE : 0, hints, &list);
	for (const struct fi_info *info = list; info; info = info->next)
		snprintf(strchr(text, 0), 8, "%s ", info->domain_attr->name);
	rig_check(!strcmp(text, names), "'%s' is offered, and not '%s'", text, names);
	fi_freeinfo(list);
}

RIG_TEST(numa, offers_a_near_but_slower_port_only_on_request, ALONE)
{
	struct fi_info *hints = rig_hints(&rig->options.ep);

	set_nodes(0, 1);
	set_speed("rxe1", "200 Gb/sec (4X HDR)");
	run_on(0);
	keep_stderr();
	expect_offered(hints, NULL, "rxe1 ");
	expect_offered(NULL, NULL, "rxe1 rxe0 rxe1 rxe0 ");
	expect_offered(hints, "10.77.0.1", "rxe0 rxe1 ");
	setenv("FI_WEFT_IFACE", "cable0", 1);
	expect_offered(hints, NULL, "rxe0 ");
	setenv("FI_WEFT_DEVICES", "rxe1, rxe0:1", 1);
	expect_offered(hints, NULL, "rxe1 rxe0 ");
	setenv("FI_WEFT_DEVICES", "rxe1,rxe2", 1);
	expect_offered(hints, NULL, "");
	rig_equal(times_said("'rxe2', which is no port of this host; it has rxe0, rxe1\n"), 1);
	unsetenv("FI_WEFT_DEVICES");
	unsetenv("FI_WEFT_IFACE");
	hints->domain_attr->name = strdup("rxe0");
	expect_offered(hints, NULL, "rxe0 ");
	fi_freeinfo(hints);
}

static void expect_class(struct fid_fabric *fabric, const char *member)
{
	struct fi_weft_fabric_ops *ops;
	char *json;

	rig_ok(fi_open_ops(&fabric->fid, FI_WEFT_FABRIC_OPS, 0, (void **)&ops, NULL));
	rig_ok(ops->survey(fabric, &json));
	rig_check(strstr(json, member), "the survey lacks %s", member);
	free(json);
}

RIG_TEST(numa, describes_the_nic_and_takes_its_class, ALONE, .env = "FI_WEFT_DEVICES=rxe1")
{
	static const char *const folders[] = { "config", "rdma_cm", "rxe1", "ports", "1" };
	const struct fi_pci_attr *pci;
	const struct fid_nic *nic;

	set_nodes(0, 1);
	set_speed("rxe1", "2.5 Gb/sec (1X SDR)");
	rig_ep_open(&rig->ep, &rig->options.ep);
	nic = rig->ep.info->nic;
	pci = &nic->bus_attr->attr.pci;
	rig_true(nic->bus_attr->bus_type == FI_BUS_PCI && pci->domain_id == 1 &&
		 pci->bus_id == 0x3b && pci->device_id == 0x1f && pci->function_id == 1);
	rig_true(!strcmp(nic->device_attr->driver, "virtio-pci"));
	rig_equal(nic->link_attr->speed, 2500000000);
	rig_equal(nic->link_attr->mtu, 4096);
	rig_ep_close(&rig->ep);

	rig_ok(fi_fabric(&(struct fi_fabric_attr){ .name = "weft", .prov_name = "weft" },
			 &rig->ep.fabric, NULL));
	rig_ok(mount("tmpfs", "/sys/kernel", "tmpfs", 0, NULL) || chdir("/sys/kernel"));
	for (size_t i = 0; i < RIG_COUNT(folders); i++)
		rig_ok(mkdir(folders[i], 0700) || chdir(folders[i]));
	put("default_roce_tos", "160");
	expect_class(rig->ep.fabric, "\"traffic_class\":160,");
	rig_ok(chdir("/sys/class/infiniband/rxe1") || mkdir("tc", 0700) || mkdir("tc/1", 0700));
	put("tc/1/traffic_class", "Global tclass=98");
	expect_class(rig->ep.fabric, "\"traffic_class\":98,");
	rig_ep_close(&rig->ep);
}

struct placed {
	int mappings; /* that prefer node 1 */
	long pages[2];
};

static struct placed find_placed(void)
{
	FILE *maps = fopen("/proc/self/numa_maps", "r");
	struct placed placed = { 0 };
	char line[1024];

	rig_true(maps);
	while (fgets(line, sizeof(line), maps)) {
		const char *on[] = { strstr(line, " N0="), strstr(line, " N1=") };

		if (!strstr(line, " prefer:1 "))
			continue;
		placed.mappings++;
		for (size_t node = 0; node < RIG_COUNT(on); node++)
			placed.pages[node] +=
				on[node] ? strtol(strchr(on[node], '=') + 1, NULL, 10) : 0;
	}
	fclose(maps);
	return placed;
}

/* What is placed while two endpoints on node 0, one on each device, have a connection. */
static struct placed connect_over(struct rig *rig, const char *link, const char *counter)
{
	struct rig_ep other;
	struct rig_remote to;
	struct placed placed;
	char byte;

	run_on(0);
	setenv("FI_WEFT_LINKS", link, 1);
	rig->options.ep.domain = 0;
	rig_ep_open(&rig->ep, &rig->options.ep);
	rig->options.ep.domain = 1;
	rig_ep_open(&other, &rig->options.ep);
	to = rig_insert_ep(&rig->ep, &other);
	rig_post(&rig->ep, fi_read(rig->ep.fid, &byte, 1, NULL, to.addr, to.base, to.key, &byte));
	rig_done(&rig->ep, &byte);
	rig_equal(rig_counter(&rig->ep, counter), 1);
	placed = find_placed();
	rig_ep_close(&other);
	rig_ep_close(&rig->ep);
	return placed;
}

static void expect_on_node_1(struct placed placed, int slabs)
{
	/* The page that peers probe, and the slabs, which Linux may merge. */
	rig_true(placed.mappings >= 2 && placed.mappings <= 1 + slabs);
	rig_equal(placed.pages[0], 0);
	rig_true(placed.pages[1] > SLAB_PAGES);
}

RIG_TEST(numa, places_buffers_on_the_node_of_the_device, ALONE)
{
	set_nodes(1, ABSENT_NODE);
	expect_on_node_1(connect_over(rig, "rc", "peers_rc"), 2);
	expect_on_node_1(connect_over(rig, "ud", "peers_ud"), 1);
}

RIG_TEST(numa, leaves_a_policy_of_the_program_alone, ALONE)
{
	unsigned long nodes = 1;

	set_nodes(1, 1);
	rig_ok(syscall(SYS_set_mempolicy, (long)MPOL_BIND, &nodes, 2UL));
	rig_equal(connect_over(rig, "ud", "peers_ud").mappings, 0);
}
