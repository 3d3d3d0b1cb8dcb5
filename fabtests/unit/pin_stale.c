/* The registration cache never hands out old pages, and is in no program's way. */
#include <errno.h>
#include <fcntl.h>
#include <linux/userfaultfd.h>
#include <sched.h>
#include <signal.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <weft/base/service.h>
#include "pin_nic.h"
#include "proto/mem/cache/cache.h"
#include "proto/mem/cache/changes.h"
#include "proto/mem/stamp.h"

#define SIZE PAGES_BUFFER
#define PAGE ((size_t)getpagesize())
#define RW (PROT_READ | PROT_WRITE)

TestSuite(stale, .init = open_cache, .fini = close_cache, .timeout = UNIT_TIMEOUT);
TestSuite(frames, .init = open_cache_with_privileges, .fini = close_cache, .timeout = UNIT_TIMEOUT);
TestSuite(watch, .init = open_cache, .fini = close_cache, .timeout = UNIT_TIMEOUT);

static char *cached_buffer(void)
{
	char *buffer = pages_map();

	use_until_hit(buffer, SIZE);
	return buffer;
}

static pthread_t start(void *(*run)(void *argument), void *argument)
{
	pthread_t thread;

	cr_assert_eq(pthread_create(&thread, NULL, run, argument), 0);
	return thread;
}

/* A send has touched its buffer by the time of the lookup, and a receive may not have. */
static void try_change(const struct page_change *change, bool touch, bool by_find)
{
	char *buffer = cached_buffer();
	struct weft_cached_pin *old = weft_pin_cache_add(&md, 0, buffer, SIZE, 0), *pin;
	bool done;

	use_until_hit(buffer, SIZE);
	done = change->apply(buffer);
	if (touch)
		memset(buffer, 7, SIZE);
	pin = by_find ? weft_pin_cache_find(&md, 0, buffer, SIZE, 0) : NULL;
	if (!pin)
		pin = weft_pin_cache_add(&md, 0, buffer, SIZE, 0);
	cr_expect(holds(pin, buffer, SIZE), "stale after %s", change->name);
	cr_expect_eq(holds(old, buffer, SIZE), !(done && change->replaces),
		     "%s did not do what it should", change->name);
	weft_pin_cache_put(pin);
	weft_pin_cache_put(old);
	pages_unmap(buffer);
}

static void try_changes(void)
{
	for (const struct page_change *change = page_changes; change->name; change++) {
		if (change->traceless && !stand_in.shows_faults && !pages_show_frames())
			continue;
		try_change(change, true, true);
		try_change(change, false, true);
		try_change(change, false, false);
	}
}

Test(stale, never_after_a_change_that_leaves_a_trace)
{
	try_changes();
}

Test(stale, never_after_any_change)
{
	stand_in.shows_faults = true;
	try_changes();
}

/* Where they show, this hides the faults as if another process had caused them. */
Test(frames, show_any_change_and_need_no_count_of_faults)
{
	char *buffer;

	try_changes();
	stand_in.shows_faults = true;
	buffer = cached_buffer();
	pages_fault();
	cr_assert_eq(is_cached(buffer, SIZE), pages_show_frames());
}

#define STAMPED (WEFT_PIN_LOCAL_WRITE | WEFT_CACHE_STAMPS)

static struct weft_cached_pin *find_for_stamps(char *buffer)
{
	return weft_pin_cache_find(&md, 0, buffer, SIZE, STAMPED);
}

/* The NIC must never write to old pages that the program still has. Only silent changes free them all. */
Test(stale, a_hit_for_stamps_survives_faults_and_no_change_that_leaves_a_trace)
{
	stand_in.shows_faults = true;
	for (const struct page_change *change = page_changes; change->name; change++) {
		char *buffer = cached_buffer();
		struct weft_cached_pin *pin;
		bool replaced;

		pages_fault();
		cr_assert_not(is_cached(buffer, SIZE));
		pin = find_for_stamps(buffer);
		cr_assert(pin);
		weft_pin_cache_put(pin);
		replaced = change->apply(buffer) && change->replaces;
		pin = find_for_stamps(buffer);
		cr_expect_not(pin && replaced && !change->traceless, "a hit after %s",
			      change->name);
		if (pin) {
			weft_pin_cache_refute(pin);
			weft_pin_cache_put(pin);
			cr_assert_null(find_for_stamps(buffer));
		}
		pages_unmap(buffer);
	}
}

