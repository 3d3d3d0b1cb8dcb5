/*
 * A server outlives WEFT_TEST_CLIENTS clients, each a process, which meet their fates in turn. Each
 * receive must end, and the server must hold no more than before, with its domain still open.
 */
#include <signal.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include "rig/census.h"
#include "rig/cm.h"

enum {
	CLIENTS = 1000,
	AT_ONCE = 6,
	/* Dead clients that the server has yet to notice count too. */
	OPEN_MAX = 12,
	/* Less than the smallest block for each client of one fate. */
	HEAP_SLACK = 4096,
	WINDOW_KEY = 1,
	QUIET_MILLISECONDS = 200,
};

enum fate {
	SHUTS_DOWN,
	CLOSES,
	IS_REJECTED,
	KILLED_IN_REQUEST,
	KILLED_WITH_WORK,
	KILLED_ANY_TIME,
	EXITS,
	FATES
};

/* In the board's words. */
enum {
	OPEN_NOW,
	CROWDS_GONE,
};

struct hello {
	enum fate fate;
	pid_t pid;
};

static unsigned int requests[FATES];

static void add_one(struct cm *cm, struct fid_ep *ep)
{
	const struct rig_remote window = { .key = WINDOW_KEY };
	struct rig_ep view = cm_view(cm, ep);
	struct word_op word;

	op_run(&view, op_word(&word, OP_FETCH, &window, 0, 1));
}

static void kill_self(int signal)
{
	raise(SIGKILL);
}

static void be_client(struct rig *rig, unsigned int number)
{
	const enum fate fate = number % FATES;
	uint64_t seed = number, word = 0;
	struct cm cm;
	struct fid_ep *ep;

	prctl(PR_SET_PDEATHSIG, SIGKILL);
	rig_ep_open(&rig->ep, &rig->options.ep);
	cm_open(&cm, &rig->ep, &rig->options.ep);
	memcpy(cm.name, rig->cm->name, sizeof(cm.name));
	if (fate == KILLED_ANY_TIME) {
		signal(SIGALRM, kill_self);
		ualarm(1 + rig_random(&seed) % (rig_on_verbs(rig->link) ? 300000 : 3000), 0);
	}
	ep = cm_connect(&cm, &(struct hello){ fate, getpid() }, sizeof(struct hello));
	if (fate == IS_REJECTED) {
		cm_error(&cm, ep, FI_ECONNREFUSED, "rejected");
		_exit(EXIT_SUCCESS);
	}
	/* The server kills this one. */
	if (fate == KILLED_IN_REQUEST)
		for (;;)
			pause();
	cm_expect(&cm, FI_CONNECTED, ep);
	if (fate == KILLED_ANY_TIME)
		for (;;)
			add_one(&cm, ep);
	add_one(&cm, ep);
	rig_post(&rig->ep, fi_inject(ep, &word, WORD, 0));
	if (fate == KILLED_WITH_WORK) {
		rig_post(&rig->ep, fi_send(ep, rig->ep.window.memory, LARGE, NULL, 0, ep));
		raise(SIGKILL);
	}
	if (fate == SHUTS_DOWN)
		rig_ok(fi_shutdown(ep, 0));
	if (fate != EXITS)
		close_fid(ep);
	_exit(EXIT_SUCCESS);
}

static void reap_client(unsigned int *killed)
{
	int status;

	rig_true(wait(&status) > 0);
	rig_check(!status || status == W_EXITCODE(0, SIGKILL), "a client ended with %#x", status);
	*killed += status != 0;
}

/* How many of that many clients have the fate. */
static unsigned int share_of(unsigned int clients, enum fate fate)
{
	return (clients + FATES - 1 - fate) / FATES;
}

static void send_crowd(struct rig *rig, unsigned int clients)
{
	unsigned int running = 0, killed = 0;

	for (unsigned int number = 0; number < clients; number++, running++) {
		pid_t pid;

		for (; running >= AT_ONCE; running--)
			reap_client(&killed);
		rig_await_asleep(rig->board[OPEN_NOW] < OPEN_MAX);
		pid = fork();
		rig_true(pid >= 0);
		if (!pid)
			be_client(rig, number);
	}
	while (running--)
		reap_client(&killed);
	rig_equal(killed, share_of(clients, KILLED_IN_REQUEST) +
				  share_of(clients, KILLED_WITH_WORK) +
				  share_of(clients, KILLED_ANY_TIME));
	rig->board[CROWDS_GONE]++;
}

/* Returns how many receives it has posted. */
static unsigned int answer(struct rig *rig, const struct cm_event *request)
{
	static uint64_t word;
	struct hello hello;
	struct fid_ep *ep;

	memcpy(&hello, request->data, sizeof(hello));
	rig_true(request->length == sizeof(hello) && hello.fate < FATES);
	requests[hello.fate]++;
	if (hello.fate == IS_REJECTED) {
		rig_ok(fi_reject(rig->cm->pep, request->info->handle, NULL, 0));
		fi_freeinfo(request->info);
		return 0;
	}
	if (hello.fate == KILLED_IN_REQUEST)
		rig_ok(kill(hello.pid, SIGKILL));
	ep = cm_accept(rig->cm, request);
	rig->board[OPEN_NOW]++;
	rig_ok(fi_recv(ep, &word, WORD, NULL, 0, &word));
	rig_ok(fi_trecv(ep, NULL, 0, NULL, 0, 0, 0, &word));
	return 2;
}

static bool is_deserted(struct rig *rig, uint64_t crowds)
{
	return rig->board[CROWDS_GONE] == crowds && !rig->board[OPEN_NOW] &&
	       rig_counter(&rig->ep, "qp_created") == rig_counter(&rig->ep, "qp_destroyed");
}

