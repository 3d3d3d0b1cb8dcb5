#include <pthread.h>
#include <sched.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>
#include <weft/base/compiler.h>
#include <weft/base/fork.h>
#include <weft/base/limits.h>

/* Linux 5.9. */
#ifndef CLOSE_RANGE_UNSHARE
#define CLOSE_RANGE_UNSHARE (1U << 1)
#endif
#ifndef SYS_close_range
#define SYS_close_range 436
#endif

/* Linux's default ceiling on descriptors. Only the pages in use are ever touched. */
enum {
	FDS_MAX = 1 << 20
};

/* A leaf. Held across a fork, so that the child sees no descriptor without its mark. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static uint64_t marked[FDS_MAX / 64];
static int words_used;
static unsigned int generation;

static void before_fork(void)
{
	pthread_mutex_lock(&lock);
}

static void in_parent(void)
{
	pthread_mutex_unlock(&lock);
}

static void in_child(void)
{
	for (int word = 0; word < words_used; word++) {
		for (; marked[word]; marked[word] &= marked[word] - 1)
			close(word * 64 + __builtin_ctzll(marked[word]));
	}
	generation++;
	pthread_mutex_unlock(&lock);
}

__attribute__((constructor)) static void watch_forks(void)
{
	pthread_atfork(before_fork, in_parent, in_child);
}

unsigned int weft_fork_generation(void)
{
	return generation;
}

static void mark(int fd)
{
	if (fd >= 0 && fd < FDS_MAX) {
		marked[fd / 64] |= UINT64_C(1) << fd % 64;
		words_used = (int)weft_max(words_used, fd / 64 + 1);
	}
}

static int mark_and_unlock(int fd)
{
	mark(fd);
	pthread_mutex_unlock(&lock);
	if (fd < 0)
		weft_limit_check_errno();
	return fd;
}

int weft_socket(int family)
{
	pthread_mutex_lock(&lock);
	return mark_and_unlock(socket(family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
}

int weft_accept(int listener)
{
	pthread_mutex_lock(&lock);
	return mark_and_unlock(accept4(listener, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC));
}

int weft_datagram_socket(void)
{
	pthread_mutex_lock(&lock);
	return mark_and_unlock(socket(AF_UNIX, SOCK_DGRAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
}

int weft_netlink_socket(int protocol)
{
	pthread_mutex_lock(&lock);
	return mark_and_unlock(
		socket(AF_NETLINK, SOCK_RAW | SOCK_NONBLOCK | SOCK_CLOEXEC, protocol));
}

int weft_socket_pair(int *other)
{
	int ends[2] = { -1, -1 };

	pthread_mutex_lock(&lock);
	if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0, ends))
		return mark_and_unlock(-1);
	mark(*other = ends[1]);
	return mark_and_unlock(ends[0]);
}

int weft_eventfd(void)
{
	pthread_mutex_lock(&lock);
	return mark_and_unlock(eventfd(0, EFD_CLOEXEC));
}

int weft_memfd(const char *name)
{
	pthread_mutex_lock(&lock);
	return mark_and_unlock(memfd_create(name, MFD_CLOEXEC));
}

int weft_io_uring(unsigned int entries, struct io_uring_params *params)
{
	pthread_mutex_lock(&lock);
	return mark_and_unlock((int)syscall(SYS_io_uring_setup, entries, params));
}

int weft_receive_descriptors(int fd, struct msghdr *message, int *descriptors)
{
	int count = 0;

	pthread_mutex_lock(&lock);
	if (recvmsg(fd, message, MSG_CMSG_CLOEXEC | MSG_DONTWAIT) < 0)
		return mark_and_unlock(-1);
	for (struct cmsghdr *part = CMSG_FIRSTHDR(message); part;
	     part = CMSG_NXTHDR(message, part)) {
		if (part->cmsg_level == SOL_SOCKET && part->cmsg_type == SCM_RIGHTS) {
			count = (int)((part->cmsg_len - CMSG_LEN(0)) / sizeof(int));
			memcpy(descriptors, CMSG_DATA(part), (size_t)count * sizeof(int));
		}
	}
	for (int i = 0; i < count; i++)
		mark(descriptors[i]);
	pthread_mutex_unlock(&lock);
	return count;
}

void weft_close(int fd)
{
	pthread_mutex_lock(&lock);
	if (fd >= 0 && fd < FDS_MAX)
		marked[fd / 64] &= ~(UINT64_C(1) << fd % 64);
	close(fd);
	pthread_mutex_unlock(&lock);
}

/* The first spares copying the table, and containers often forbid the second. */
bool weft_unshare_descriptors(void)
{
	return !syscall(SYS_close_range, 0, ~0U, CLOSE_RANGE_UNSHARE) ||
	       !syscall(SYS_unshare, CLONE_FILES);
}
