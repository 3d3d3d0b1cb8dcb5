/* For tests of verbs: operations on one word, and what the interposer has seen. */
#pragma once

#include "lab/interposer/interposer.h"
#include "rig.h"

/* A word of a region, and the endpoint through which it is reached. */
struct lab_word {
	struct rig_ep *ep;
	const struct rig_remote *region;
	size_t offset;
};

/* A word of the target's window. */
static inline struct lab_word lab_word(struct rig *rig, size_t offset)
{
	return (struct lab_word){ &rig->ep, rig->remote, offset };
}

/* These only post. The buffer that is read or filled is the operation's context. */
void lab_post_write(struct lab_word word, const void *bytes, size_t size, uint64_t flags);
void lab_post_read(struct lab_word word, void *bytes, size_t size);
void lab_post_fetch(struct lab_word word, enum fi_datatype type, enum fi_op op, size_t count,
		    const void *operand, void *result);
void lab_post_add_one(struct lab_word word, uint64_t *result);
void lab_post_swap(struct lab_word word, const uint64_t *compare, const uint64_t *value,
		   uint64_t *result);
/* A 32-bit add, which always goes as a message. */
void lab_post_add_one32(struct lab_word word, uint32_t *result);

/* These wait as well, so nothing else may be in flight. */
void lab_write(struct lab_word word, uint64_t value);
uint64_t lab_read(struct lab_word word);
uint64_t lab_fetch(struct lab_word word, enum fi_op op, uint64_t operand);
uint64_t lab_swap(struct lab_word word, uint64_t compare, uint64_t value);

/* Gets the region's rkey and loan, changing nothing, and checks that the NIC uses both. */
void lab_borrow(struct lab_word word);

/* Checks that the values are first, first + 1, ... in some order. */
void lab_expect_each_once(const uint64_t *values, size_t count, uint64_t first);

/* Sets RLIMIT_MEMLOCK, and keeps standard error for times_said(). */
void lab_limit_locked_memory(size_t bytes);

/* Opens an endpoint with a small window, on rxe0 or rxe1. */
void lab_open(struct rig_ep *ep, int device);
/* Counts the verbs objects of the process, and checks that they are as many again. */
void lab_read_objects(long alive[INTERPOSER_OBJECT_KINDS]);
void lab_expect_objects(const long alive[INTERPOSER_OBJECT_KINDS]);