Test(stale, an_add_for_stamps_needs_none)
{
	char *buffer = cached_buffer();
	struct weft_cached_pin *pin;

	pages_attach_and_regrow(buffer);
	pin = weft_pin_cache_add(&md, 0, buffer, SIZE, STAMPED);
	cr_assert(holds(pin, buffer, SIZE));
	weft_pin_cache_put(pin);
}

/* Fills each page but one as the NIC would. Returns whether any of that one was the NIC's to fill. */
static bool fill_but(struct iovec buffer, const char *left_out)
{
	bool missed = false;

	for (struct iovec part; buffer.iov_len; buffer.iov_len -= part.iov_len) {
		char *start = buffer.iov_base;
		bool by_nic;

		part = buffer;
		by_nic = weft_stamp_cut(&part);
		buffer.iov_base = start + part.iov_len;
		for (size_t i = 0; i < part.iov_len; i++) {
			if (by_nic && (size_t)(start + i - left_out) < PAGE)
				missed = true;
			else
				start[i] = 0;
		}
		cr_assert(by_nic || part.iov_len < sizeof(uint64_t));
	}
	return missed;
}

Test(stale, a_stamp_is_left_in_any_page_that_the_nic_misses)
{
	static const size_t edges[] = { 0, 1, 7, 8, 9 };
	static const char zeroes[4 << 16];
	char *pages = map_private(4 * PAGE);

	for (size_t i = 0; i < ARRAY_SIZE(edges) * ARRAY_SIZE(edges) * 5; i++) {
		size_t head = edges[i % 5], tail = edges[i / 5 % 5];
		struct iovec buffer = { pages + PAGE - head, head + 2 * PAGE + tail };
		uint64_t stamp = weft_stamp_new();
		bool missed;

		weft_stamp_set(buffer, stamp);
		missed = fill_but(buffer, pages + i / 25 * PAGE);
		cr_assert_eq(weft_stamp_is_left(buffer, stamp), missed);
		memset(buffer.iov_base, 0, buffer.iov_len);
		cr_assert_eq(memcmp(pages, zeroes, 4 * PAGE), 0);
	}
}

/* Its faults are not counted here, just as the stand-in shows none. */
Test(stale, never_after_a_neighbour_has_faulted_in_the_new_pages)
{
	struct weft_shared_range shared = { 0 };
	char *buffer = cached_buffer();

	stand_in.shows_absence = true;
	weft_pin_cache_share(buffer, SIZE);
	cr_assert(use(buffer, SIZE));
	pages_attach_and_regrow(buffer);
	weft_pin_cache_share(buffer, SIZE);
	memset(buffer, 7, SIZE);
	cr_assert_not(use(buffer, SIZE));

	for (int i = 0; i < 3; i++) {
		weft_pin_cache_share_always(&shared, buffer + PAGE, 1);
		for (int j = 0; j < 20; j++) {
			pages_attach_and_regrow(buffer);
			memset(buffer, 7, SIZE);
			cr_assert_not(use(buffer, SIZE));
		}
	}
	weft_pin_cache_unshare(&shared);
	use_until_hit(buffer, SIZE);
}

Test(stale, never_after_brk)
{
	char *old_end = (char *)syscall(SYS_brk, 0L);
	char *buffer = (char *)weft_align_up((uintptr_t)old_end, PAGE);

	/* Nothing else may move the end meanwhile. */
	free(malloc(64 << 10));
	cached_buffer();
	cr_assert_eq(syscall(SYS_brk, 0L), (long)old_end);
	for (int i = 0; i < 3; i++) {
		cr_assert_eq(syscall(SYS_brk, buffer + SIZE), (long)(buffer + SIZE));
		cr_assert_not(use(buffer, SIZE));
		use_until_hit(buffer, SIZE);
		cr_assert_eq(syscall(SYS_brk, old_end), (long)old_end);
	}
}

