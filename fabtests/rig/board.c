/* How ranks meet and ask things of each other, out of band. */
#include <sched.h>
#include <signal.h>
#include <string.h>
#include <unistd.h>
#include "shared.h"

#define NAP_US 1000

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

		while (slot->barriers < goal && !slot->killed) {
			serve_call(rig);
			idle();
		}
	}
	rig_sync();
}

static void nap(void)
{
	usleep(NAP_US);
}

void rig_barrier(struct rig *rig)
{
	meet(rig, rig_idle);
}

void rig_barrier_asleep(struct rig *rig)
{
	meet(rig, nap);
}

pid_t rig_pid(const struct rig *rig, int rank)
{
	while (!rig_shared->slot[rank].pid)
		sched_yield();
	return rig_shared->slot[rank].pid;
}

void rig_kill(struct rig *rig, int rank)
{
	rig_shared->slot[rank].killed = true;
	rig_ok(kill(rig_pid(rig, rank), SIGKILL));
}

void rig_stop(struct rig *rig, int rank)
{
	unsigned int stops = rig_shared->slot[rank].stops;

	rig_ok(kill(rig_pid(rig, rank), SIGSTOP));
	while (rig_shared->slot[rank].stops == stops)
		nap();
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

	while (!atomic_compare_exchange_strong(&mailbox->state, &(int){ RIG_MAILBOX_FREE },
					       RIG_MAILBOX_CLAIMED))
		sched_yield();
	mailbox->function = function;
	if (size)
		memcpy(mailbox->arg, arg, size);
	mailbox->state = RIG_MAILBOX_ASKED;
	while (mailbox->state != RIG_MAILBOX_ANSWERED)
		sched_yield();
	if (size)
		memcpy(arg, mailbox->arg, size);
	mailbox->state = RIG_MAILBOX_FREE;
}

void rig_connect(struct rig *rig, struct rig_ep *ep)
{
	struct rig_slot *own = &rig_shared->slot[rig->rank];

	memcpy(own->name, ep->name, sizeof(own->name));
	own->window = rig_region_describe(&ep->window);
	rig_barrier(rig);
	for (int rank = 0; rank < rig->ranks; rank++) {
		ep->peer[rank] = rig_shared->slot[rank].window;
		ep->peer[rank].rank = rank;
		ep->peer[rank].addr = rig_insert(ep, rig_shared->slot[rank].name);
	}
	rig_barrier(rig);
}
