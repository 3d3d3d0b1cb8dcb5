#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/param.h>
#include <sys/stat.h>
#include <unistd.h>
#include "command/line.h"
#include "command/output.h"
#include "scan.h"

#define TERMINATE(text) ((text)[sizeof(text) - 1] = '\0')

enum {
	READS_MAX = 20
};

static const char link_text[] = "/memfd:" WEFT_SNAPSHOT_NAME " (deleted)";

static uint64_t nanoseconds_now(void)
{
	return (uint64_t)(seconds_now() * 1e9);
}

static void make_safe(struct weft_snapshot *snapshot)
{
	snapshot->taken = MIN(snapshot->taken, nanoseconds_now());
	snapshot->last_call = MIN(snapshot->last_call, snapshot->taken);
	snapshot->counter_count = MIN(snapshot->counter_count, WEFT_SNAPSHOT_COUNTERS);
	snapshot->link_count = MIN(snapshot->link_count, WEFT_SNAPSHOT_LINKS);
	snapshot->wait_count = MIN(snapshot->wait_count, WEFT_SNAPSHOT_WAITS);
	snapshot->endpoint_count = MIN(snapshot->endpoint_count, WEFT_SNAPSHOT_ENDPOINTS);
	TERMINATE(snapshot->domain);
	for (size_t i = 0; i < snapshot->counter_count; i++)
		TERMINATE(snapshot->counters[i].name);
	for (size_t i = 0; i < snapshot->link_count; i++) {
		TERMINATE(snapshot->links[i].name);
		TERMINATE(snapshot->links[i].rail);
	}
	for (size_t i = 0; i < snapshot->wait_count; i++) {
		struct weft_snapshot_wait *wait = &snapshot->waits[i];

		TERMINATE(wait->what);
		TERMINATE(wait->why);
		TERMINATE(wait->peer);
		TERMINATE(wait->link);
		wait->since = MIN(wait->since, snapshot->taken);
	}
	for (size_t i = 0; i < snapshot->endpoint_count; i++)
		TERMINATE(snapshot->endpoints[i]);
}

/* It is read and not mapped, since a file that shrinks would raise SIGBUS. Returns the problem. */
static const char *read_snapshot(int fd, struct weft_snapshot *snapshot)
{
	for (int reads = 0; reads < READS_MAX; reads++) {
		ssize_t length = pread(fd, snapshot, sizeof(*snapshot), 0);

		if (length >= (ssize_t)offsetof(struct weft_snapshot, checksum) &&
		    snapshot->magic == WEFT_SNAPSHOT_MAGIC &&
		    snapshot->version != WEFT_SNAPSHOT_VERSION)
			return "it runs another version of weft";
		if (length == sizeof(*snapshot) && snapshot->magic == WEFT_SNAPSHOT_MAGIC &&
		    snapshot->checksum == weft_snapshot_checksum(snapshot)) {
			make_safe(snapshot);
			return NULL;
		}
		usleep(2000);
	}
	return "its snapshot is damaged";
}

static FILE *open_part(pid_t pid, const char *name)
{
	char path[64];

	snprintf(path, sizeof(path), "/proc/%d/%s", (int)pid, name);
	return fopen(path, "re");
}

/* The name stands in parentheses, and may itself hold any. */
static void read_status(struct domain *domain)
{
	FILE *file = open_part(domain->pid, "stat");
	char text[256] = "", *begin, *end;

	if (!file)
		return;
	text[fread(text, 1, sizeof(text) - 1, file)] = '\0';
	fclose(file);
	begin = strchr(text, '(');
	end = strrchr(text, ')');
	if (!begin || !end || end < begin || !end[1])
		return;
	snprintf(domain->command, sizeof(domain->command), "%.*s", (int)(end - begin - 1),
		 begin + 1);
	domain->stopped = end[2] == 'T' || end[2] == 't';
}

