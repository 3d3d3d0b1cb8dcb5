/*
 * A flag is a read lock on the kernel's one anonymous inode, as in latch.c. A port has one for loans, and
 * one for a CPU at work. Each side raises its own before it looks for the other's.
 */
#include <fcntl.h>
#include <pthread.h>
#include <rdma/fi_errno.h>
#include <weft/base/clock.h>
#include <weft/base/fork.h>
#include "port_flags.h"

/* Behind those of the latches. */
#define FIRST_BYTE (INT64_C(0x77656675) << 32)
/* Anybody can imitate a CPU's flag, so a loan goes ahead after this. A CPU that was as slow checks for that. */
#define COURTESY_TIME WEFT_SECOND
/* Tries that are further apart say nothing about the time between them. */
#define GAP_MAX WEFT_SECOND

enum flag {
	FLAG_LOAN,
	FLAG_CPU,
	FLAGS,
};

static struct {
	struct weft_lock lock; /* held while the CPU's flag is up: threads share it */
	int fd;		       /* or -1 */
	uint64_t first_refusal, last_refusal;
} own = { .fd = -1 };

static void forget_in_child(void)
{
	own = (__typeof__(own)){ .fd = -1 };
}

__attribute__((constructor)) static void watch_forks(void)
{
	pthread_atfork(NULL, NULL, forget_in_child);
}

static struct flock lock_for(uint32_t port, enum flag flag, short type)
{
	return (struct flock){ .l_type = type,
			       .l_whence = SEEK_SET,
			       .l_start = FIRST_BYTE + (off_t)port * FLAGS + flag,
			       .l_len = 1 };
}

static int set_flag(uint32_t port, enum flag flag, bool up)
{
	struct flock lock = lock_for(port, flag, up ? F_RDLCK : F_UNLCK);

	if (own.fd < 0)
		own.fd = weft_eventfd();
	return own.fd < 0 || fcntl(own.fd, F_OFD_SETLK, &lock) ? -errno : 0;
}

static bool other_has(uint32_t port, enum flag flag)
{
	struct flock lock = lock_for(port, flag, F_WRLCK);

	return fcntl(own.fd, F_OFD_GETLK, &lock) || lock.l_type != F_UNLCK;
}

int weft_port_flag_raise(uint32_t port)
{
	unsigned int rounds = 0;
	uint64_t raised;
	int err;

	weft_lock(&own.lock);
	err = set_flag(port, FLAG_LOAN, true);
	raised = weft_now();
	/* A lock that is in the way looks like this flag too. */
	if (err == -EAGAIN || err == -EACCES)
		err = 0;
	while (!err && other_has(port, FLAG_CPU) && weft_now() - raised <= COURTESY_TIME)
		weft_back_off(&rounds);
	own.last_refusal = 0;
	weft_unlock(&own.lock);
	/* A sandbox that imitates Linux may have no locks there. Then no CPU stands in. */
	return err == -EINVAL || err == -EBADF ? 0 : err;
}

void weft_port_flag_lower(uint32_t port)
{
	weft_lock(&own.lock);
	if (own.fd >= 0)
		set_flag(port, FLAG_LOAN, false);
	weft_unlock(&own.lock);
}

static int refuse(uint64_t now, uint64_t timeout)
{
	if (!own.last_refusal || now - own.last_refusal > GAP_MAX)
		own.first_refusal = now;
	own.last_refusal = now;
	return now - own.first_refusal > timeout ? -FI_ETIMEDOUT : -FI_EAGAIN;
}

int weft_update_without_port(const struct weft_update *update, size_t count, uint32_t port)
{
	uint64_t began;
	int err;

	weft_lock(&own.lock);
	began = weft_now();
	if (set_flag(port, FLAG_CPU, true) || other_has(port, FLAG_LOAN)) {
		err = refuse(began, update->timeout);
	} else {
		own.last_refusal = 0;
		err = weft_update_shared(update, count);
		if (weft_now() - began > COURTESY_TIME && other_has(port, FLAG_LOAN))
			err = -FI_EIO;
	}
	set_flag(port, FLAG_CPU, false);
	weft_unlock(&own.lock);
	return err;
}

void weft_port_flags_close(void)
{
	weft_lock(&own.lock);
	if (own.fd >= 0)
		weft_close(own.fd);
	own.fd = -1;
	weft_unlock(&own.lock);
}
