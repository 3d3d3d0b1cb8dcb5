/* For tests of peers that are found, lost, stopped or restarted. Messages here are tagged. */
#pragma once

#include "network.h"
#include "rig.h"

/* A rendezvous on every link. */
#define LARGE (300 * KIB)
#define DIRECTED_CAPS (ALL_CLASSES | FI_DIRECTED_RECV)
#define SOURCE_CAPS (DIRECTED_CAPS | FI_SOURCE)

/* Polls the endpoint now and then for that long. No entry may come. */
void expect_silence(struct rig_ep *ep, double seconds);
/* Waits, mostly asleep, for an error entry whose text holds these words. Returns the error. */
int await_error(struct rig_ep *ep, const void *context, const char *words);

/* The buffer is the context. */
void post_receive(struct rig_ep *ep, void *buffer, size_t size, fi_addr_t from, uint64_t tag);
/* The word is its own tag. The receive is directed at the sender, who must be the entry's source. */
void send_word(struct rig_ep *ep, fi_addr_t to, uint64_t word);
void receive_word(struct rig_ep *ep, fi_addr_t from, uint64_t word);
/* A message from another endpoint of this thread, which ends on both sides. */
void pass_message(struct rig_ep *from, fi_addr_t to, struct rig_ep *receiver, fi_addr_t source);

/* Opens an endpoint with SOURCE_CAPS and automatic progress, from these arguments of fi_getinfo(). */
void open_at(struct rig_ep *ep, const char *node, const char *service, uint64_t flags);
/* Opens an endpoint whose name is that socket address, in place of ep's own. */
void move_to_address(struct rig_ep *ep, const void *address, size_t size);
/* Kills the target, and opens an endpoint here at its socket address. */
void restart_peer(struct rig *rig, struct rig_ep *successor);
/* For the prepare option: become_root() and become_host(). */
void enter_own_network(struct rig *rig);
