/*
 * Makes one of the plugin's calls fail. It rewrites the plugin's own import slots, so the test,
 * libfabric and the C library are not affected, and a sanitizer still sees the real calls.
 *
 * A point is the nth call from one place, in one step of a trial, by the application's thread or by
 * weft's. Each armed trial fails the first point that it meets and that no earlier trial has
 * failed. So the order in which the threads run does not matter, and a trial that meets none is the
 * end. The record is shared with forked children.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>

struct hook_fault {
	const char *call; /* NULL until one has failed */
	const char *step;
	const char *saying; /* what weft owes the user for it, or NULL */
	size_t offset;	    /* in the plugin, for addr2line */
	unsigned int nth;
	bool by_service;
};

struct hook_totals {
	unsigned int failed, by_service, passed_over;
};

/* Once libfabric has loaded the plugin. Returns the imports that calls.h does not know. */
const char *hook_install(void);
/* One point in share is failed, chosen by the seed. The aftershocks are allocations after it. */
void hook_arm(unsigned int share, unsigned int seed, unsigned int aftershocks);
/* Has the interposer fail that verbs call of the trial instead. */
void hook_arm_verbs(unsigned int nth);
/* The name is a literal. */
void hook_step(const char *name);
/* Of the latest trial. */
const struct hook_fault *hook_fault(void);
/* Lets the next trial fail that point again. */
void hook_rewind(void);
struct hook_totals hook_totals(void);
bool hook_has_failed(const char *call);
bool hook_knows(const char *import);
