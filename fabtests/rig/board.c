/* How ranks meet and ask things of each other, out of band. */
#include <limits.h>
#include <sched.h>
#include <signal.h>
#include <string.h>
#include <unistd.h>
#include "shared.h"

static void serve_call(struct rig *rig)
{
	struct rig_mailbox *mailbox = &rig_shared->slot[rig->rank].mailbox;

	if (mailbox->state != RIG_MAILBOX_ASKED)
		return;
	rig_sync();
	mailbox->function(rig, mailbox->arg);
	rig_sync();
	mailbox->state = RIG_MAILBOX_ANSWERED;
}

static void meet(struct rig *rig, void (*idle)(void))
{
	unsigned int goal;

	rig_sync();
	goal = ++rig_shared->slot[rig->rank].barriers;
	for (int rank = 0; rank < rig->ranks; rank++) {
		const struct rig_slot *slot = &rig_shared->slot[rank];

		/* This has no deadline, since each wait of the other rank has one. */
		while (slot->barriers < goal && !slot->killed) {
			rig_begin("a barrier");
			rig_check(!slot->ended || slot->barriers >= goal || slot->killed,
				  "rank %d has ended without coming to this barrier", rank);
			serve_call(rig);
			idle();
		}
	}
	rig_sync();
}

void rig_barrier(struct rig *rig)
{
	meet(rig, rig_idle);
}

void rig_barrier_asleep(struct rig *rig)
{
	meet(rig, rig_nap);
}

pid_t rig_pid(const struct rig *rig, int rank)
{
	rig_wait_for("a rank to start", !rig_shared->slot[rank].pid)
		sched_yield();
	return rig_shared->slot[rank].pid;
}

void rig_kill(struct rig *rig, int rank)
{
	rig_shared->slot[rank].killed = true;
	rig_ok(kill(rig_pid(rig, rank), SIGKILL));
}

void rig_exit(struct rig *rig)
{
	rig_shared->slot[rig->rank].barriers = UINT_MAX;
	exit(EXIT_SUCCESS);
}

void rig_stop(struct rig *rig, int rank)
{
	unsigned int stops = rig_shared->slot[rank].stops;

	rig_ok(kill(rig_pid(rig, rank), SIGSTOP));
	rig_wait_for("a rank to stop", rig_shared->slot[rank].stops == stops)
		rig_nap();
}

void rig_resume(struct rig *rig, int rank)
{
	rig_ok(kill(rig_pid(rig, rank), SIGCONT));
}

void rig_call(struct rig *rig, int rank, void (*function)(struct rig *rig, void *arg), void *arg,
	      size_t size)
{
	struct rig_mailbox *mailbox = &rig_shared->slot[rank].mailbox;

	rig_check(size <= RIG_CALL_MAX, "an argument of %zu bytes is too large", size);
	if (rank == rig->rank) {
		rig_sync();
		function(rig, arg);
		rig_sync();
		return;
	}

	rig_wait_for("a rank to be free for a call",
		     !atomic_compare_exchange_strong(&mailbox->state, &(int){ RIG_MAILBOX_FREE },
						     RIG_MAILBOX_CLAIMED))
		sched_yield();
	mailbox->function = function;
	if (size)
		memcpy(mailbox->arg, arg, size);
	mailbox->state = RIG_MAILBOX_ASKED;
	rig_wait_for("a rank to answer a call", mailbox->state != RIG_MAILBOX_ANSWERED)
		sched_yield();
	if (size)
		memcpy(arg, mailbox->arg, size);
	mailbox->state = RIG_MAILBOX_FREE;
}

const char *rig_name(int rank)
{
	return rig_shared->slot[rank].name;
}

struct rig_remote rig_insert_rank(struct rig_ep *ep, int rank)
{
	struct rig_remote window = rig_shared->slot[rank].window;

	window.rank = rank;
	window.addr = rig_insert(ep, rig_name(rank));
	return window;
}

void rig_connect(struct rig *rig, struct rig_ep *ep)
{
	struct rig_slot *own = &rig_shared->slot[rig->rank];

	memcpy(own->name, ep->name, sizeof(own->name));
	own->window = rig_region_describe(&ep->window);
	rig_barrier(rig);
	for (int rank = 0; rank < rig->ranks; rank++)
		ep->peer[rank] = rig_insert_rank(ep, rank);
	rig_barrier(rig);
}