/* Under srun, a launcher's own variable comes before Slurm's, which may be that of its daemon. */
static long read_rank(pid_t pid)
{
	static const char *const names[] = { "OMPI_COMM_WORLD_RANK=", "PMIX_RANK=", "PMI_RANK=",
					     "SLURM_PROCID=" };
	FILE *file = open_part(pid, "environ");
	size_t size = 0, best = ARRAY_SIZE(names);
	char *entry = NULL;
	long rank = -1;

	if (!file)
		return -1;
	while (getdelim(&entry, &size, '\0', file) > 0) {
		for (size_t i = 0; i < best; i++) {
			if (strncmp(entry, names[i], strlen(names[i])) != 0)
				continue;
			rank = strtol(entry + strlen(names[i]), NULL, 10);
			best = i;
		}
	}
	free(entry);
	fclose(file);
	return rank;
}

/* A child has its parent's descriptors for a moment, or for good if it was made by a raw clone. */
static bool is_known(const struct scan *scan, ino_t file)
{
	for (size_t i = 0; i < scan->count; i++) {
		if (scan->domains[i].file == file)
			return true;
	}
	return false;
}

static struct domain *add_domain(struct scan *scan)
{
	/* The array doubles, so it is full at each power of two. */
	if (!(scan->count & (scan->count - 1))) {
		struct domain *domains = allocate((2 * scan->count + 1) * sizeof(*domains));

		if (scan->count)
			memcpy(domains, scan->domains, scan->count * sizeof(*domains));
		free(scan->domains);
		scan->domains = domains;
	}
	return &scan->domains[scan->count++];
}

/* The descriptor may be another by now. A file is empty until the first snapshot. */
static void take_file(struct scan *scan, pid_t pid, int folder, const char *name)
{
	int fd = openat(folder, name, O_RDONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
	struct domain *domain;
	struct stat status;

	if (fd < 0)
		return;
	if (!fstat(fd, &status) && S_ISREG(status.st_mode) && status.st_uid == geteuid() &&
	    status.st_size && !is_known(scan, status.st_ino)) {
		domain = add_domain(scan);
		domain->pid = pid;
		domain->file = status.st_ino;
		domain->problem = read_snapshot(fd, &domain->snapshot);
		domain->rank = read_rank(pid);
		read_status(domain);
	}
	close(fd);
}

/* Returns whether it has any descriptor. */
static bool scan_descriptors(struct scan *scan, pid_t pid, const char *path)
{
	DIR *folder = opendir(path);
	char text[sizeof(link_text)];
	struct dirent *entry;
	bool any = false;

	if (!folder)
		return false;
	while ((entry = readdir(folder))) {
		ssize_t length = readlinkat(dirfd(folder), entry->d_name, text, sizeof(text));

		any |= length > 0;
		if (length == sizeof(link_text) - 1 && !memcmp(text, link_text, (size_t)length))
			take_file(scan, pid, dirfd(folder), entry->d_name);
	}
	closedir(folder);
	return any;
}

/* Threads share their descriptors, but the first may have ended. */
static void scan_process(struct scan *scan, pid_t pid)
{
	char path[64];
	struct dirent *entry;
	struct stat status;
	DIR *threads;

	snprintf(path, sizeof(path), "/proc/%d/task", (int)pid);
	threads = !stat(path, &status) && status.st_uid == geteuid() ? opendir(path) : NULL;
	if (!threads)
		return;
	while ((entry = readdir(threads))) {
		snprintf(path, sizeof(path), "/proc/%d/task/%.16s/fd", (int)pid, entry->d_name);
		if (entry->d_name[0] != '.' && scan_descriptors(scan, pid, path))
			break;
	}
	closedir(threads);
}

static void scan_all(struct scan *scan)
{
	DIR *processes = access("/proc/self", F_OK) ? NULL : opendir("/proc");
	struct dirent *entry;

	if (!processes)
		give_up(STATUS_UNABLE, "cannot read /proc: %s", strerror(errno));
	while ((entry = readdir(processes))) {
		pid_t pid = (pid_t)strtol(entry->d_name, NULL, 10);

		if (pid > 0)
			scan_process(scan, pid);
	}
	closedir(processes);
}

struct scan scan_processes(const pid_t *pids, size_t count)
{
	struct scan scan = { 0 };

	for (size_t i = 0; i < count; i++)
		scan_process(&scan, pids[i]);
	if (!count)
		scan_all(&scan);
	scan.time = nanoseconds_now();
	return scan;
}
