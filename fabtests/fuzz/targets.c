/* What each target meddles with, and libFuzzer's way in. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include "link/cm/connect.h"
#include "link/cm/qp_budget.h"
#include "side.h"

#define SHM WEFT_LINK_BIT(WEFT_LINK_SHM)
#define RC WEFT_LINK_BIT(WEFT_LINK_RC)
#define UD WEFT_LINK_BIT(WEFT_LINK_UD)
#define TCP WEFT_LINK_BIT(WEFT_LINK_TCP)
#define ALL_LINKS (SHM | RC | UD | TCP)

struct tally tally;

static void meddle_with_messages(void)
{
	unsigned int choice = take_below(8);

	if (choice == 0)
		message_forge(take_side());
	else if (choice == 1)
		tamper_plan(AT_MIDWAY, 0);
	else
		tamper_plan(AT_MESSAGE, take_below(WEFT_TYPES));
}

static void meddle_with_stream(void)
{
	unsigned int choice = take_below(8);

	if (choice == 0)
		socket_cut();
	else if (choice == 1)
		socket_write_garbage();
	else if (choice < 4)
		socket_choke();
	else
		tamper_plan(AT_STREAM, 0);
}

static void meddle_without_key(void)
{
	if (take_below(4))
		meddle_with_stream();
	else
		socket_call_as_stranger(&take_side()->name);
}

/* Two sides alone never run short of queue pairs, so this does what the sharing of those would. */
static void move(struct side *side)
{
	struct weft_channel *channel = side_channel(side);
	enum weft_link_kind from;

	if (!channel || channel->handshake || (channel->set->usable & (RC | UD)) != (RC | UD))
		return;
	from = channel->conn->ops->kind;
	weft_owner_enter(channel->set->lock);
	weft_qp_budget_note_traffic(channel);
	if (from == WEFT_LINK_UD)
		weft_connect_to_migrate(channel, WEFT_LINK_RC);
	else if (from == WEFT_LINK_RC && weft_qp_budget_is_idle(channel))
		weft_connect_to_migrate(channel, WEFT_LINK_UD);
	weft_owner_exit(channel->set->lock);
}

static void meddle_with_key(void)
{
	unsigned int choice = take_below(8);

	if (choice == 0)
		socket_cut();
	else if (choice == 1)
		device_break();
	else if (choice < 4)
		move(take_side());
	else
		tamper_plan(AT_CM_MSG, WEFT_CM_OFFER + take_below(WEFT_CM_MIGRATE));
}

static void meddle_with_requests(void)
{
	unsigned int choice = take_below(8);

	if (choice < 3)
		connection_step(take_side());
	else if (choice < 6)
		tamper_plan(AT_CM_MSG, WEFT_CM_OFFER + take_below(WEFT_CM_REJECT));
	else if (choice == 6)
		meddle_without_key();
	else
		meddle_with_key();
}

static void meddle_with_ring(void)
{
	if (take_below(16))
		neighbours_scribble(take_side());
	else
		socket_write_garbage();
}

/* A broken queue pair is replaced by a handshake, whose messages carry the link address. */
static void meddle_with_packets(void)
{
	unsigned int choice = take_below(8);

	if (choice < 2)
		device_break();
	else if (choice < 4)
		tamper_plan(AT_CM_MSG, choice == 2 ? WEFT_CM_OFFER : WEFT_CM_ACCEPT);
	else
		tamper_plan(AT_PACKET, 0);
}

/* With tcp to go to, a port that fails leaves the run honest. */
static void meddle_with_port(void)
{
	unsigned int choice = take_below(16);

	if (choice < 8) {
		honest &= !!(setup.settings.links & TCP);
		device_set_port(choice % 2);
	} else if (choice < 12) {
		world_wait(WEFT_SECOND << take_below(3));
	} else if (choice < 14) {
		tamper_plan(AT_CM_MSG, WEFT_CM_OFFER + take_below(WEFT_CM_TRIAL));
	} else {
		meddle_with_key();
	}
}

