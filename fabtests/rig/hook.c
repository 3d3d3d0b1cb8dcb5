#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <link.h>
#include <netdb.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/mman.h>
#include <unistd.h>
#include "lab/interposer/interposer.h"
#include "check.h"
#include "faults/calls.h"
#include "hook.h"

#define PLACES 8192

/* Every call in calls.h takes at most six integers or pointers, which all travel in registers. */
typedef long any_call(long, long, long, long, long, long);

#define ENUMERATE(name, ...) CALL_##name,
enum call {
	FALLIBLE_CALLS(ENUMERATE) CALLS
};

struct place {
	const char *step; /* NULL: free */
	size_t offset;
	bool by_service;
	unsigned int trial, met; /* calls in that trial */
	unsigned int done;	 /* the first so many have been failed or passed over */
};

static struct record {
	struct place places[PLACES];
	struct place *latest;
	struct hook_fault fault;
	struct hook_totals totals;
	bool has_failed[CALLS];
	unsigned int trial;
} * record;

/* Guards the record and this. */
static struct {
	pthread_mutex_t lock;
	pthread_t application;
	const char *step;
	unsigned int share, seed, aftershocks; /* no share: not armed */
	bool verbs;
} own = { .lock = PTHREAD_MUTEX_INITIALIZER };

static uintptr_t plugin_base;
static char unknown[512];
static any_call *real[CALLS];

/* Changing or removing a watch, and unlocking, need nothing from the kernel. */
static bool adds_a_watch(const long *args)
{
	return (int)args[1] == EPOLL_CTL_ADD;
}

static bool is_no_unlock(const long *args)
{
	return (int)args[1] != F_OFD_SETLK || ((struct flock *)args[2])->l_type != F_UNLCK;
}

/* Empty polls would use up the points before any data came. */
static bool has_input(const long *args)
{
	return recv((int)args[0], &(char){ 0 }, 1, MSG_PEEK | MSG_DONTWAIT) > 0;
}

static bool is_no_complaint(const long *args)
{
	return (int)args[0] != STDERR_FILENO;
}

#define DESCRIBE(name, ...) { #name, __VA_ARGS__ },
static const struct {
	const char *name;
	long result;
	int error;
	unsigned int times;
	const char *saying;
	bool (*can_fail)(const long *args);
} calls[] = { FALLIBLE_CALLS(DESCRIBE) };

static uint64_t hash_of(const struct place *place, uint64_t salt)
{
	uint64_t state = (place->offset * 2 + place->by_service) ^ salt << 32;

	for (const char *letter = place->step; *letter; letter++)
		state = state * 31 + (unsigned char)*letter;
	return rig_random(&state);
}

static struct place *find_place(struct place wanted)
{
	uint64_t start = hash_of(&wanted, 0);

	for (size_t i = 0; i < PLACES; i++) {
		struct place *place = &record->places[(start + i) % PLACES];

		if (!place->step)
			*place = wanted;
		if (place->step == wanted.step && place->offset == wanted.offset &&
		    place->by_service == wanted.by_service)
			return place;
	}
	rig_fail("the plugin makes calls from more than %d places", PLACES);
}

static bool is_new_point(enum call call, size_t offset)
{
	bool by_service = !pthread_equal(pthread_self(), own.application);
	struct place *place = find_place(
		(struct place){ .step = own.step, .offset = offset, .by_service = by_service });

	place->met = place->trial == record->trial ? place->met + 1 : 1;
	place->trial = record->trial;
	if (place->met <= place->done || place->met > calls[call].times)
		return false;
	place->done = place->met;
	if (hash_of(place, own.seed << 8 | place->met) % own.share) {
		record->totals.passed_over++;
		return false;
	}
	record->latest = place;
	record->fault = (struct hook_fault){ calls[call].name, own.step,   calls[call].saying,
					     offset,	       place->met, place->by_service };
	record->has_failed[call] = true;
	record->totals.failed++;
	record->totals.by_service += place->by_service;
	return true;
}

static bool must_fail(enum call call, const long *args, uintptr_t caller)
{
	bool fails = false;

	if (calls[call].can_fail && !calls[call].can_fail(args))
		return false;
	pthread_mutex_lock(&own.lock);
	if (own.share && !record->fault.call) {
		/* The return address may belong to the next line. */
		fails = is_new_point(call, caller - 1 - plugin_base);
	} else if (own.aftershocks && call <= CALL_mremap) {
		own.aftershocks--;
		fails = true;
	}
	pthread_mutex_unlock(&own.lock);
	return fails;
}

static long intercept(enum call call, const long *args, void *caller)
{
	int saved = errno;

	if (must_fail(call, args, (uintptr_t)caller)) {
		errno = calls[call].error;
		return calls[call].result;
	}
	errno = saved;
	return real[call](args[0], args[1], args[2], args[3], args[4], args[5]);
}

