/* What `weft check` can tell without traffic: the plugin, settings, ports and limits. */
#include <dirent.h>
#include <errno.h>
#include <libgen.h>
#include <linux/capability.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>
#include <common/site_file.h>
#include "check.h"
#include "command/output.h"
#include "command/plugin.h"

#define PREFIX "FI_WEFT_"
/* The kernel gives its first user namespace this number. */
#define FIRST_USER_NAMESPACE 0xeffffffdU

static void advise_path(struct check *check)
{
	char *path = format_text("%s", get_text(check->survey, "plugin"));
	const char *others = getenv("FI_PROVIDER_PATH") ?: "";

	advise(check,
	       "export FI_PROVIDER_PATH=%s%s%s for every rank, or install weft in libfabric's own folder",
	       dirname(path), *others ? ":" : "", others + (*others == '@'));
	free(path);
}

static void check_plugin(struct check *check)
{
	const char *ours = get_text(check->survey, "plugin");
	char *error;
	json_t *seen = plugin_as_others_see_it(check->options->timeout, &error);
	const char *theirs = get_text(seen, "plugin");

	if (!seen) {
		find(check, LEVEL_FAILURE, "plugin",
		     "libfabric does not start as other programs would start it: %s", error);
		advise(check,
		       "run `FI_LOG_LEVEL=info fi_info -l` to see which provider is at fault");
	} else if (!*theirs) {
		find(check, LEVEL_WARNING, "plugin",
		     "other programs will not find %s, and get error -61", ours);
		advise_path(check);
	} else if (!get_truth(seen, "offers") && !*get_text(check->survey, "problem") &&
		   getenv("FI_PROVIDER")) {
		find(check, LEVEL_WARNING, "plugin",
		     "FI_PROVIDER='%s' hides weft from other programs", getenv("FI_PROVIDER"));
		advise(check, "unset FI_PROVIDER, or set it to weft");
	} else if (strcmp(ours, theirs) != 0) {
		find(check, LEVEL_WARNING, "plugin",
		     "other programs load %s, but this command examines %s", theirs, ours);
		advise_path(check);
	} else {
		find(check, LEVEL_OK, "plugin", "libfabric %s finds %s",
		     get_text(check->survey, "libfabric"), ours);
	}
	json_decref(seen);
	free(error);
}

static void check_name(struct check *check, const char *entry, const char *place)
{
	char *name = format_text("%.*s", (int)strcspn(entry, "="), entry);

	if (!strncmp(name, PREFIX, strlen(PREFIX)) &&
	    !find_named(json_object_get(check->survey, "settings"), name)) {
		find(check, LEVEL_WARNING, "settings",
		     "%s%s is no setting of weft, and does nothing", name, place);
		advise(check, "correct or unset it; `weft info` lists the settings");
	}
	free(name);
}

static void check_unknown_names(struct check *check, const struct weft_site_file *site)
{
	for (char **entry = environ; *entry; entry++)
		check_name(check, *entry, "");
	weft_site_file_for_each(entry, site)
		check_name(check, entry, " in " WEFT_SITE_FILE);
}

static void check_stats_file(struct check *check, const char *path)
{
	char *copy = format_text("%s", path);
	struct stat file;
	int err;

	if (stat(path, &file))
		err = errno != ENOENT || access(dirname(copy), W_OK | X_OK) ? errno : 0;
	else
		err = S_ISDIR(file.st_mode) ? EISDIR : access(path, W_OK) ? errno : 0;
	if (err) {
		find(check, LEVEL_WARNING, "settings", "FI_WEFT_STATS='%s' cannot be written: %s",
		     path, strerror(err));
		advise(check, "name a file in a folder that every rank may write to");
	}
	free(copy);
}

