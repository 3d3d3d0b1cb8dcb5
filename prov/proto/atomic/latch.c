/*
 * A process raises a flag, and has the latch if it then sees nobody else's. A flag is a read lock,
 * which dies with its holder, and not while that is stopped. It is set on the kernel's one anonymous
 * inode, which every process reaches through an eventfd. It is also set on the files of the process's
 * namespaces: there it tells whose it is, and nobody can keep it from being raised.
 *
 * Anybody can imitate a flag. So one that is not known to be this user's is overruled in the end,
 * unless a claim shows that somebody is at work in the pages. A holder whose kernel lets it make no
 * claim writes by compare-swap.
 */
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>
#include <rdma/fi_errno.h>
#include <weft/base/clock.h>
#include <weft/base/file.h>
#include <weft/base/fork.h>
#include <weft/base/lock.h>
#include <weft/base/limits.h>
#include "claim.h"
#include "latch.h"
#include "waiter.h"

/* "weft", far from any byte that a program would lock. */
#define FIRST_BYTE (INT64_C(0x77656674) << 32)
#define ALL_BYTES (INT64_C(1) << 32)

#define SPIN_TIME WEFT_MILLISECOND
#define PAUSE_TIME (200 * WEFT_MICROSECOND)
/* Another user may share the pages, but must not be able to hold this process up for longer. */
#define COURTESY_TIME WEFT_SECOND
/* Tries that are further apart say nothing about the time between them. */
#define GAP_MAX WEFT_SECOND

/* The last serves only where there is no /proc. Nobody can open any of them for writing. */
static const char *const boards[] = { "/proc/self/ns/net", "/proc/self/ns/user",
				      "/proc/self/ns/time", "/" };

/* Who is in the way, the weightiest last. */
enum rival {
	NOBODY,
	OTHER_USER, /* or a process that is out of sight, in another PID namespace */
	SAME_USER,  /* or one that has a claim on the pages */
};

static struct {
	struct weft_lock lock; /* held with the latch: threads share their flags */
	int fds[ARRAY_SIZE(boards)];
	size_t count;
	int anonymous; /* or -1 */
	uint32_t latch;
	_Atomic uintptr_t holder; /* the thread, or 0 */
	uint64_t taken;		  /* when */
	bool overrules;
	struct refusal {
		uint32_t latch;
		bool told, overruled;
		uint64_t first, last;
		uint64_t binding; /* since then, each try has met a flag of this user */
	} refusals[32];
} own = { .anonymous = -1 };

static void forget_in_child(void)
{
	memset(&own, 0, sizeof(own));
	own.anonymous = -1;
}

__attribute__((constructor)) static void watch_forks(void)
{
	pthread_atfork(NULL, NULL, forget_in_child);
}

static struct flock flag_of(uint32_t latch, short type)
{
	bool all = latch == WEFT_LATCH_ALL;

	return (struct flock){ .l_type = type,
			       .l_whence = SEEK_SET,
			       .l_start = FIRST_BYTE + (all ? 0 : latch),
			       .l_len = all ? ALL_BYTES : 1 };
}

static bool is_flag_for(const struct flock *lock, uint32_t latch)
{
	if (lock->l_len != 1)
		return lock->l_start == FIRST_BYTE && lock->l_len == ALL_BYTES;
	if (latch != WEFT_LATCH_ALL)
		return lock->l_start == FIRST_BYTE + latch;
	return lock->l_start > FIRST_BYTE && lock->l_start < FIRST_BYTE + ALL_BYTES;
}

/* A process that is out of sight has the number 0. /proc may be missing, or hide it. */
static bool is_same_user(pid_t pid)
{
	struct stat status;
	char path[32];

	if (!pid)
		return false;
	snprintf(path, sizeof(path), "/proc/%d", pid);
	return stat(path, &status) ? !kill(pid, 0) : status.st_uid == geteuid();
}

static enum rival judge(const struct flock *lock, uint32_t latch)
{
	if (lock->l_pid < 0 || !is_flag_for(lock, latch))
		return NOBODY;
	return is_same_user(lock->l_pid) ? SAME_USER : OTHER_USER;
}