Test(stale, never_after_a_change_to_a_huge_page)
{
	const size_t huge = 2 << 20;
	char *buffer = (char *)weft_align_up((uintptr_t)map_private(2 * huge), huge);

	cr_assert_eq(madvise(buffer, huge, MADV_HUGEPAGE), 0);
	use_until_hit(buffer, SIZE);
	/* This splits it. */
	cr_assert_eq(madvise(buffer + huge / 2, PAGE, MADV_DONTNEED), 0);
	use_until_hit(buffer, SIZE);
	pages_drop(buffer);
	cr_assert_not(use(buffer, SIZE));
}

/* The probe that most buffers get does not reach so far, and is refused for locked memory. */
Test(stale, never_after_a_silent_change_to_a_long_or_locked_buffer)
{
	char *longer = map_private(8 * SIZE), *locked = pages_map();

	use_until_hit(longer, 8 * SIZE);
	pages_attach_and_detach(longer + 7 * SIZE);
	cr_assert_not(use(longer, 8 * SIZE));
	cr_assert_eq(syscall(SYS_mlock, locked, SIZE), 0);
	use_until_hit(locked, SIZE);
	pages_attach_and_detach(locked);
	cr_assert_not(use(locked, SIZE));
}

Test(stale, never_once_a_silently_replaced_page_is_watched_again)
{
	char *buffer = cached_buffer();

	pages_attach_and_detach(buffer);
	/* This does not lie within the first entry, so that is not looked at. */
	use_until_hit(buffer - SIZE, SIZE + SIZE / 2 + PAGE);
	cr_assert(use(buffer + SIZE / 2, PAGE));
}

/* The lookup takes the change out of the log. */
static bool drop_and_look(char *buffer)
{
	uint64_t changes = weft_changes_count();

	pages_drop(buffer);
	await(weft_changes_count() > changes);
	return is_cached(buffer, SIZE);
}

Test(stale, never_after_a_change_while_it_is_being_pinned)
{
	char *buffer = pages_map();

	stand_in.after_pin = drop_and_look;
	weft_pin_cache_put(weft_pin_cache_add(&md, 0, buffer, SIZE, 0));
	cr_assert_null(stand_in.after_pin);
	cr_assert_not(use(buffer, SIZE));
}

static void *move_onto(void *buffer)
{
	pages_move_onto(buffer);
	return NULL;
}

Test(stale, never_while_a_thread_is_still_inside_mremap)
{
	char *buffer = cached_buffer();
	pthread_t thread;
	bool hit;

	stand_in.gate = GATE_BEFORE_READ;
	thread = start(move_onto, buffer);
	await(stand_in.at_gate);
	hit = use(buffer, SIZE);
	stand_in.gate = GATE_OPEN;
	pthread_join(thread, NULL);
	cr_assert_not(hit);
	use_until_hit(buffer, SIZE);
}

static void *open_gate_later(void *unused)
{
	await(stand_in.at_gate);
	usleep(50000);
	stand_in.gate = GATE_OPEN;
	return NULL;
}

Test(stale, never_while_an_event_is_read_but_not_logged)
{
	char *buffer = cached_buffer();
	pthread_t thread = start(open_gate_later, NULL);

	stand_in.gate = GATE_AFTER_READ;
	pages_drop(buffer);
	cr_assert_not(use(buffer, SIZE));
	pthread_join(thread, NULL);
}

static atomic_int stage;

static uint64_t hold_service(struct weft_task *task, unsigned int fired)
{
	stage = 1;
	await(stage == 2);
	return WEFT_NEVER;
}

Test(stale, never_when_the_log_overflows)
{
	struct weft_task task = { .run = hold_service, .fds = { -1, -1 } };
	char *buffer = cached_buffer();

	cr_assert_eq(weft_task_start(&task), 0);
	weft_task_wake(&task, 0);
	await(stage == 1);
	pages_drop(buffer);
	for (int i = 0; i < 1100; i++)
		pages_drop(buffer - SIZE);
	cr_expect_not(use(buffer, SIZE));
	stage = 2;
	weft_task_stop(&task);
}

static int wait_for_pipe(void *ends)
{
	char byte = 0;

	syscall(SYS_write, (long)((int *)ends)[1], &byte, 1L);
	return (int)syscall(SYS_read, (long)((int *)ends)[2], &byte, 1L);
}

