#include "hints.h"

/* Every job sends its first few operations the slow way. */
#define ENOUGH 100

#define TOTAL(name) get_real(totals, #name)

struct hint {
	const char *topic;
	double part, whole;
	const char *what, *remedy;
};

static void add(json_t *hints, struct hint hint)
{
	json_array_append_new(
		hints, json_pack("{ss so ss}", "topic", hint.topic, "message",
				 text_value("%.0f of %.0f %s", hint.part, hint.whole, hint.what),
				 "remedy", hint.remedy));
}

static void add_if_most(json_t *hints, struct hint hint)
{
	if (hint.part >= ENOUGH && hint.part > hint.whole / 2)
		add(hints, hint);
}

/* Neighbours are left out: in a large job they are few, and in a small one they would hide the rest. */
static void hint_at_links(json_t *hints, const json_t *totals)
{
	double remote = TOTAL(peers_rc) + TOTAL(peers_ud) + TOTAL(peers_tcp);

	if (TOTAL(peers_tcp) > remote / 2)
		add(hints,
		    (struct hint){
			    "tcp", TOTAL(peers_tcp), remote,
			    "connections without shared memory used TCP",
			    "if the hosts have RDMA, `weft check --listen` on one and `weft check HOST` on another say why it was not used" });
	if (TOTAL(peers_ud) > remote / 2)
		add(hints,
		    (struct hint){
			    "ud", TOTAL(peers_ud), remote,
			    "connections without shared memory used datagrams, on which the NIC does no RMA or atomics",
			    "raise FI_WEFT_MAX_QPS, and have rc in FI_WEFT_LINKS" });
}

static void hint_at_rc(json_t *hints, const json_t *totals)
{
	double nic = TOTAL(atomic_nic);
	const char *unpinned =
		TOTAL(regions_unpinned) ?
			"some regions could not be pinned: raise `ulimit -l`, and register only memory that is mapped" :
			NULL;

	add_if_most(
		hints,
		(struct hint){
			"rma", TOTAL(rma_message),
			TOTAL(rma_message) + TOTAL(rma_nic) + TOTAL(rma_direct),
			"reads and writes went as messages, not through the NIC",
			unpinned ?:
				   "grant FI_MR_ALLOCATED, keep regions open, give a call one remote range, and do without counters at the target" });
	add_if_most(
		hints,
		(struct hint){
			"atomics", TOTAL(atomic_message),
			TOTAL(atomic_message) + nic + TOTAL(atomic_direct),
			"atomics went as messages, which need the target's CPU",
			unpinned ?:
				   "the NIC does only add, compare-swap and read of one 8-byte word, under FI_MR_ALLOCATED; `weft info` says on which memory" });
	add_if_most(
		hints,
		(struct hint){
			"loopback", TOTAL(atomic_loopback), TOTAL(atomic_loopback) + nic,
			"atomic updates through a NIC were the target's own loopback, a word at a time",
			"set FI_WEFT_ATOMICS=cpu" });
}

static void hint_at_messages(json_t *hints, const json_t *totals, bool mostly_rc, bool mostly_shm)
{
	double sends = TOTAL(send_eager) + TOTAL(send_rendezvous),
	       streamed = TOTAL(rendezvous_message);
	double large = streamed + TOTAL(rendezvous_nic) + TOTAL(rendezvous_direct);

	add_if_most(hints, (struct hint){ "unexpected", TOTAL(unexpected), sends,
					  "messages came before their receive, and had to be kept",
					  "post receives earlier" });
	/* Each of these costs a round trip, so a tenth is much. */
	if (TOTAL(sends_held) >= ENOUGH && TOTAL(sends_held) > sends / 10)
		add(hints,
		    (struct hint){ "held", TOTAL(sends_held), sends,
				   "messages waited at the sender, as the receiver had no room",
				   "raise FI_WEFT_UNEXPECTED_LIMIT, or post receives earlier" });
	/* Held messages are streamed whatever the link can do. */
	streamed -= TOTAL(sends_held);
	if (mostly_shm && !TOTAL(single_copies))
		add_if_most(hints,
			    (struct hint){ "single-copy", streamed, large,
					   "large messages were copied twice",
					   "`weft check` says why single copies are not made" });
	else if (mostly_rc)
		add_if_most(
			hints,
			(struct hint){
				"rendezvous", streamed, large,
				"large messages were copied, not read by the NIC",
				"send from one buffer that is reused or registered; `weft check` says whether the registration cache works" });
}

json_t *hints_for(const json_t *totals)
{
	double peers = TOTAL(peers_shm) + TOTAL(peers_rc) + TOTAL(peers_ud) + TOTAL(peers_tcp);
	bool mostly_rc = TOTAL(peers_rc) > TOTAL(peers_ud) + TOTAL(peers_tcp);
	bool mostly_shm = !mostly_rc && TOTAL(peers_shm) > peers / 2;
	json_t *hints = json_array();

	hint_at_links(hints, totals);
	if (mostly_rc || TOTAL(atomic_loopback))
		hint_at_rc(hints, totals);
	else if (mostly_shm)
		add_if_most(
			hints,
			(struct hint){
				"windows", TOTAL(rma_message) + TOTAL(atomic_message),
				TOTAL(rma_message) + TOTAL(atomic_message) + TOTAL(rma_direct) +
					TOTAL(atomic_direct),
				"reads, writes and atomics went as messages, which need the target's CPU",
				"put windows in shared memory, as MPI_Win_allocate does, and grant FI_MR_ALLOCATED, so that neighbours can map them" });
	hint_at_messages(hints, totals, mostly_rc, mostly_shm);
	if (TOTAL(reconnects))
		add(hints,
		    (struct hint){
			    "reconnects", TOTAL(reconnects), TOTAL(reconnects) + peers,
			    "connections were made again, after one broke",
			    TOTAL(nic_refusals) ?
				    "close a region only when peers have stopped using it" :
				    "look for lost packets or a link that flaps, and run `weft check` between the hosts" });
	if (TOTAL(peers_failed))
		add(hints,
		    (struct hint){
			    "failed", TOTAL(peers_failed), TOTAL(peers_lost),
			    "connections that ended did so unannounced",
			    "look for a rank that crashed or was killed, and run `weft check` between the hosts" });
	return hints;
}