/* A line reads like "7: POSIX  ADVISORY  READ 4711 00:04:4026531840 100 100". */
static bool parse_lock(const char *line, struct flock *lock)
{
	const char *type = strstr(line, " READ ");
	char *next;

	if (!type || !strstr(line, ": POSIX "))
		return false;
	lock->l_pid = (pid_t)strtol(type + strlen(" READ "), &next, 10);
	next = strchr(next + 1, ' ');
	if (!next)
		return false;
	lock->l_start = strtoll(next, &next, 10);
	lock->l_len = (off_t)(strtoull(next, NULL, 10) - (uint64_t)lock->l_start + 1);
	return true;
}

/* The number that /proc has for it. That is not getpid()'s if /proc is an outer namespace's. */
static pid_t own_listed_pid(void)
{
	FILE *status = weft_fopen("/proc/self/stat");
	pid_t pid = getpid();
	char text[16];

	if (status && fgets(text, sizeof(text), status))
		pid = (pid_t)strtol(text, NULL, 10);
	if (status)
		fclose(status);
	return pid;
}

/* The kernel names only the first lock in the way, which may hide a flag of this user. */
static int search_all_locks(uint32_t latch)
{
	enum rival rival = NOBODY;
	pid_t self = own_listed_pid();
	FILE *locks = weft_fopen("/proc/locks");
	struct flock lock;
	char line[256];

	if (!locks)
		return errno == ENOENT ? NOBODY : weft_errno();
	while (rival != SAME_USER && fgets(line, sizeof(line), locks)) {
		if (parse_lock(line, &lock) && lock.l_pid != self) {
			enum rival found = judge(&lock, latch);

			rival = weft_max(rival, found);
		}
	}
	fclose(locks);
	return (int)rival;
}

/* These return a rival, or an error. The search is slow, and left out if the caller waits anyway. */
static int raise_flag(const char *board, uint32_t latch, bool overrules)
{
	struct flock flag = flag_of(latch, F_RDLCK), other = flag_of(latch, F_WRLCK);
	int fd = open(board, O_RDONLY | O_CLOEXEC);
	enum rival rival;

	if (fd < 0)
		return errno == ENOENT ? NOBODY : weft_errno();
	own.fds[own.count++] = fd;
	if (fcntl(fd, F_SETLK, &flag) || fcntl(fd, F_GETLK, &other))
		return weft_errno();
	if (other.l_type == F_UNLCK)
		return NOBODY;
	rival = judge(&other, latch);
	if (rival == SAME_USER || (rival == OTHER_USER && !overrules))
		return (int)rival;
	return search_all_locks(latch) ?: (int)rival;
}

static bool has_anonymous_rival(uint32_t latch)
{
	struct flock other = flag_of(latch, F_WRLCK);

	return fcntl(own.anonymous, F_OFD_GETLK, &other) || other.l_type != F_UNLCK;
}

/* A POSIX lock would fall when the program closes any eventfd or epoll descriptor. */
static int raise_anonymous_flag(uint32_t latch)
{
	struct flock flag = flag_of(latch, F_RDLCK);

	own.anonymous = weft_eventfd();
	if (own.anonymous < 0)
		return weft_errno();
	if (!fcntl(own.anonymous, F_OFD_SETLK, &flag))
		return has_anonymous_rival(latch) ? OTHER_USER : NOBODY;
	if (errno == EAGAIN || errno == EACCES)
		return OTHER_USER;
	/* A sandbox that imitates Linux may have no locks on it. */
	return errno == EINVAL || errno == EBADF ? NOBODY : weft_errno();
}

static int raise_flags(uint32_t latch, bool overrules)
{
	int rival = raise_anonymous_flag(latch);

	if (rival < 0)
		return rival;
	for (size_t i = 0; i < ARRAY_SIZE(boards) && rival != SAME_USER; i++) {
		int found = i + 1 == ARRAY_SIZE(boards) && own.count ?
				    NOBODY :
				    raise_flag(boards[i], latch, overrules);

		if (found < 0)
			return found;
		rival = weft_max(rival, found);
	}
	return rival;
}

static void lower_flags(void)
{
	struct flock none = flag_of(WEFT_LATCH_ALL, F_UNLCK);

	/* A child that is about to exec may still have the descriptor. */
	if (own.anonymous >= 0) {
		fcntl(own.anonymous, F_OFD_SETLK, &none);
		weft_close(own.anonymous);
	}
	own.anonymous = -1;
	while (own.count)
		close(own.fds[--own.count]);
}