#define STAND_IN(name, ...)                                                         \
	static long stand_in_##name(long a, long b, long c, long d, long e, long f) \
	{                                                                           \
		return intercept(CALL_##name, (long[]){ a, b, c, d, e, f },         \
				 __builtin_return_address(0));                      \
	}
FALLIBLE_CALLS(STAND_IN)

static void redirect(enum call call, void *slot)
{
#define LIST(name, ...) stand_in_##name,
	static any_call *const stand_ins[] = { FALLIBLE_CALLS(LIST) };

	memcpy(&real[call], slot, sizeof(real[call]));
	memcpy(slot, &stand_ins[call], sizeof(stand_ins[call]));
}

static enum call find_call(const char *name)
{
	enum call call = 0;

	while (call < CALLS && strcmp(calls[call].name, name) != 0)
		call++;
	return call;
}

static bool is_interposed(const char *import)
{
	Dl_info found;

	return dladdr(dlsym(RTLD_DEFAULT, import), &found) &&
	       strstr(found.dli_fname, "/libinterposer.so");
}

bool hook_knows(const char *import)
{
	for (size_t i = 0; i < RIG_COUNT(infallible); i++)
		if (!fnmatch(infallible[i], import, 0))
			return true;
	return find_call(import) < CALLS || is_interposed(import);
}

/* libfabric loads with RTLD_NOW, so each slot already holds its function. */
static void hook_imports(const uintptr_t *dynamic, int table, int size)
{
	const Elf64_Rela *relocations = (const void *)dynamic[table];
	const Elf64_Sym *symbols = (const void *)dynamic[DT_SYMTAB];

	for (size_t i = 0; i < dynamic[size] / sizeof(*relocations); i++) {
		const Elf64_Sym *symbol = &symbols[ELF64_R_SYM(relocations[i].r_info)];
		const char *name = (const char *)dynamic[DT_STRTAB] + symbol->st_name;
		uintptr_t slot = plugin_base + relocations[i].r_offset;

		if (!*name || symbol->st_shndx != SHN_UNDEF)
			continue;
		if (!hook_knows(name))
			snprintf(strchr(unknown, 0), sizeof(unknown) - strlen(unknown), " %s",
				 name);
		if (find_call(name) == CALLS)
			continue;
		rig_ok(mprotect((void *)(slot - slot % getpagesize()), 1, PROT_READ | PROT_WRITE));
		redirect(find_call(name), (void *)slot);
	}
}

static int hook_if_plugin(struct dl_phdr_info *object, size_t size, void *unused)
{
	uintptr_t dynamic[DT_NUM] = { 0 };
	const Elf64_Dyn *entry = NULL;

	if (!strstr(object->dlpi_name, "/libweft-fi.so"))
		return 0;
	plugin_base = object->dlpi_addr;
	for (size_t i = 0; i < object->dlpi_phnum; i++)
		if (object->dlpi_phdr[i].p_type == PT_DYNAMIC)
			entry = (const void *)(plugin_base + object->dlpi_phdr[i].p_vaddr);
	for (; entry && entry->d_tag != DT_NULL; entry++)
		if (entry->d_tag < DT_NUM)
			dynamic[entry->d_tag] = entry->d_un.d_ptr;
	hook_imports(dynamic, DT_JMPREL, DT_PLTRELSZ);
	hook_imports(dynamic, DT_RELA, DT_RELASZ);
	return 1;
}

const char *hook_install(void)
{
	record = mmap(NULL, sizeof(*record), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1,
		      0);
	rig_true(record != MAP_FAILED);
	rig_check(dl_iterate_phdr(hook_if_plugin, NULL), "the plugin is not loaded");
	return unknown;
}

void hook_arm(unsigned int share, unsigned int seed, unsigned int aftershocks)
{
	record->trial++;
	record->fault.call = NULL;
	own.application = pthread_self();
	own.share = share;
	own.seed = seed;
	own.aftershocks = aftershocks;
}

void hook_arm_verbs(unsigned int nth)
{
	record->fault = (struct hook_fault){ .step = "any", .nth = nth };
	own.verbs = true;
	interposer_fail_call(nth);
}

void hook_step(const char *name)
{
	pthread_mutex_lock(&own.lock);
	own.step = name;
	pthread_mutex_unlock(&own.lock);
	rig_note("in the step \"%s\"", name);
}

const struct hook_fault *hook_fault(void)
{
	if (own.verbs)
		record->fault.call = interposer_failed_call();
	return &record->fault;
}

void hook_rewind(void)
{
	record->latest->done--;
	record->totals.failed--;
	record->totals.by_service -= record->latest->by_service;
}

struct hook_totals hook_totals(void)
{
	return record->totals;
}

bool hook_has_failed(const char *call)
{
	return record->has_failed[find_call(call)];
}
