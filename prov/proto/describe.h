/*
 * Descriptions of regions: what an initiator needs to hand an access to its NIC. Both the side
 * that gives them and the side that holds them are here.
 */
#pragma once

#include "op.h"

/* A peer's region. It has no rights while the first description is on its way. */
struct weft_known_region {
	uint64_t origin, length, iova;
	uint32_t rkey, rights;
	bool asking, loan_asked;
};

/* The flags with which an access that goes as a message should ask. If it is sent, say so. */
unsigned int weft_description_wanted(struct weft_op *op, struct weft_known_region **known);
void weft_description_asked(struct weft_known_region *known, unsigned int wants);
/* Asks on the operation's behalf, once. Returns whether the answer is still to come. */
bool weft_description_await(struct weft_op *op);
void weft_descriptions_forget(struct weft_peer *peer);

/* Answers the flags of an access. */
void weft_describe(struct weft_peer *peer, uint64_t key, unsigned int wants);
void weft_withdraw(struct weft_transport *transport, uint64_t key);
void weft_withdraw_all(struct weft_transport *transport);
/* Comes between a withdrawal and the unpinning. */
void weft_await_offloads(struct weft_transport *transport);
/* After a withdrawal for a new counter, which would miss what goes by the old description. */
void weft_await_releases(struct weft_transport *transport);

void weft_describe_arrived(struct weft_peer *peer, const void *message, size_t length);
void weft_description_arrived(struct weft_peer *peer, const void *message, size_t length);
void weft_withdraw_arrived(struct weft_peer *peer, const void *message, size_t length);
void weft_release_arrived(struct weft_peer *peer, const void *message, size_t length);