/* Its own record, or else one that has lapsed. If there is none, it shares the last and its clock. */
static struct refusal *refusal_for(uint32_t latch, uint64_t now)
{
	struct refusal *found = &own.refusals[ARRAY_SIZE(own.refusals) - 1];

	for (size_t i = 0; i < ARRAY_SIZE(own.refusals); i++) {
		struct refusal *refusal = &own.refusals[i];

		if (now - refusal->last > GAP_MAX)
			refusal->latch = 0;
		if (refusal->latch == latch)
			return refusal;
		if (!refusal->latch)
			found = refusal;
	}
	return found;
}

/* Whoever asked for the update may have gone. */
static int give_up(struct refusal *refusal)
{
	if (!refusal->told)
		weft_print_stderr(
			"atomics on shared memory fail, since another process keeps their latch");
	refusal->told = true;
	return -FI_ETIMEDOUT;
}

/*
 * While these flags are up nobody takes the latch afresh, unless it overrules too. So after this wait
 * each holder is overdue, this one included, and checks what it has written.
 */
static void overrule(struct refusal *refusal, uint64_t now)
{
	unsigned int rounds = 0;

	/* The record stays, so the next update waits only here. */
	own.overrules = refusal->overruled = true;
	refusal->first = now;
	while (weft_now() - now <= SPIN_TIME)
		weft_back_off(&rounds);
}

static int contend(struct refusal *refusal, const struct iovec *ranges, size_t count, uint64_t now,
		   uint64_t timeout)
{
	uint32_t latch = own.latch;
	bool overrules =
		refusal->latch && (refusal->overruled || now - refusal->first > COURTESY_TIME);
	unsigned int rounds = 0;
	int rival;

	while ((rival = raise_flags(latch, overrules)) > 0) {
		if (rival == OTHER_USER && overrules && weft_is_claimed(ranges, count))
			rival = SAME_USER;
		now = weft_now();
		if (!refusal->latch)
			*refusal = (struct refusal){ .latch = latch, .first = now, .binding = now };
		refusal->last = now;
		if (rival == OTHER_USER)
			refusal->binding = now;
		if (rival == OTHER_USER && overrules) {
			overrule(refusal, now);
			return 0;
		}
		lower_flags();
		if (now - refusal->binding > timeout)
			return give_up(refusal);
		if (now - refusal->first > SPIN_TIME)
			return -FI_EAGAIN;
		weft_back_off(&rounds);
	}
	if (refusal->latch == latch)
		refusal->latch = 0;
	return rival;
}

int weft_latch_take(uint32_t latch, const struct iovec *ranges, size_t count, uint64_t timeout)
{
	struct refusal *refusal;
	int err = -FI_EAGAIN;
	uint64_t now;

	weft_lock(&own.lock);
	own.latch = latch;
	own.overrules = false;
	now = weft_now();
	refusal = refusal_for(latch, now);
	/* Each poll asks again, and a try takes several system calls. */
	if (refusal->latch != latch || refusal->overruled || now - refusal->last > PAUSE_TIME)
		err = contend(refusal, ranges, count, now, timeout);
	own.taken = now;
	if (err)
		weft_latch_drop();
	else
		store_relaxed(&own.holder, weft_thread_id());
	return err;
}

void weft_latch_drop(void)
{
	store_relaxed(&own.holder, 0);
	weft_waiters_remove();
	lower_flags();
	weft_unlock(&own.lock);
}

bool weft_latch_is_held(void)
{
	return load_relaxed(&own.holder) == weft_thread_id();
}

bool weft_latch_overrules(void)
{
	return own.overrules;
}

bool weft_latch_is_overdue(void)
{
	return weft_now() - own.taken > SPIN_TIME;
}

bool weft_latch_is_contested(void)
{
	return weft_latch_is_overdue() && has_anonymous_rival(own.latch);
}

/* Whoever holds the lock has a worker, which is yet to close. */
void weft_latch_trim(void)
{
	if (!weft_trylock(&own.lock))
		return;
	weft_waiters_close();
	weft_unlock(&own.lock);
}
