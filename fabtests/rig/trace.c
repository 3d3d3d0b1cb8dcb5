#include <dlfcn.h>
#include <errno.h>
#include <malloc.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <common/snapshot.h>
#include "check.h"
#include "trace.h"

#define LINE 64
#define LINES_MAX (1 << 18)
#define BLOCKS_MAX 4096
#define CALLER __builtin_return_address(0)

struct line {
	uintptr_t number; /* 0: unused */
	const void *reader, *writer;
};

struct trace {
	size_t count;
	struct line lines[LINES_MAX];
};

static _Thread_local struct trace *current;

/* The live blocks that are not made of whole lines. */
static struct block {
	uintptr_t start, end;
	const void *maker;
} blocks[BLOCKS_MAX];
static size_t block_count;
static pthread_mutex_t blocks_mutex = PTHREAD_MUTEX_INITIALIZER;

static size_t find(const struct trace *trace, uintptr_t number)
{
	size_t at = (number * UINT64_C(0x9e3779b97f4a7c15) >> 40) % LINES_MAX;

	while (trace->lines[at].number && trace->lines[at].number != number)
		at = (at + 1) % LINES_MAX;
	return at;
}

/* The rig is instrumented too, and is part of this program. */
static void touch(const volatile void *address, size_t size, bool write, const char *caller)
{
	extern const char __executable_start[], etext[];

	if (!current || !size || (caller >= __executable_start && caller < etext))
		return;
	for (uintptr_t number = (uintptr_t)address / LINE;
	     number <= ((uintptr_t)address + size - 1) / LINE; number++) {
		struct line *line = &current->lines[find(current, number)];

		if (!line->number && ++current->count > LINES_MAX / 2)
			rig_fail("the trace is full");
		line->number = number;
		*(write ? &line->writer : &line->reader) = caller;
	}
}

struct trace *trace_start(void)
{
	current = rig_alloc(sizeof(*current));
	return current;
}

void trace_stop(void)
{
	current = NULL;
}

size_t trace_written_lines(const struct trace *trace)
{
	size_t count = 0;

	for (size_t i = 0; i < LINES_MAX; i++)
		count += trace->lines[i].writer != NULL;
	return count;
}

static const char *describe(const void *writer, const char *relation, const void *other)
{
	static char text[512];
	Dl_info plugin;

	rig_true(dladdr(writer, &plugin));
	snprintf(text, sizeof(text), "in %s, %#tx writes a line that %#tx %s", plugin.dli_fname,
		 (const char *)writer - (char *)plugin.dli_fbase - 1,
		 (const char *)other - (char *)plugin.dli_fbase - 1, relation);
	return text;
}

const char *trace_find_shared(const struct trace *writer, const struct trace *other)
{
	for (const struct line *line = writer->lines; line < writer->lines + LINES_MAX; line++) {
		const struct line *same;

		if (!line->writer)
			continue;
		same = &other->lines[find(other, line->number)];
		if (same->number)
			return describe(line->writer, "uses for the other thread",
					same->writer ?: same->reader);
	}
	return NULL;
}

const char *trace_find_exposed(const struct trace *trace)
{
	const char *found = NULL;

	pthread_mutex_lock(&blocks_mutex);
	for (const struct block *block = blocks; block < blocks + block_count; block++) {
		for (uintptr_t at = block->start / LINE; at * LINE < block->end; at++) {
			const void *writer = trace->lines[find(trace, at)].writer;

			if (writer)
				found = describe(writer, "did not allocate whole", block->maker);
		}
	}
	pthread_mutex_unlock(&blocks_mutex);
	return found;
}

/* What a traced thread allocates is its own: such a block is whole, and is never used again. */
static void *allocate(size_t alignment, size_t size, const void *maker)
{
	void *memory = aligned_alloc(MAX(LINE, alignment), (size / LINE + 1) * LINE);

	rig_check(memory, "no memory for %zu bytes", size);
	if (current || (alignment >= LINE && size % LINE == 0))
		return memory;
	pthread_mutex_lock(&blocks_mutex);
	rig_check(block_count < BLOCKS_MAX, "too many blocks");
	blocks[block_count++] =
		(struct block){ (uintptr_t)memory, (uintptr_t)memory + size, maker };
	pthread_mutex_unlock(&blocks_mutex);
	return memory;
}

static void forget(const void *memory)
{
	pthread_mutex_lock(&blocks_mutex);
	for (size_t i = 0; i < block_count; i++) {
		if (blocks[i].start == (uintptr_t)memory)
			blocks[i] = blocks[--block_count];
	}
	pthread_mutex_unlock(&blocks_mutex);
}

/* The linker's --wrap and the compiler choose the names from here on. */
#pragma GCC diagnostic ignored "-Wmissing-prototypes"

void *__wrap_malloc(size_t size)
{
	return allocate(1, size, CALLER);
}

