#include <linux/capability.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <weft/base/compiler.h>
#include <weft/base/file.h>
#include <weft/base/fork.h>
#include <weft/base/log.h>
#include <weft/base/limits.h>

static const struct limit {
	const char *what, *remedy;
	/* The resource limit to quote if it is set, in the unit of ulimit. */
	const char *flag;
	int resource;
	unsigned int unit;
} limits[WEFT_LIMIT_KINDS] = {
	[WEFT_LIMIT_MEMORY] = { "memory", "raise ulimit -v, the job's memory or vm.max_map_count",
				"-v", RLIMIT_AS, 1024 },
	[WEFT_LIMIT_DESCRIPTORS] = { "file descriptors", "raise ulimit -n", "-n", RLIMIT_NOFILE,
				     1 },
	[WEFT_LIMIT_HOST_DESCRIPTORS] = { .what = "the host's open files",
					  .remedy = "raise fs.file-max" },
	[WEFT_LIMIT_WATCHES] = { .what = "epoll watches",
				 .remedy = "raise fs.epoll.max_user_watches" },
	[WEFT_LIMIT_THREADS] = { "threads",
				 "raise ulimit -u, the job's pids.max, or ulimit -v for a stack",
				 "-u", RLIMIT_NPROC, 1 },
	[WEFT_LIMIT_PORTS] = { .what = "TCP ports",
			       .remedy = "widen net.ipv4.ip_local_port_range" },
	[WEFT_LIMIT_DEV_SHM] = { .what = "room in /dev/shm",
				 .remedy = "mount it with a larger size" },
	[WEFT_LIMIT_FILE_SIZE] = { "file size, which bounds shared memory too", "raise ulimit -f",
				   "-f", RLIMIT_FSIZE, 1024 },
	[WEFT_LIMIT_MEMLOCK] = { "lockable memory, so slower paths serve", "raise ulimit -l", "-l",
				 RLIMIT_MEMLOCK, 1024 },
	[WEFT_LIMIT_QUEUE_PAIRS] = { .what = "queue pairs, so other links serve",
				     .remedy =
					     "raise the device's max_qp (ibv_devinfo -v) or the job's rdma.max" },
	[WEFT_LIMIT_DEVICE] = { .what = "verbs resources, so slower paths serve",
				.remedy =
					"raise the device's limits (ibv_devinfo -v), ulimit -l or the job's rdma.max" },
};

void weft_limit_hit(enum weft_limit limit)
{
	static atomic_uint said_in[WEFT_LIMIT_KINDS];
	const struct limit *met = &limits[limit];
	unsigned int process = weft_fork_generation() + 1;
	char now[64] = "";
	struct rlimit value;
	int saved = errno;

	if (weft_log_is_muted() || atomic_exchange(&said_in[limit], process) == process)
		return;
	if (met->flag && !getrlimit(met->resource, &value) && value.rlim_cur != RLIM_INFINITY)
		snprintf(now, sizeof(now), " (ulimit %s is %ju)", met->flag,
			 (uintmax_t)value.rlim_cur / met->unit);
	weft_print_stderr("out of %s: %s%s", met->what, met->remedy, now);
	errno = saved;
}

void weft_limit_check_errno(void)
{
	if (errno == ENOMEM || errno == ENOBUFS)
		weft_limit_hit(WEFT_LIMIT_MEMORY);
	else if (errno == EMFILE)
		weft_limit_hit(WEFT_LIMIT_DESCRIPTORS);
	else if (errno == ENFILE)
		weft_limit_hit(WEFT_LIMIT_HOST_DESCRIPTORS);
}

static bool (*_Atomic reclaimer)(void);

void weft_set_reclaim(bool (*reclaim)(void))
{
	reclaimer = reclaim;
}

bool weft_reclaim(void)
{
	bool (*reclaim)(void) = reclaimer;
	int saved = errno;
	bool any = reclaim && reclaim();

	errno = saved;
	return any;
}

FILE *weft_fopen(const char *path)
{
	FILE *file = fopen(path, "re");

	if (!file)
		weft_limit_check_errno();
	return file;
}

/* Linux gives the first user namespace this inode on every host. */
#define FIRST_USER_NAMESPACE 0xeffffffdU

/* Containers often have this right and a low limit. It counts only in the first user namespace. */
static bool may_lock_any_amount(void)
{
	struct __user_cap_header_struct header = { .version = _LINUX_CAPABILITY_VERSION_3 };
	struct __user_cap_data_struct rights[_LINUX_CAPABILITY_U32S_3] = { 0 };
	struct stat status;

	return !syscall(SYS_capget, &header, rights) && rights[0].effective & 1U << CAP_IPC_LOCK &&
	       !stat("/proc/self/ns/user", &status) && status.st_ino == FIRST_USER_NAMESPACE;
}

uint64_t weft_memlock_limit(void)
{
	struct rlimit limit;

	if (getrlimit(RLIMIT_MEMLOCK, &limit) || limit.rlim_cur == RLIM_INFINITY ||
	    may_lock_any_amount())
		return WEFT_NO_MEMLOCK_LIMIT;
	return limit.rlim_cur;
}
