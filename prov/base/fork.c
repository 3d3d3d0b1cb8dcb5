#include <pthread.h>
#include <unistd.h>
#include <weft/base/compiler.h>
#include <weft/base/fork.h>

/* Linux's default ceiling on descriptors. Only the pages in use are ever touched. */
enum {
	FDS_MAX = 1 << 20
};

static _Atomic uint64_t marked[FDS_MAX / 64];
static pthread_mutex_t forking = PTHREAD_MUTEX_INITIALIZER;

void weft_defer_forks(void)
{
	pthread_mutex_lock(&forking);
}

static void allow_forks(void)
{
	pthread_mutex_unlock(&forking);
}

int weft_mark_and_allow_forks(int fd)
{
	weft_close_on_fork(fd);
	allow_forks();
	return fd;
}

static void close_in_child(void)
{
	allow_forks();
	for (int word = 0; word < FDS_MAX / 64; word++) {
		for (uint64_t bits = load_relaxed(&marked[word]); bits; bits &= bits - 1)
			weft_close(word * 64 + __builtin_ctzll(bits));
	}
}

__attribute__((constructor)) static void watch_forks(void)
{
	pthread_atfork(weft_defer_forks, allow_forks, close_in_child);
}

void weft_close_on_fork(int fd)
{
	if (fd >= 0 && fd < FDS_MAX)
		atomic_fetch_or(&marked[fd / 64], UINT64_C(1) << fd % 64);
}

void weft_close(int fd)
{
	if (fd >= 0 && fd < FDS_MAX)
		atomic_fetch_and(&marked[fd / 64], ~(UINT64_C(1) << fd % 64));
	close(fd);
}