void *__wrap_calloc(size_t count, size_t size)
{
	return memset(allocate(1, count * size, CALLER), 0, count * size);
}

void *__wrap_aligned_alloc(size_t alignment, size_t size)
{
	return allocate(alignment, size, CALLER);
}

void __wrap_free(void *memory)
{
	forget(memory);
}

void *__wrap_reallocarray(void *old, size_t count, size_t size)
{
	void *memory = allocate(1, count * size, CALLER);

	if (old)
		memcpy(memory, old, MIN(count * size, malloc_usable_size(old)));
	forget(old);
	return memory;
}

/* A domain's snapshots, four in a second, are no part of a post or a poll. It does without them. */
int __wrap_memfd_create(const char *name, unsigned int flags)
{
	errno = ENOSYS;
	return strcmp(name, WEFT_SNAPSHOT_NAME) != 0 ? memfd_create(name, flags) : -1;
}

void *__wrap_memcpy(void *to, const void *from, size_t size)
{
	touch(from, size, false, CALLER);
	touch(to, size, true, CALLER);
	return memmove(to, from, size);
}

void *__wrap_memmove(void *to, const void *from, size_t size)
	__attribute__((alias("__wrap_memcpy")));

void *__wrap_memset(void *to, int byte, size_t size)
{
	touch(to, size, true, CALLER);
	return memset(to, byte, size);
}

int __wrap_pthread_mutex_lock(pthread_mutex_t *mutex)
{
	touch(mutex, 1, true, CALLER);
	return pthread_mutex_lock(mutex);
}

void __tsan_init(void)
{
}

void __tsan_func_entry(void *caller)
{
}

void __tsan_func_exit(void)
{
}

void __tsan_atomic_signal_fence(int order)
{
}

void __tsan_atomic_thread_fence(int order)
{
	__atomic_thread_fence(__ATOMIC_SEQ_CST);
}

void __tsan_read_range(void *address, size_t size)
{
	touch(address, size, false, CALLER);
}

void __tsan_write_range(void *address, size_t size)
{
	touch(address, size, true, CALLER);
}

#define ACCESS_HOOKS(bytes)                           \
	void __tsan_read##bytes(void *address)        \
	{                                             \
		touch(address, bytes, false, CALLER); \
	}                                             \
	void __tsan_write##bytes(void *address)       \
	{                                             \
		touch(address, bytes, true, CALLER);  \
	}

ACCESS_HOOKS(1)
ACCESS_HOOKS(2)
ACCESS_HOOKS(4)
ACCESS_HOOKS(8)
ACCESS_HOOKS(16)

#define UPDATE_HOOK(bits, name, builtin)                                                        \
	uint##bits##_t __tsan_atomic##bits##_##name(uint##bits##_t *word, uint##bits##_t value) \
	{                                                                                       \
		touch(word, sizeof(*word), true, CALLER);                                       \
		return builtin(word, value, __ATOMIC_SEQ_CST);                                  \
	}

#define SWAP_HOOK(bits, type, name)                                                           \
	bool __tsan_atomic##bits##_##name(__typeof__(type) *word, __typeof__(type) *expected, \
					  type value)                                         \
	{                                                                                     \
		type before = *expected;                                                      \
                                                                                              \
		touch(word, sizeof(*word), true, CALLER);                                     \
		*expected = __sync_val_compare_and_swap(word, before, value);                 \
		return *expected == before;                                                   \
	}

#define ATOMIC_HOOKS(bits)                                              \
	uint##bits##_t __tsan_atomic##bits##_load(uint##bits##_t *word) \
	{                                                               \
		touch(word, sizeof(*word), false, CALLER);              \
		return __atomic_load_n(word, __ATOMIC_SEQ_CST);         \
	}                                                               \
	UPDATE_HOOK(bits, store, __atomic_exchange_n)                   \
	UPDATE_HOOK(bits, exchange, __atomic_exchange_n)                \
	UPDATE_HOOK(bits, fetch_add, __atomic_fetch_add)                \
	UPDATE_HOOK(bits, fetch_sub, __atomic_fetch_sub)                \
	UPDATE_HOOK(bits, fetch_and, __atomic_fetch_and)                \
	UPDATE_HOOK(bits, fetch_or, __atomic_fetch_or)                  \
	UPDATE_HOOK(bits, fetch_xor, __atomic_fetch_xor)                \
	SWAP_HOOK(bits, uint##bits##_t, compare_exchange_strong)        \
	SWAP_HOOK(bits, uint##bits##_t, compare_exchange_weak)

ATOMIC_HOOKS(8)
ATOMIC_HOOKS(16)
ATOMIC_HOOKS(32)
ATOMIC_HOOKS(64)
#ifdef __GCC_HAVE_SYNC_COMPARE_AND_SWAP_16
SWAP_HOOK(128, unsigned __int128, compare_exchange_strong)
#endif
