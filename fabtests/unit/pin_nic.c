#include <errno.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <weft/base/clock.h>
#include "pin_nic.h"

#define SLOTS 256

struct stand_in stand_in;
struct weft_mem_domain md;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct pages_ring ring;
static bool taken[SLOTS];
static int file;

int __wrap_weft_nic_pin(struct weft_nic *nic, const void *base, size_t length, unsigned int access,
			struct weft_pin *pin);
void __wrap_weft_nic_unpin(struct weft_pin *pin);
int __wrap_mincore(void *address, size_t length, unsigned char *pages);
int __real_mincore(void *address, size_t length, unsigned char *pages);
int __wrap_getrusage(int who, struct rusage *usage);
int __real_getrusage(int who, struct rusage *usage);
int __wrap_clock_gettime(clockid_t clock, struct timespec *time);
int __real_clock_gettime(clockid_t clock, struct timespec *time);
int __wrap_getrlimit(int resource, struct rlimit *limit);
int __real_getrlimit(int resource, struct rlimit *limit);
long __wrap_syscall(long number, long a, long b, long c, long d, long e, long f);
long __real_syscall(long number, ...);

static bool set_slot(unsigned int slot, struct iovec buffer)
{
	struct io_uring_rsrc_update2 update = { .offset = slot,
						.data = (uintptr_t)&buffer,
						.nr = 1 };

	taken[slot] = __real_syscall(SYS_io_uring_register, ring.fd, IORING_REGISTER_BUFFERS_UPDATE,
				     &update, sizeof(update)) == 1 &&
		      buffer.iov_len;
	return taken[slot];
}

int __wrap_weft_nic_pin(struct weft_nic *nic, const void *base, size_t length, unsigned int access,
			struct weft_pin *pin)
{
	bool (*after_pin)(char *buffer) = stand_in.after_pin;
	unsigned int slot = SLOTS;
	bool done = true;

	if (!stand_in.hollow) {
		pthread_mutex_lock(&lock);
		for (slot = 0; slot < SLOTS && taken[slot];)
			slot++;
		done = slot < SLOTS && set_slot(slot, (struct iovec){ (void *)base, length });
		pthread_mutex_unlock(&lock);
	}
	if (!done)
		return -FI_EFAULT;
	if (stand_in.hides_from_forks)
		madvise((void *)base, length, MADV_DONTFORK);
	*pin = (struct weft_pin){
		.handle = nic, .base = base, .length = length, .lkey = slot, .access = access
	};
	stand_in.pins++;
	stand_in.alive++;
	stand_in.bytes += length;
	stand_in.skew += stand_in.pin_time;
	if (after_pin && length == PAGES_BUFFER) {
		stand_in.after_pin = NULL;
		after_pin((char *)base);
	}
	return 0;
}

void __wrap_weft_nic_unpin(struct weft_pin *pin)
{
	if (pin->lkey < SLOTS) {
		pthread_mutex_lock(&lock);
		set_slot(pin->lkey, (struct iovec){ 0 });
		pthread_mutex_unlock(&lock);
	}
	pin->handle = NULL;
	stand_in.bytes -= pin->length;
	stand_in.alive--;
}

int __wrap_mincore(void *address, size_t length, unsigned char *pages)
{
	memset(pages, 1, length / (size_t)getpagesize());
	return stand_in.shows_faults || stand_in.shows_absence ?
		       __real_mincore(address, length, pages) :
		       0;
}

int __wrap_getrusage(int who, struct rusage *usage)
{
	*usage = (struct rusage){ 0 };
	return stand_in.shows_faults ? __real_getrusage(who, usage) : 0;
}

int __wrap_clock_gettime(clockid_t clock, struct timespec *time)
{
	int err = __real_clock_gettime(clock, time);
	uint64_t later;

	if (err || clock != CLOCK_MONOTONIC)
		return err;
	if (stand_in.frozen)
		*time = (struct timespec){ 0 };
	later = (uint64_t)time->tv_nsec + stand_in.skew;
	time->tv_sec += (time_t)(later / WEFT_SECOND);
	time->tv_nsec = (long)(later % WEFT_SECOND);
	return 0;
}

int __wrap_getrlimit(int resource, struct rlimit *limit)
{
	*limit = (struct rlimit){ RLIM_INFINITY, RLIM_INFINITY };
	return stand_in.locks_freely ? 0 : __real_getrlimit(resource, limit);
}