const struct target *const targets[] = {
	&(const struct target){
		.name = "messages",
		.run = play,
		.links = ALL_LINKS,
		.meddle = meddle_with_messages,
		.places = 1 << AT_MESSAGE | 1 << AT_MIDWAY,
		.sights = 1 << SAW_CONNECTION | 1 << SAW_FAST_POST | 1 << SAW_LONE_ACCESS_CHANGED |
			  1 << SAW_SHARED_REPLY_CHANGED | 1 << SAW_SHARED_WORDS_CHANGED,
		.counters =
			"rma_nic rma_message rma_direct atomic_nic atomic_message atomic_direct "
			"atomic_loopback loans recalls send_eager sends_held unexpected "
			"rendezvous_nic rendezvous_message rendezvous_direct withdrawals "
			"nic_refusals single_copies windows_mapped replies_shared",
	},
	&(const struct target){
		.name = "stranger",
		.run = play,
		.links = ALL_LINKS,
		.starts_apart = true,
		.keys_may_differ = true,
		.meddle = meddle_without_key,
		.places = 1 << AT_STREAM,
		.counters = "peers_shm peers_rc peers_ud peers_tcp",
	},
	&(const struct target){
		.name = "handshake",
		.run = play,
		.links = ALL_LINKS,
		.starts_apart = true,
		.meddle = meddle_with_key,
		.places = 1 << AT_CM_MSG,
		.counters = "peers_shm peers_rc peers_ud peers_tcp reconnects peers_moved",
	},
	&(const struct target){
		.name = "connections",
		.run = play,
		.links = ALL_LINKS,
		.starts_apart = true,
		.keys_may_differ = true,
		.always_connected = true,
		.meddle = meddle_with_requests,
		.places = 1 << AT_CM_MSG | 1 << AT_PRIVATE_DATA | 1 << AT_STREAM,
		.sights = 1 << SAW_CONNECTION | 1 << SAW_REJECTION,
		.counters = "peers_shm peers_rc peers_ud peers_tcp reconnects",
	},
	&(const struct target){
		.name = "tcp",
		.run = play,
		.links = TCP,
		.meddle = meddle_with_stream,
		.places = 1 << AT_STREAM,
		.sights = 1 << SAW_CONNECTION | 1 << SAW_LOOK_AHEAD_CHANGED,
		.counters = "rma_message atomic_message send_eager rendezvous_message reconnects "
			    "bytes_in_place bytes_borrowed batched",
	},
	&(const struct target){
		.name = "shm",
		.run = play,
		.links = SHM,
		.meddle = meddle_with_ring,
		.places = 1 << AT_JOB,
		.sights = 1 << SAW_CONNECTION | 1 << SAW_BATON_CHANGED,
		.counters =
			"rma_message rendezvous_direct shared_copies windows_mapped withdrawals",
	},
	&(const struct target){
		.name = "rc",
		.run = play,
		.links = RC,
		.meddle = meddle_with_packets,
		.places = 1 << AT_PACKET | 1 << AT_CM_MSG,
		.counters = "rma_nic atomic_nic rendezvous_nic nic_refusals reconnects retransmits",
	},
	&(const struct target){
		.name = "ud",
		.run = play,
		.links = UD,
		.meddle = meddle_with_packets,
		.places = 1 << AT_PACKET | 1 << AT_CM_MSG,
		.counters = "rma_message atomic_message send_eager rendezvous_message retransmits",
	},
	&(const struct target){
		.name = "failover",
		.run = play,
		.links = RC | UD | TCP,
		.starts_apart = true,
		.meddle = meddle_with_port,
		.places = 1 << AT_CM_MSG,
		.counters = "peers_rc peers_ud peers_tcp failovers rails_restored retransmits",
	},
	&(const struct target){
		.name = "crowd",
		.run = play_crowd,
		.sights = 1 << SAW_CROWD,
		.counters = "receives_added credits_reclaimed credits_expired peers_declined "
			    "fragments_queued reconnects retransmits",
	},
	&(const struct target){ .name = "names", .run = parse_names },
	NULL,
};

static const struct target *chosen;

const struct target *target_choose(const char *name)
{
	for (const struct target *const *target = targets; *target; target++) {
		chosen = *target;
		if (!strcmp(chosen->name, name))
			return chosen;
	}
	fprintf(stderr, "there is no fuzz target \"%s\"\n", name);
	exit(2);
}

/* libFuzzer leaves arguments that start with two dashes alone. */
int LLVMFuzzerInitialize(int *argc, char ***argv)
{
	target_choose(*argc > 1 && !strncmp((*argv)[1], "--", 2) ? (*argv)[1] + 2 : "");
	return 0;
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t length)
{
	input_open(bytes, length);
	chosen->run(chosen);
	return 0;
}
