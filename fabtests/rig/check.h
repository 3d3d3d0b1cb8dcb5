/* Assertions for code that runs in a rank. A failure ends every rank and fails the test. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define KIB ((size_t)1024)
#define MIB (1024 * KIB)
#define WORD sizeof(uint64_t)

#define RIG_COUNT(array) (sizeof(array) / sizeof((array)[0]))

__attribute__((noreturn, format(printf, 3, 4))) void rig_fail_at(const char *file, int line,
								 const char *format, ...);
/* Records how far the test has come, for the report of a hang or of a failure in the rig. */
void rig_reach(const char *file, int line);
/* Records the call or wait that begins now, which also shows that the rank is not stuck. */
void rig_begin(const char *text);
/* Names the case that a loop is at. The report of a failure includes it. */
__attribute__((format(printf, 1, 2))) void rig_note(const char *format, ...);
void rig_equal_at(const char *file, int line, const char *text, int64_t actual, int64_t expected);
void rig_same_at(const char *file, int line, const void *actual, const void *expected, size_t size);

#define RIG_HERE(call) (rig_reach(__FILE__, __LINE__), rig_begin(#call), (call))

#define rig_fail(...) rig_fail_at(__FILE__, __LINE__, __VA_ARGS__)
#define rig_check(condition, ...) ((condition) ? (void)0 : rig_fail(__VA_ARGS__))
#define rig_true(condition) RIG_HERE(rig_check(condition, "not true: %s", #condition))
#define rig_equal(actual, expected) \
	(rig_begin(#actual),        \
	 rig_equal_at(__FILE__, __LINE__, #actual, (int64_t)(actual), (int64_t)(expected)))
#define rig_ok(call) (rig_begin(#call), rig_equal_at(__FILE__, __LINE__, #call, (call), 0))
#define rig_same(actual, expected, size) rig_same_at(__FILE__, __LINE__, actual, expected, size)

/*
 * Runs the body in a forked child, which has as long as one wait has. Returns NULL if it returned
 * or exited with 0, and else what went wrong, which does not fail the test.
 */
const char *rig_try(void (*body)(void *arg), void *arg);

/* Zeroed memory, for free(). */
void *rig_alloc(size_t size);
/* A seeded generator, and bytes made by it. */
uint64_t rig_random(uint64_t *state);
void rig_fill(void *bytes, size_t size, uint64_t seed);