static void check_settings(struct check *check)
{
	const json_t *settings = json_object_get(check->survey, "settings"), *setting;
	const char *stats = get_text(find_named(settings, PREFIX "STATS"), "value");
	const char *problem = get_text(check->survey, "problem");
	size_t before = json_array_size(check->findings), given = 0, i;
	struct weft_site_file site;

	if (!weft_site_file_read(&site, WEFT_SITE_FILE)) {
		find(check, LEVEL_FAILURE, "settings",
		     "weft offers nothing (error -61), because " WEFT_SITE_FILE " %s",
		     site.problem);
		advise(check, "mend that file; fi_weft(7) gives its form");
	}
	json_array_foreach(settings, i, setting) {
		given += get_truth(setting, "given");
		if (get_truth(setting, "valid"))
			continue;
		find(check, LEVEL_FAILURE, "settings",
		     "%s='%s'%s is wrong, so weft offers nothing (error -61)",
		     get_text(setting, "name"), get_text(setting, "value"),
		     *get_text(setting, "file") ? " in " WEFT_SITE_FILE : "");
		advise(check, "unset it, or give it %s", get_text(setting, "takes"));
	}
	if (*problem && json_array_size(check->findings) == before) {
		bool port = strstr(problem, PREFIX "DEVICES");

		find(check, LEVEL_FAILURE, port ? "port" : "interface",
		     "weft offers nothing (error -61), because %s", problem);
		advise(check, "%s",
		       port ? "unset FI_WEFT_DEVICES, or name only those ports" :
			      "unset FI_WEFT_IFACE, or name an interface that `ip -brief address` shows as up");
	}
	check_unknown_names(check, &site);
	free(site.entries);
	if (*stats)
		check_stats_file(check, stats);
	if (json_array_size(check->findings) == before)
		find(check, LEVEL_OK, "settings", "%zu set, %s", given,
		     given ? "none wrong" : "so all have their defaults");
}

static void check_port(struct check *check, const char *name, const json_t *verbs)
{
	const char *kind = get_text(verbs, "gid_kind"), *reason = get_text(verbs, "order_reason");
	bool local = strstr(kind, "link-local") || strstr(kind, "v1");

	if (get_truth(verbs, "on_request")) {
		find(check, LEVEL_NOTE, "port", "%s is passed over, because %s", name, reason);
		advise(check, "to use it, name it in FI_WEFT_DEVICES");
		return;
	}
	find(check, local ? LEVEL_WARNING : LEVEL_OK, "port",
	     "%s is chosen, because %s; it has MTU %lld and GID %s (%s)%s", name, reason,
	     get_number(verbs, "mtu"), get_text(verbs, "gid"), kind,
	     local ? ", which no router passes" : "");
	if (local)
		advise(check,
		       "give the port's interface an IP address, and leave FI_WEFT_GID_INDEX unset");
	if (get_truth(verbs, "apart")) {
		find(check, LEVEL_WARNING, "port",
		     "%s seems to be on another network than the first port, so ranks that take different ones may fall back to tcp",
		     name);
		advise(check,
		       "name only ports of one network in FI_WEFT_DEVICES, or add routes between them");
	}
	find(check, LEVEL_OK, "class", "%s sends in traffic class %lld (DSCP %lld), because %s",
	     name, get_number(verbs, "traffic_class"), get_number(verbs, "traffic_class") / 4,
	     get_text(verbs, "class_reason"));
}

/* Docker's profile allows the calls only with CAP_SYS_NICE. */
static void check_placement(struct check *check, const char *name, const json_t *verbs)
{
	if (!json_is_integer(json_object_get(verbs, "numa_node")) ||
	    !syscall(SYS_get_mempolicy, NULL, NULL, 0UL, NULL, 0UL) || errno != EPERM)
		return;
	find(check, LEVEL_NOTE, "numa",
	     "the buffers of %s may lie on another node than the device, because get_mempolicy is forbidden; that adds latency to each message",
	     name);
	advise(check,
	       "bind ranks to the device's node, or allow get_mempolicy and mbind in the container's seccomp profile");
}

static void check_offloads(struct check *check, const json_t *domain)
{
	static const char *const offloads[][2] = {
		{ "rma", "RMA by the NIC" },
		{ "windows", "memory windows" },
		{ "atomics", "atomics by the NIC" },
	};
	const char *name = get_text(domain, "name");
	const json_t *missing;
	size_t i;

	json_array_foreach(json_object_get(domain, "missing_links"), i, missing) {
		const char *link = get_text(missing, "name");

		if (!strcmp(link, "rc") || !strcmp(link, "ud"))
			find(check, LEVEL_NOTE, "offload", "%s has no %s link, because %s", name,
			     link, get_text(missing, "reason"));
	}
	for (i = 0; i < sizeof(offloads) / sizeof(offloads[0]); i++) {
		const json_t *offload = get_object(domain, offloads[i][0]);

		if (!get_truth(offload, "nic") && !json_array_size(json_object_get(offload, "nic")))
			find(check, LEVEL_NOTE, "offload", "%s has no %s, because %s", name,
			     offloads[i][1], get_text(offload, "reason"));
	}
}

