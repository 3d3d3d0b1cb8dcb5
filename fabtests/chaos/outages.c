/*
 * The faults of --rails. An outage spares one network, and lasts until every operation that met it
 * has ended. Half of them spread to a second cable, at any host, while traffic is on the move.
 * One was felt if failovers rose, and rails_restored after the repair.
 */
#include <stdio.h>
#include <string.h>
#include "rig/cables.h"
#include "chaos.h"

#define MANAGEMENT '0'
#define HARMED_MAX 4

enum harm {
	HARM_CUT,
	HARM_DISABLE,
	HARM_SILENCE,
	HARMS,
};

struct outage {
	uint64_t *random;
	char spared;
	uint64_t failovers; /* before it */
	size_t count;
	struct {
		int host, port;
	} harmed[HARMED_MAX];
};

static uint64_t draw(const struct outage *outage, uint64_t bound)
{
	return rig_random(outage->random) % bound;
}

static char network_of(int host, int port)
{
	const char *word = LAYOUT;

	while (host--)
		word = strchr(word, ' ') + 1;
	return word[port];
}

static void harm(struct outage *outage, int host, int port, enum harm how)
{
	static const char *const silences[] = { "", "silent outwards", "silent inwards", "silent" };
	enum cable_direction direction = CABLE_OUT + draw(outage, CABLE_BOTH);

	if (chaos.verbose)
		printf("%u ms: port %d is %s\n", chaos_now(), cable_number(host, port),
		       how == HARM_CUT	   ? "cut" :
		       how == HARM_DISABLE ? "set down" :
					     silences[direction]);
	if (how == HARM_CUT)
		cable_cut(host, port);
	else if (how == HARM_DISABLE)
		cable_disable(host, port);
	else
		cable_silence(host, port, direction);
	outage->harmed[outage->count].host = host;
	outage->harmed[outage->count++].port = port;
}

static void repair(struct outage *outage)
{
	if (chaos.verbose)
		printf("%u ms: all ports work\n", chaos_now());
	while (outage->count) {
		outage->count--;
		cable_restore(outage->harmed[outage->count].host,
			      outage->harmed[outage->count].port);
	}
}

static void spread(struct outage *outage)
{
	int host = (int)draw(outage, HOSTS), port = (int)draw(outage, cables_ports(host));

	chaos_sleep(draw(outage, chaos.timeout / 2) >> draw(outage, 8));
	if (network_of(host, port) != outage->spared)
		harm(outage, host, port, draw(outage, HARMS));
}

static bool has_settled(uint32_t time)
{
	for (int rank = 0; rank < RANKS; rank++) {
		if (ledger->member[rank].settled <= time)
			return false;
	}
	return true;
}

/* A rail that has failed often rests for long, so this does not insist. */
static bool rises(enum counter counter, uint64_t before, uint32_t time)
{
	for (uint32_t until = chaos_now() + time; chaos_now() < until; chaos_nap()) {
		if (ledger_counter(counter) > before)
			return true;
	}
	return false;
}

static struct outage begin(char spared, uint64_t *random)
{
	return (struct outage){ random, spared, ledger_counter(COUNTER_FAILOVERS) };
}

static bool end(struct outage *outage)
{
	uint64_t restored;
	uint32_t time;
	bool felt;

	if (draw(outage, 2))
		spread(outage);
	time = chaos_now() + 2 * chaos.pace;
	chaos_await(has_settled(time), "traffic does not go on without the cable");
	felt = rises(COUNTER_FAILOVERS, outage->failovers, chaos.timeout / 8);
	restored = ledger_counter(COUNTER_RAILS_RESTORED);
	repair(outage);
	return felt && rises(COUNTER_RAILS_RESTORED, restored, chaos.timeout);
}

/* Mostly the first port, on which the host's ranks listen. */
static int choose_port(int host, uint64_t *random)
{
	return rig_random(random) % 4 ? 0 : (int)(rig_random(random) % cables_ports(host));
}

static char choose_spared(char harmed, uint64_t *random)
{
	char spared;

	do
		spared = "ab0"[rig_random(random) % 3];
	while (spared == harmed);
	return spared;
}

static bool harm_one_port(int victim, enum harm how, int flaps, uint64_t *random)
{
	int host = victim % HOSTS, port = choose_port(host, random);
	struct outage outage = begin(choose_spared(network_of(host, port), random), random);

	while (flaps--) {
		harm(&outage, host, port, how);
		chaos_sleep(draw(&outage, 256) >> draw(&outage, 8));
		repair(&outage);
		chaos_sleep(draw(&outage, 256) >> draw(&outage, 8));
	}
	harm(&outage, host, port, how);
	return end(&outage);
}

bool outage_cut(int victim, uint64_t *random)
{
	return harm_one_port(victim, HARM_CUT, 0, random);
}

bool outage_disable(int victim, uint64_t *random)
{
	return harm_one_port(victim, HARM_DISABLE, 0, random);
}

bool outage_silence(int victim, uint64_t *random)
{
	return harm_one_port(victim, HARM_SILENCE, 0, random);
}

bool outage_flap(int victim, uint64_t *random)
{
	return harm_one_port(victim, HARM_CUT, 2 + (int)(rig_random(random) % 4), random);
}

bool outage_of_every_rail(int victim, uint64_t *random)
{
	struct outage outage = begin(MANAGEMENT, random);
	int host = victim % HOSTS;

	for (int port = 0; network_of(host, port) != MANAGEMENT; port++)
		harm(&outage, host, port, draw(&outage, HARMS));
	return end(&outage);
}