/* Until its child ends, it is in the kernel and looks like a thread that madvise has yet to finish. */
static void *stay_in_kernel(void *ends)
{
	if (!syscall(SYS_clone, (long)(CLONE_VFORK | SIGCHLD), 0L, 0L, 0L, 0L))
		syscall(SYS_exit, (long)wait_for_pipe(ends));
	wait(NULL);
	return NULL;
}

Test(stale, nothing_is_cached_where_a_thread_may_yet_drop_pages)
{
	char *buffer = cached_buffer(), *other = pages_map(), byte;
	pthread_t thread;
	int ends[4];

	cr_assert(!pipe(ends) && !pipe(ends + 2));
	thread = start(stay_in_kernel, ends);
	cr_assert_eq(read(ends[0], &byte, 1), 1);
	pages_drop(buffer);
	for (int i = 0; i < 8; i++)
		cr_expect_not(use(buffer, SIZE));
	use_until_hit(other, SIZE);
	cr_assert_eq(write(ends[3], &byte, 1), 1);
	pthread_join(thread, NULL);
	use_until_hit(buffer, SIZE);
}

static void *compute(void *unused)
{
	while (!stage)
		;
	return NULL;
}

Test(stale, a_thread_that_computes_does_not_keep_dropped_pages_from_the_cache)
{
	char *buffer = cached_buffer();
	pthread_t thread = start(compute, NULL);

	pages_drop(buffer);
	use_until_hit(buffer, SIZE);
	stage = 1;
	pthread_join(thread, NULL);
}

static void *change_own_buffer(void *buffer)
{
	for (int i = 0; i < 100; i++) {
		if (i % 8 == 0)
			use_until_hit(buffer, SIZE);
		use(buffer, SIZE);
		if (i % 2)
			pages_drop(buffer);
		else
			pages_replace(buffer, SIZE);
	}
	return NULL;
}

Test(stale, never_among_threads_that_change_one_mapping)
{
	char *buffer = pages_map();
	pthread_t threads[3];

	for (size_t i = 0; i < ARRAY_SIZE(threads); i++)
		threads[i] = start(change_own_buffer, buffer - i * SIZE);
	for (size_t i = 0; i < ARRAY_SIZE(threads); i++)
		pthread_join(threads[i], NULL);
}

static void *drop_once(void *buffer)
{
	pages_drop(buffer);
	stage = 1;
	return NULL;
}

Test(stale, never_after_pinning_has_raced_with_madvise)
{
	char *buffer = cached_buffer();

	for (int i = 0; i < 100; i++) {
		pthread_t thread;

		stage = 0;
		thread = start(drop_once, buffer);
		while (!stage) {
			weft_pin_cache_put(weft_pin_cache_add(&md, 0, buffer, SIZE, 0));
			sched_yield();
		}
		pthread_join(thread, NULL);
		use_until_hit(buffer, SIZE);
	}
}

/* Only a pin that is kept gets more rights than were asked for. */
static bool is_kept(char *buffer)
{
	struct weft_cached_pin *pin = weft_pin_cache_add(&md, 0, buffer, SIZE, 0);
	unsigned int access = pin->pin.access;

	weft_pin_cache_put(pin);
	return access == WEFT_PIN_LOCAL_WRITE;
}

Test(stale, files_and_shared_memory_are_not_cached)
{
	int fd = memfd_create("buffer", MFD_CLOEXEC);
	char *shared = mmap(NULL, SIZE, RW, MAP_SHARED, fd, 0);
	char *private = mmap(NULL, SIZE, RW, MAP_PRIVATE, fd, 0);
	char *nameless = mmap(NULL, SIZE, RW, MAP_SHARED | MAP_ANONYMOUS, -1, 0);

	cr_assert_eq(ftruncate(fd, SIZE), 0);
	cr_assert_not(is_kept(shared) || is_kept(private) || is_kept(nameless));
	for (int i = 0; i < 3; i++) {
		cr_assert(!ftruncate(fd, 0) && !ftruncate(fd, 2 * SIZE));
		cr_assert_not(use(shared, SIZE) || use(private, SIZE) || use(nameless, SIZE));
	}
	cr_assert_eq(syscall(SYS_remap_file_pages, shared, SIZE, 0L, SIZE / PAGE, 0L), 0);
	cr_assert_not(use(shared, SIZE));
	await(!stand_in.alive);
}