static bool is_surveyed(const struct check *check, const char *device)
{
	const json_t *entry;
	size_t i;

	json_array_foreach(json_object_get(check->survey, "domains"), i, entry) {
		if (!strcmp(get_text(get_object(entry, "verbs"), "device"), device))
			return true;
	}
	json_array_foreach(json_object_get(check->survey, "left_out"), i, entry) {
		if (!strcmp(get_text(entry, "device"), device))
			return true;
	}
	return false;
}

/* libibverbs passes in silence over a device that it has no driver or node for. */
static void check_unseen_devices(struct check *check)
{
	const char *links = get_text(
		find_named(json_object_get(check->survey, "settings"), PREFIX "LINKS"), "value");
	DIR *directory = opendir("/sys/class/infiniband");
	const struct dirent *entry;

	while (directory && (entry = readdir(directory))) {
		if (*entry->d_name == '.' || is_surveyed(check, entry->d_name))
			continue;
		if (!strstr(links, "rc") && !strstr(links, "ud")) {
			find(check, LEVEL_NOTE, "port",
			     "%s is not used, because FI_WEFT_LINKS has neither rc nor ud",
			     entry->d_name);
			continue;
		}
		find(check, LEVEL_WARNING, "port",
		     "the kernel has %s, but libibverbs does not see it", entry->d_name);
		advise(check,
		       "install its driver (ibverbs-providers), load ib_uverbs, and give a container /dev/infiniband");
	}
	if (directory)
		closedir(directory);
}

/* Returns whether any is in use. */
static bool check_ports(struct check *check)
{
	size_t before = json_array_size(check->findings), i;
	const json_t *entry;
	bool any = false;

	json_array_foreach(json_object_get(check->survey, "domains"), i, entry) {
		const json_t *verbs = get_object(entry, "verbs");

		if (!verbs)
			continue;
		check_port(check, get_text(entry, "name"), verbs);
		check_placement(check, get_text(entry, "name"), verbs);
		if (!get_truth(verbs, "on_request"))
			check_offloads(check, entry);
		any = true;
	}
	json_array_foreach(json_object_get(check->survey, "left_out"), i, entry) {
		find(check, get_truth(entry, "by_choice") ? LEVEL_NOTE : LEVEL_WARNING, "port",
		     "%s is left out, because %s", get_text(entry, "name"),
		     get_text(entry, "reason"));
		advise(check, "%s", get_text(entry, "remedy"));
	}
	check_unseen_devices(check);
	if (json_array_size(check->findings) == before)
		find(check, LEVEL_OK, "port", "there is no RDMA device, and weft needs none");
	return any;
}

/* The right counts only outside a user namespace. */
static bool may_lock_freely(void)
{
	struct __user_cap_header_struct header = { .version = _LINUX_CAPABILITY_VERSION_3 };
	struct __user_cap_data_struct rights[_LINUX_CAPABILITY_U32S_3] = { 0 };
	struct stat space;

	if (!stat("/proc/self/ns/user", &space) && space.st_ino != FIRST_USER_NAMESPACE)
		return false;
	return !syscall(SYS_capget, &header, rights) && rights[0].effective & 1U << CAP_IPC_LOCK;
}

static void check_memlock(struct check *check, bool matters)
{
	uint64_t memory = (uint64_t)sysconf(_SC_PHYS_PAGES) * (uint64_t)getpagesize();
	struct rlimit limit = { 0 };
	uintmax_t kibibytes;

	getrlimit(RLIMIT_MEMLOCK, &limit);
	kibibytes = limit.rlim_cur / 1024;
	if (limit.rlim_cur >= memory || may_lock_freely()) {
		find(check, LEVEL_OK, "memlock", "this process may pin all of the memory");
	} else if (!matters) {
		find(check, LEVEL_OK, "memlock",
		     "the limit is %ju KiB, which matters only with a verbs port", kibibytes);
	} else {
		find(check, LEVEL_WARNING, "memlock",
		     "the limit is %ju KiB; memory past it is reached by messages, not by the NIC",
		     kibibytes);
		advise(check, "%s",
		       limit.rlim_max >= memory ?
			       "run `ulimit -l unlimited` before the job" :
			       "put `* - memlock unlimited` in /etc/security/limits.conf, or LimitMEMLOCK=infinity in the unit of the daemon that starts jobs");
	}
}

