/*
 * The ud link's real protocol code over a virtual network and clock. One station is the centre, and
 * each of the others has a flow to it. Every message is checked as it is delivered, and a seed
 * decides everything.
 */
#pragma once

#include <weft/link/channel.h>
#include "link/ud/receive.h"
#include "link/ud/send.h"
#include "unit/unit.h"

#define SIM_FLOW_TIMEOUT (5 * WEFT_SECOND)
/* Room for the runs by hand. One for all suites, since Criterion leaks when they differ. */
#define SIM_TIMEOUT (10 * UNIT_TIMEOUT)

/* Zero gives a default. */
struct sim_options {
	uint64_t seed;
	uint32_t peers;
	uint32_t mtu, capacity, budget;
	uint32_t size;		     /* of each message; 0: mixed */
	uint32_t loss, copies, late; /* of a thousand packets */
	uint32_t stale;		     /* the same, for old packets that come again */
	uint64_t delay;
	uint32_t first; /* sequence number */
};

struct sim_end {
	struct ud_flow flow;
	struct weft_channel channel; /* only its positions are kept up */
	struct sim_station *station;
	struct sim_end *other;
	uint64_t key; /* of the messages that it sends */
	uint32_t to_send, sent, received;
	uint32_t errors[UD_ERR_NO_MEMORY + 1];
	uint64_t error_at;
	bool expects;
	/* Of what this end transmits. */
	uint32_t longest; /* the path drops packets over this length */
	uint32_t to_drop; /* the next few */
	bool drops_gap;	  /* every copy of its first packet */
	uint32_t span;	  /* the most that it got ahead of the peer's deliveries */
};

struct sim_station {
	struct ud_engine engine;
	struct sim *sim;
	struct ud_timer timer;
	struct weft_stats stats;
	struct sim_end *ends;
	uint32_t end_count;
	uint32_t waiting; /* packets in its receive queue */
	uint64_t to_send;
	uint64_t sending_until, receiving_until;
	uint64_t transmitted[UD_KINDS], woken;
};

struct sim {
	struct sim_options options;
	uint64_t random, now;
	uint64_t undelivered, overflows;
	uint32_t most_queued, most_ooo; /* by any station */
	struct ud_timer_heap packets, timers;
	struct sim_station *stations, *centre;
	struct sim_packet *archive[64];
	uint64_t scratch[UD_MTU_MAX / sizeof(uint64_t)];
};

/* Joins and starts every flow. */
struct sim *sim_open(struct sim_options options);
void sim_close(struct sim *sim);

/* A peer's end of its flow. The centre's is the other. */
struct sim_end *sim_peer(struct sim *sim, uint32_t peer);
/* Both ends get a new incarnation, with the slots and first sequence numbers of the old one. */
void sim_restart(struct sim_end *end);
/* The same, but neither starts. */
void sim_rejoin(struct sim_end *end);
/* Demands that this is the next message from the other end. */
void sim_check(struct sim_end *end, const void *message, size_t length);

/* The engine, with its clock set, for a call that the simulation then follows up. */
struct ud_engine *sim_engine(struct sim_end *end);
void sim_send(struct sim_end *end, uint32_t messages);

/* Returns false when nothing is left to happen. */
bool sim_step(struct sim *sim);
void sim_run_for(struct sim *sim, uint64_t time);
/* Runs until every message is delivered, and returns how long that took. */
uint64_t sim_deliver(struct sim *sim);
/* The same, then on until all is quiet. Checks that no flow had an error, or is still active. */
uint64_t sim_finish(struct sim *sim);

uint64_t sim_total(const struct sim *sim, enum weft_stat stat);
#define sim_count(sim, name) sim_total(sim, WEFT_STAT_##name)
