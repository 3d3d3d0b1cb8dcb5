/* What a test can see and set of a process. */
#pragma once

#include <sys/types.h>
#include <rdma/fabric.h>
#include "check.h"

#define TEXT_MAX 65536

/* Far from where the kernel places mappings, so that nothing else moves into a hole there. */
#ifdef __SANITIZE_THREAD__
#define FAR_AWAY ((char *)(UINT64_C(1) << 38))
#else
#define FAR_AWAY ((char *)(UINT64_C(1) << 45))
#endif

size_t count_descriptors(void);
size_t count_threads(void);
/* The lines of /proc/self/maps that hold this text. */
size_t count_mappings(const char *text);
size_t heap_used(void);
bool is_asleep(pid_t thread);
/* Sets the soft limit, at most to the hard one. */
void set_limit(int resource, uint64_t limit);
/* The child must exit with 0. */
void await_child(pid_t child);

/* Has libfabric read its own settings and load its providers. */
void start_libfabric(void);
/* Calls fi_getinfo(), and keeps what it printed on standard error as a string. */
int getinfo_printing(const struct fi_info *hints, char printed[TEXT_MAX]);

/* From now on standard error is kept, for times_said(). */
void keep_stderr(void);
size_t times_said(const char *text);

/* Whether WEFT_TEST_FULL asks for the long form of each test. */
bool in_full(void);
/* A long test runs one of its cases in so many, by WEFT_TEST_SHARE and WEFT_TEST_SEED. */
unsigned int test_share(void);
unsigned int test_seed(void);
/* A number from the environment. */
unsigned int number_from(const char *variable, unsigned int otherwise);