static void check_pin_cache(struct check *check)
{
	static const char cost[] =
		"so a large buffer without a descriptor is registered or copied for every transfer, which on a fast NIC can take several times as long";
	const json_t *cache = get_object(check->survey, "pin_cache");
	const char *variable = getenv("RDMAV_FORK_SAFE") ? "RDMAV_FORK_SAFE" : "IBV_FORK_SAFE";
	const char *obstacle = get_text(cache, "obstacle");
	long long kibibytes = get_number(cache, "limit") / 1024;

	if (*obstacle) {
		find(check, LEVEL_WARNING, "cache",
		     "there is no registration cache, because %s; %s", obstacle, cost);
		advise(check,
		       "use Linux 5.19 or later, and let the container's seccomp profile allow userfaultfd and close_range; no sysctl is needed");
	} else if (!kibibytes) {
		find(check, LEVEL_NOTE, "cache", "the registration cache has no room, %s", cost);
		advise(check, "unset FI_WEFT_PIN_CACHE, and raise `ulimit -l`");
	} else if (getenv(variable)) {
		find(check, LEVEL_WARNING, "cache", "%s may turn the registration cache off, %s",
		     variable, cost);
		advise(check, "unset it: this kernel makes forks safe by itself");
	} else if (!json_is_true(json_object_get(cache, "sources"))) {
		find(check, LEVEL_NOTE, "cache",
		     "only the buffers of receives and reads stay registered, so a large send or write without a descriptor can take twice as long on a fast NIC");
		advise(check,
		       "FI_WEFT_PIN_PROOF=faults caches those too; fi_weft(7) says which programs must not set it");
	} else {
		find(check, LEVEL_OK, "cache", "up to %lld KiB of reused buffers stay registered",
		     kibibytes);
	}
}

static void check_reach(struct check *check, const json_t *domain)
{
	const json_t *links = json_object_get(domain, "links");
	const char *iface = get_text(domain, "interface");

	if (!json_array_size(links)) {
		find(check, LEVEL_FAILURE, "links",
		     "FI_WEFT_LINKS allows only links that need a verbs port, and there is none");
		advise(check, "unset FI_WEFT_LINKS, or add self, shm and tcp");
	} else if (!has_text(links, "rc") && !has_text(links, "ud") && !has_text(links, "tcp")) {
		find(check, LEVEL_NOTE, "links", "FI_WEFT_LINKS leaves no link to other hosts");
		advise(check, "for a job on several hosts, unset it");
	}
	find(check, strcmp(iface, "lo") ? LEVEL_OK : LEVEL_NOTE, "interface",
	     "endpoints listen on %s (%s), because %s", iface, get_text(domain, "address"),
	     get_text(domain, "interface_reason"));
	if (!strcmp(iface, "lo"))
		advise(check,
		       "for a job on several hosts, set FI_WEFT_IFACE to an interface that they reach");
}

bool check_host(struct check *check)
{
	bool has_port;
	char *error;

	progress_show("asking the provider");
	check->survey = plugin_survey(check->options->timeout, &error);
	if (!check->survey) {
		find(check, LEVEL_FAILURE, "plugin", "%s", error);
		advise(check,
		       "install weft and the libraries that it needs, or set FI_PROVIDER_PATH to the folder of a sound " PLUGIN_FILE);
		free(error);
		return false;
	}
	check_plugin(check);
	check_settings(check);
	if (*get_text(check->survey, "problem"))
		return false;
	has_port = check_ports(check);
	check_memlock(check,
		      has_port || json_array_size(json_object_get(check->survey, "left_out")));
	if (has_port)
		check_pin_cache(check);
	check_reach(check, check_domain(check));
	return true;
}