/* A pin for reading could get the zero page, which the first write replaces. */
Test(stale, only_pins_for_writing_are_cached)
{
	char *buffer = pages_map(), *constant = pages_map();

	cr_assert(is_kept(buffer) && is_cached(buffer, SIZE));
	stand_in.hollow = true;
	cr_assert_eq(mprotect(constant, SIZE, PROT_READ), 0);
	cr_assert_not(is_kept(constant) || is_cached(constant, SIZE));
}

/* Linux can tell from 6.8 on. Kernels that are much newer let nobody take a mapping. */
Test(stale, never_after_the_mapping_is_taken_over_or_protected)
{
	char *taken = cached_buffer(), *constant = cached_buffer();
	struct uffdio_range range = { (uintptr_t)taken, SIZE };
	unsigned long long features = 0;
	int fd = pages_userfaultfd(&features);
	bool can_tell = features & 1 << 16;

	if (!ioctl(fd, UFFDIO_UNREGISTER, &range) && can_tell) {
		cr_assert_eq(pages_register(fd, taken, SIZE), 0);
		pages_drop(taken);
		cr_assert_not(use(taken, SIZE));
	}
	cr_assert_eq(mprotect(constant, SIZE, PROT_READ), 0);
	cr_assert_not(can_tell && is_cached(constant, SIZE));
}

static void expect_success(pid_t child)
{
	int status;

	cr_assert_eq(waitpid(child, &status, 0), child);
	cr_assert_eq(status, 0);
}

/* The userfaultfd in this thread's table, or -1. */
static int find_descriptor(void)
{
	for (int fd = 0; fd < 256; fd++) {
		char path[32], target[64] = "";

		snprintf(path, sizeof(path), "/proc/self/fd/%d", fd);
		if (readlink(path, target, sizeof(target) - 1) > 0 && strstr(target, "userfaultfd"))
			return fd;
	}
	return -1;
}

static bool has_own_cache(char *buffer)
{
	struct weft_mem_domain inherited = md;

	stand_in.hollow = true;
	if (find_descriptor() >= 0)
		return false;
	open_cache_of(&md, 1, SIZE);
	if (is_cached(buffer, SIZE))
		return false;
	use_until_hit(buffer, SIZE);
	if (weft_pin_cache_find(&inherited, 0, buffer, SIZE, 0) ||
	    weft_pin_cache_add(&inherited, 0, buffer, SIZE, 0))
		return false;
	weft_pin_cache_close(inherited.pin_caches[0]);
	pages_drop(buffer);
	return !is_cached(buffer, SIZE);
}

Test(stale, never_in_a_child)
{
	char *buffer = cached_buffer();
	pid_t child = fork();

	if (!child)
		_exit(!has_own_cache(buffer));
	expect_success(child);
	cr_assert(use(buffer, SIZE));
}

Test(watch, leaves_a_mapping_whole_for_mremap)
{
	char *mapping = map_private(4 * SIZE), *moved;

	use_until_hit(mapping + SIZE, SIZE);
	moved = (char *)syscall(SYS_mremap, mapping, 4 * SIZE, 4096 * SIZE, (long)MREMAP_MAYMOVE);
	cr_assert_neq(moved, MAP_FAILED);
	use_until_hit(moved + SIZE, SIZE);
}

static char *growing;

static void grow_once(struct weft_pages unused)
{
	if (growing)
		cr_assert_eq(syscall(SYS_mremap, growing, SIZE, 2 * SIZE, 0L), (long)growing);
	growing = NULL;
}

Test(watch, leaves_a_mapping_whole_that_grows_while_it_is_being_watched)
{
	char *buffer = pages_map() - 2 * SIZE;
	struct weft_pages range = { (uintptr_t)buffer, (uintptr_t)buffer + SIZE };
	struct weft_watch watch;

	cached_buffer();
	cr_assert_eq(munmap(buffer + SIZE, 2 * SIZE), 0);
	growing = buffer;
	pthread_mutex_lock(&weft_caches.watch_lock);
	cr_expect(weft_watch_begin(range, grow_once, &watch) && !growing);
	pthread_mutex_unlock(&weft_caches.watch_lock);
	cr_assert_eq(syscall(SYS_mremap, buffer, 2 * SIZE, 3 * SIZE, 0L), (long)buffer);
}

