/*
 * What the MPI cases share. Every rank runs every case, and a failed check aborts the job.
 * WEFT_TEST_LINK names the link that the traffic must take: shm, tcp, rc or ud.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <mpi.h>

#define COUNT(array) (sizeof(array) / sizeof((array)[0]))
#define RANKS_MAX 8
/* In words: past every link's eager limit, and enough for a single copy or a transient pin. */
#define LARGE (40 << 10)

enum link {
	LINK_SHM,
	LINK_TCP,
	LINK_RC,
	LINK_UD,
};

struct job {
	const char *running; /* the case's name */
	enum link link;
	int rank, ranks;
	int next, previous; /* in a ring */
	bool one_host;	    /* as the library sees it */
};

extern struct job job;

__attribute__((noreturn, format(printf, 3, 4))) void fail(const char *file, int line,
							  const char *format, ...);

#define check(condition, ...) ((condition) ? (void)0 : fail(__FILE__, __LINE__, __VA_ARGS__))
#define check_equal(actual, expected) check_long(__FILE__, __LINE__, #actual, actual, expected)
#define check_words(...) check_pattern(__FILE__, __LINE__, __VA_ARGS__)

void check_long(const char *file, int line, const char *name, long actual, long expected);
/* Every seed and position has a word of its own. */
void fill_words(long *words, size_t count, int seed);
void check_pattern(const char *file, int line, const long *words, size_t count, int seed);
/* Zeroed. The caller frees them. */
long *new_words(size_t count);

struct window {
	MPI_Win win;
	long *words;
};

/* The hints without which MPICH keeps accumulates away from the provider's atomics. */
MPI_Info window_hints(void);
/* Collective. The unit of displacements is a word. */
MPI_Win window_over(long *words, size_t count);
/* The same over new, zeroed memory. */
struct window window_create(size_t count);
void window_free(struct window *window);
/* Collective, inside MPI_Win_lock_all: everyone's finished accesses and stores become visible. */
void window_settle(const struct window *window);

/* Makes counted() start from zero. */
void counters_restart(void);
/* How far a counter has risen since then, over the domains that the library has opened. */
long counted(const char *name);
void counters_print(void);

/* Each takes the least number of operations to other ranks since counters_restart(). */
void expect_eager(long count);
void expect_rendezvous(long count);
void expect_rma(long count);
void expect_large_rma(long count);
void expect_atomics(long count);
void expect_compare_swaps(long count);
/* The link under test has peers, and no other link but self has. */
void expect_link(void);
#define expect_counted(name, least) \
	check(counted(name) >= (least), "%s rose by less than %ld", name, (long)(least))

void answer_get_accumulate(void);
void answer_every_operation(void);
void answer_reaches_atomics(void);
void answer_mixed_accumulates(void);
void answer_compare_and_swap(void);
void answer_swaps_among_adds(void);
void answer_dynamic_window(void);
void answer_matched_probe(void);
void answer_cancelled_send(void);
void answer_window_left_open(void);
void messages_eager(void);
void messages_large(void);
void messages_unexpected(void);
void epoch_fence(void);
void epoch_start_complete(void);
void epoch_empty_group(void);
void epoch_lock_all(void);
void epoch_lock_self(void);
void epoch_busy_target(void);
void window_dynamic(void);
void window_loop(void);
void cable_pulled(void);
void threads_put(void);
void threads_get(void);
void threads_accumulate(void);
void threads_get_accumulate(void);
void threads_fetch_and_op(void);
void threads_compare_and_swap(void);
void threads_mixed(void);
