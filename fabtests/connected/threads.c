/* Threads that open, use and close connections of one domain at once. */
#include <pthread.h>
#include <sched.h>
#include "rig/cm.h"

enum {
	THREADS = 3,
	ROUNDS = 8
};

struct worker {
	pthread_t thread;
	struct rig *rig;
	const struct cm *listener;
	struct rig_ep ep;
	struct cm cm;
};

/* Odd rounds sleep for their events, and even ones spin. */
static struct cm_event await(struct cm *cm, int round, uint32_t kind)
{
	struct cm_event event;

	rig_while(!cm_poll(cm, &event, round % 2 ? -1 : 0))
		sched_yield();
	rig_check(!event.err && event.kind == kind, "event %u, \"%s\"", event.kind, event.text);
	return event;
}

static void converse(struct worker *worker, int round)
{
	struct cm *cm = &worker->cm, listener = *worker->listener;
	bool serves = worker->rig->rank == SERVER;
	uint64_t out = round, in;
	struct cm_event request;
	struct word_op word;
	struct rig_ep view;

	if (serves)
		request = await(&listener, round, FI_CONNREQ);
	view = cm_view(cm, serves ? cm_accept(cm, &request) : cm_connect(cm, NULL, 0));
	await(cm, round, FI_CONNECTED);
	if (serves) {
		rig_ok(fi_recv(view.fid, &in, WORD, NULL, 0, &in));
		rig_done(&view, &in);
		rig_true(in < ROUNDS);
		await(cm, round, FI_SHUTDOWN);
	} else {
		op_run(&view, op_word(&word, OP_FETCH, worker->rig->remote, 0, 1));
		rig_post(&view, fi_inject(view.fid, &out, WORD, 0));
	}
	close_fid(view.fid);
}

static void *work(void *argument)
{
	for (int round = 0; round < ROUNDS; round++)
		converse(argument, round);
	return NULL;
}

RIG_TEST_ALL(threads, share_a_domain_and_a_passive_endpoint, CLIENT_SERVER,
	     .ep.threading = FI_THREAD_SAFE)
{
	struct worker workers[THREADS];

	for (struct worker *worker = workers; worker < workers + THREADS; worker++) {
		*worker = (struct worker){ .rig = rig, .listener = rig->cm, .ep = rig->ep };
		worker->ep.cq = cq_open(&rig->ep);
		cm_open(&worker->cm, &worker->ep, &rig->options.ep);
		memcpy(worker->cm.name, rig->cm->name, sizeof(rig->cm->name));
		rig_ok(pthread_create(&worker->thread, NULL, work, worker));
	}
	for (struct worker *worker = workers; worker < workers + THREADS; worker++) {
		rig_ok(pthread_join(worker->thread, NULL));
		cm_close(&worker->cm);
		close_fid(worker->ep.cq);
	}
	rig_equal(rig_counter(&rig->ep, rig_peers_counter(rig->link)), THREADS * ROUNDS);
	if (rig->rank == SERVER)
		rig_equal(rig_watch_word(rig->ep.window.memory), THREADS * ROUNDS);
}