Test(watch, lets_system_calls_fill_dropped_pages)
{
	char *buffer = cached_buffer();
	int fd = open("/dev/zero", O_RDONLY | O_CLOEXEC);

	pages_drop(buffer);
	cr_assert_eq(read(fd, buffer, SIZE), SIZE);
}

Test(watch, covers_a_buffer_in_several_mappings)
{
	char *buffer = pages_map();

	cr_assert_eq(madvise(buffer + PAGE, PAGE, MADV_DONTDUMP), 0);
	use_until_hit(buffer, SIZE);
	pages_attach_and_detach(buffer);
	cr_assert_not(use(buffer, SIZE));
}

Test(watch, stands_back_from_a_program_that_has_a_userfaultfd)
{
	char *buffer = pages_map();
	int fd = pages_userfaultfd(NULL);

	for (int i = 0; i < 3; i++)
		cr_assert_not(use(buffer, SIZE));
	cr_assert_eq(pages_register(fd, buffer, SIZE), 0);
	cr_assert_not(use(buffer, SIZE));
	close(fd);
	use_until_hit(buffer, SIZE);
}

Test(watch, gives_way_to_a_userfaultfd_that_comes_later)
{
	char *buffer = cached_buffer(), *own = pages_map();
	int fd = pages_userfaultfd(NULL), second = pages_userfaultfd(NULL);

	cr_assert_eq(pages_register(fd, own, SIZE), 0);
	/* The buffer is never idle. */
	await((use(buffer, SIZE), !pages_register(fd, buffer, SIZE)));
	cr_assert_not(use(buffer, SIZE));
	close_cache();
	cr_assert_eq(pages_register(second, own, SIZE), EBUSY);
}

/* Until then the new piece does not merge with the rest. */
Test(watch, leaves_a_mapping_once_it_holds_no_cached_buffer)
{
	char *kept = cached_buffer(), *buffer = cached_buffer(), *mapping = buffer - 2 * SIZE;

	cr_assert_eq(munmap(buffer, SIZE), 0);
	pages_replace(buffer, SIZE);
	await((use(kept, SIZE),
	       syscall(SYS_mremap, mapping, 3 * SIZE, 4 * SIZE, (long)MREMAP_MAYMOVE) != -1));
	cr_assert(use(kept, SIZE));
}

Test(watch, survives_the_loss_of_its_descriptor)
{
	char *buffer = cached_buffer(), byte;
	int fd = find_descriptor(), ends[2];

	cr_assert(!pipe(ends) && write(ends[1], "x", 1) == 1 && dup2(ends[0], fd) == fd);
	for (int i = 0; i < 3; i++) {
		pages_drop(buffer);
		cr_assert_not(use(buffer, SIZE));
	}
	close_cache();
	pages_unmap(buffer);
	cr_assert_eq(read(fd, &byte, 1), 1);
}

Test(watch, ends_although_a_child_holds_its_descriptor)
{
	char *buffer = cached_buffer(), *hidden = cached_buffer(), byte;
	int ends[4];
	pid_t child;

	cr_assert(!pipe(ends) && !pipe(ends + 2) && !mprotect(hidden, SIZE, PROT_NONE));
	child = (pid_t)syscall(SYS_clone, (long)SIGCHLD, 0L, 0L, 0L, 0L);
	if (!child) {
		syscall(SYS_close, (long)ends[3]);
		syscall(SYS_exit, (long)wait_for_pipe(ends));
	}
	cr_assert_eq(read(ends[0], &byte, 1), 1);
	close_cache();
	pages_unmap(buffer);
	pages_unmap(hidden);
	close(ends[3]);
	expect_success(child);
}

Test(watch, starts_with_the_first_pin_and_keeps_no_other_descriptor_open)
{
	char *buffer = pages_map(), byte;
	int ends[2];

	cr_assert(!pipe(ends) && !offer(buffer, SIZE));
	cr_assert_eq(find_descriptor(), -1);
	use_until_hit(buffer, SIZE);
	close(ends[1]);
	cr_assert_eq(read(ends[0], &byte, 1), 0);
	close_cache();
	cr_assert_eq(find_descriptor(), -1);
}
