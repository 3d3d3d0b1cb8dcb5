/* What the tests of lost, stopped and reconnected peers share. */
#pragma once

#include "api/extras.h"

/* The least that FI_WEFT_TIMEOUT takes, which shorten_timeout() sets. */
#define TIMEOUT_SECONDS 2
/* A rendezvous on every link. */
#define LARGE (300 * KIB)
#define DIRECTED_CAPS (ALL_CLASSES | FI_DIRECTED_RECV)

void shorten_timeout(struct rig *rig);
/* Polls the endpoint now and then for that long. No entry may come. */
void expect_silence(struct rig_ep *ep, double seconds);
/* Waits, mostly asleep, for an error entry whose text holds these words. Returns the error. */
int await_error(struct rig_ep *ep, const void *context, const char *words);
void post_receive(struct rig_ep *ep, void *buffer, size_t size, fi_addr_t from, uint64_t tag);
/* A tagged message from another endpoint of this thread, which ends on both sides. */
void pass_message(struct rig_ep *from, fi_addr_t to, struct rig_ep *receiver, fi_addr_t source);
/* Opens an endpoint whose name is that socket address, in place of ep's own. */
void move_to_address(struct rig_ep *ep, const void *address, size_t size);
/* Kills rank 1, and opens an endpoint here at its socket address. */
void restart_peer(struct rig *rig, struct rig_ep *successor);
/* This process's TCP connections. */
size_t count_sockets(void);
/* Resets one of them, chosen by the number. False if there is none. */
bool reset_a_socket(uint64_t choice);
/* From here on, those that have carried little hold far less than 256 KiB each way. */
void narrow_sockets(void);