/* Counts the receives down as they end. Returns false once the crowd has left. */
static bool await_event(struct rig *rig, uint64_t crowds, struct cm_event *event,
			unsigned int *receives)
{
	struct fi_cq_err_entry entry;
	bool deserted = false;

	rig_wait_for("an event, or the end of every client's connection", !deserted) {
		deserted = is_deserted(rig, crowds);
		while (rig_poll(&rig->ep, &entry))
			--*receives;
		if (cm_poll(rig->cm, event, QUIET_MILLISECONDS))
			return true;
	}
	return false;
}

/* On iWARP none is kept for reuse, so one that still drains would look like a leak. */
static void await_queue_pairs(struct rig *rig)
{
	if (!rig_on_iwarp())
		return;
	rig_await(!rig_counter(&rig->ep, "qp_active") && !rig_counter(&rig->ep, "qp_dead"));
	/* The interposer lets go of a queue at the next poll. */
	rig_idle();
}

static void serve_crowd(struct rig *rig, uint64_t crowds, unsigned int clients)
{
	unsigned int receives = 0;
	struct cm_event event;

	memset(requests, 0, sizeof(requests));
	rig_barrier(rig);
	while (await_event(rig, crowds, &event, &receives)) {
		if (event.err || event.kind == FI_SHUTDOWN) {
			rig_ok(fi_close(event.fid));
			rig->board[OPEN_NOW]--;
		} else if (event.kind == FI_CONNREQ) {
			receives += answer(rig, &event);
		}
	}
	rig_equal(receives, 0);
	await_queue_pairs(rig);
	for (enum fate fate = 0; fate < FATES; fate++)
		rig_true(fate == KILLED_ANY_TIME || requests[fate] == share_of(clients, fate));
}

/* Most replies take memory only when they happen to wait. That to a long read always does. */
static void read_by_message(struct cm *cm, struct fid_ep *ep)
{
	const struct rig_remote window = { .key = WINDOW_KEY };
	struct rig_ep view = cm_view(cm, ep);
	char bytes[4 * KIB];
	struct op op = { .kind = OP_READ, .to = &window, .size = sizeof(bytes), .result = bytes };

	op_run(&view, &op);
	rig_equal(rig_counter(cm->ep, "rma_message"), 1);
}

/* Pools and tables keep the size of their busiest moment, so that moment comes first. */
static void fill_pools(struct cm *cm)
{
	struct fid_ep *ends[2 * (OPEN_MAX + AT_ONCE)];
	size_t count = 0, connected = 0;
	struct cm_event event;

	while (count < RIG_COUNT(ends) / 2)
		ends[count++] = cm_connect(cm, NULL, 0);
	while (connected < RIG_COUNT(ends)) {
		rig_check(cm_poll(cm, &event, -1) && !event.err, "%s", event.text);
		if (event.kind == FI_CONNREQ)
			ends[count++] = cm_accept(cm, &event);
		connected += event.kind == FI_CONNECTED;
	}
	read_by_message(cm, ends[0]);
	for (size_t i = 0; i < count; i++)
		add_one(cm, ends[i]);
	while (count--)
		close_fid(ends[count]);
}

/* librdmacm opens a device once, and keeps it. */
static void connect_once(struct rig *rig)
{
	struct cm cm;

	cm_open(&cm, &rig->ep, &rig->options.ep);
	cm_listen(&cm);
	fill_pools(&cm);
	cm_close(&cm);
}

static void serve(struct rig *rig, unsigned int clients)
{
	struct census closed, filled, idle, after;

	/* What libfabric and the C library make on first use and keep. */
	rig_ep_open(&rig->ep, &rig->options.ep);
	if (rig_on_iwarp())
		connect_once(rig);
	rig_ep_close(&rig->ep);
	closed = census_take();

	rig_ep_open(&rig->ep, &rig->options.ep);
	cm_set_up(rig);
	fill_pools(rig->cm);
	filled = census_take();
	serve_crowd(rig, 1, 2 * FATES);
	idle = census_take_at_rest(&filled);
	serve_crowd(rig, 2, clients);
	after = census_take_at_rest(&idle);
	census_expect(&idle, HEAP_SLACK);
	rig_true(rig_counter(&rig->ep, rig_peers_counter(rig->link)) >= clients / 2);
	dprintf(STDOUT_FILENO,
		"%u clients: descriptors %zu to %zu, heap %zu to %zu, queue pairs %zu made, %zu reused\n",
		clients, idle.descriptors, after.descriptors, idle.heap, after.heap,
		(size_t)rig_counter(&rig->ep, "qp_created"),
		(size_t)rig_counter(&rig->ep, "qp_reused"));

	cm_close(rig->cm);
	rig_ep_close(&rig->ep);
	census_expect(&closed, 0);
}

RIG_TEST_ALL(crowd, of_clients_leaves_nothing_at_the_server, .ranks = 2, .bare = true,
	     .timeout = 3600, .env = SHORT_TIMEOUT, .ep.caps = ALL_CLASSES,
	     .ep.window_key = WINDOW_KEY, .ep.window_size = LARGE)
{
	unsigned int clients = number_from("WEFT_TEST_CLIENTS", CLIENTS);
	struct cm server = { 0 };

	if (rig->rank == SERVER) {
		serve(rig, clients);
		return;
	}
	/* The clients inherit a libfabric that has started. */
	start_libfabric();
	rig->cm = &server;
	cm_publish(rig);
	rig_barrier_asleep(rig);
	send_crowd(rig, 2 * FATES);
	rig_barrier_asleep(rig);
	send_crowd(rig, clients);
}