static void pass(enum gate gate)
{
	for (; stand_in.gate == gate; usleep(200))
		stand_in.at_gate = true;
}

/* Only the reader polls and reads in this way. */
long __wrap_syscall(long number, long a, long b, long c, long d, long e, long f)
{
	long result;

	if (number == SYS_userfaultfd && stand_in.forbids_userfaultfd) {
		errno = EPERM;
		return -1;
	}
	result = __real_syscall(number, a, b, c, d, e, f);
	if (number == SYS_ppoll)
		pass(GATE_BEFORE_READ);
	if (number == SYS_read)
		pass(GATE_AFTER_READ);
	return result;
}

void open_cache_of(struct weft_mem_domain *domain, uintptr_t nic, size_t limit)
{
	const struct weft_settings settings = { .pin_cache = limit, .pin_proof_by_faults = true };

	domain->nics[0] = (void *)nic;
	cr_assert_eq(weft_pin_cache_open(domain->nics[0], &settings, &domain->pin_caches[0]), 0);
}

void open_cache_with_privileges(void)
{
	struct io_uring_rsrc_register table = { .nr = SLOTS, .flags = IORING_RSRC_REGISTER_SPARSE };

	pages_ring_open(&ring);
	cr_assert_eq(__real_syscall(SYS_io_uring_register, ring.fd, IORING_REGISTER_BUFFERS2,
				    &table, sizeof(table)),
		     0);
	file = memfd_create("through a pin", MFD_CLOEXEC);
	open_cache_of(&md, 1, (size_t)1 << 30);
}

void open_cache(void)
{
	pages_hide_frames();
	open_cache_with_privileges();
}

void close_cache(void)
{
	if (md.pin_caches[0])
		weft_pin_cache_close(md.pin_caches[0]);
	md.pin_caches[0] = NULL;
	if (stand_in.alive)
		abort();
}

bool holds(const struct weft_cached_pin *pin, char *buffer, size_t length)
{
	static uint64_t stamp = 1000;
	const size_t page = (size_t)getpagesize();
	uint64_t seen;
	bool same;

	pthread_mutex_lock(&lock);
	stamp++;
	for (size_t at = 0; at < length; at += page)
		memcpy(buffer + at, &stamp, sizeof(stamp));
	same = pages_ring_run(&ring, (struct io_uring_sqe){
					     .opcode = IORING_OP_WRITE_FIXED,
					     .fd = file,
					     .addr = (uintptr_t)buffer,
					     .len = (uint32_t)length,
					     .buf_index = (uint16_t)pin->pin.lkey }) == (int)length;
	for (size_t at = 0; same && at < length; at += page)
		same = pread(file, &seen, sizeof(seen), (off_t)at) == sizeof(seen) && seen == stamp;
	pthread_mutex_unlock(&lock);
	return same;
}

static bool transfer(char *buffer, size_t length, bool always)
{
	struct weft_cached_pin *hit = weft_pin_cache_find(&md, 0, buffer, length, 0), *pin = hit;
	bool current;

	if (!hit && !weft_pin_cache_is_worth(&md, 0, buffer, length, 0, true) && !always)
		return false;
	if (!hit)
		pin = weft_pin_cache_add(&md, 0, buffer, length, 0);
	if (!pin)
		abort();
	current = stand_in.hollow || holds(pin, buffer, length);
	weft_pin_cache_put(pin);
	if (!current)
		cr_assert_fail("the pin of a %s is stale", hit ? "hit" : "miss");
	return hit;
}

bool use(char *buffer, size_t length)
{
	return transfer(buffer, length, true);
}

bool offer(char *buffer, size_t length)
{
	return transfer(buffer, length, false);
}

void use_until_hit(char *buffer, size_t length)
{
	await(use(buffer, length));
}

bool is_cached(char *buffer, size_t length)
{
	struct weft_cached_pin *pin = weft_pin_cache_find(&md, 0, buffer, length, 0);

	if (pin)
		weft_pin_cache_put(pin);
	return pin;
}

char *map_private(size_t length)
{
	char *memory = mmap(NULL, length, PROT_READ | PROT_WRITE,
			    MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);

	cr_assert_neq(memory, MAP_FAILED);
	return memory;
}
