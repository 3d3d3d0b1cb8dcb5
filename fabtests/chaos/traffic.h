/* A rank's operations, and the judgement of how each of them ended. */
#pragma once

#include "chaos.h"

#define TRAFFIC_MOVING_KEY 2
#define TRAFFIC_BULK_KEY 3

static inline uint64_t traffic_key(enum window window, uint32_t life)
{
	return window == WINDOW_SHARED ? 1 : 4 + (uint64_t)life;
}

/* The AV holds the ranks in order. Posts the receives. */
void traffic_start(int rank, struct fid_ep *ep, uint64_t seed);
/* Posts a few operations to random ranks. */
void traffic_burst(void);
/* Injects a letter to every rank. */
void traffic_take_leave(void);
void traffic_end_one(const struct fi_cq_err_entry *entry);
/* For an error entry that belongs to no operation. */
void traffic_hear_of_loss(const struct fi_cq_err_entry *entry, const char *text);
/* Returns how many operations are under way. Fails if one is too old. */
size_t traffic_check_pending(void);
void traffic_cancel_receives(void);
size_t traffic_receives_left(void);
