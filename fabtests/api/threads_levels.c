/*
 * All that a threading level allows, at once. Two workers share each of three stations, and take
 * only the mutexes that the level demands. Meanwhile other threads open and close regions,
 * addresses and endpoints.
 */
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>
#include "rig/shared.h"
#include "threads.h"

#define STATIONS (1 + CONTEXTS)
#define WORKERS (2 * STATIONS)
#define ROUNDS 10
#define VISITORS 4
#define FLEETING_KEY 1
#define FLEETING_BYTES 4096
#define NAP_US 300

enum {
	BOARD_FINISHED
};

struct scene {
	struct rig *rig;
	struct rig_ep second; /* the contexts' domain, under FI_THREAD_DOMAIN */
	struct station station[STATIONS];
	pthread_mutex_t mutex[STATIONS][STATION_OBJECTS];
	struct worker worker[WORKERS];
};

/* A rank has one. */
static struct scene scene;

static pthread_mutex_t *demanded(enum fi_threading level, int station, enum station_object object)
{
	/* The contexts have their endpoint in common, and their domain. */
	int endpoint = station > 0;

	if (level == FI_THREAD_SAFE || object == STATION_CONTROL)
		return NULL;
	if (level == FI_THREAD_DOMAIN)
		return scene.mutex[endpoint];
	if (level == FI_THREAD_COMPLETION)
		return scene.mutex[station];
	if (level == FI_THREAD_ENDPOINT && object <= STATION_RX)
		return scene.mutex[endpoint];
	return &scene.mutex[station][object];
}

static const struct rig_remote *twin_window(const struct station *station)
{
	return &station->home->peer[(scene.rig->rank + 1) % scene.rig->ranks];
}

/* The workers and the opener of endpoints, in every rank. */
static bool all_have_finished(void)
{
	return atomic_load_explicit(&scene.rig->board[BOARD_FINISHED], memory_order_relaxed) ==
	       (uint64_t)scene.rig->ranks * (WORKERS + 1);
}

static void finish(void)
{
	atomic_fetch_add_explicit(&scene.rig->board[BOARD_FINISHED], 1, memory_order_relaxed);
}

/* An atomic, since workers do this at once. */
static int touch_fleeting_region(struct station *station)
{
	struct ticket ticket = { 0 };
	const uint32_t one = 1;

	station_post(station, STATION_TX,
		     fi_atomic(station->tx, &one, 1, NULL, station->twin, 0, FLEETING_KEY,
			       FI_UINT32, FI_SUM, &ticket));
	return station_await(station, &ticket);
}

static void *work(void *argument)
{
	struct worker *worker = argument;
	bool reached = false;

	while (worker->round < ROUNDS || !reached) {
		int err = touch_fleeting_region(worker->station);

		rig_check(!err || err == FI_EKEYREJECTED, "the atomic says %s", fi_strerror(err));
		reached |= !err;
		if (worker->round < ROUNDS)
			worker_round(worker, twin_window(worker->station));
	}
	finish();
	while (!all_have_finished())
		station_poll(worker->station);
	return NULL;
}

/* Freed at once, so that a sanitizer sees any access after the close. */
static void *churn_regions(void *argument)
{
	struct station *station = argument;

	while (!all_have_finished()) {
		void *memory = rig_alloc(FLEETING_BYTES);
		struct fid_mr *mr;

		rig_ok(station_call(station, STATION_CONTROL,
				    fi_mr_reg(station->home->domain, memory, FLEETING_BYTES,
					      FI_REMOTE_WRITE, 0, FLEETING_KEY, 0, &mr, NULL)));
		usleep(4 * NAP_US);
		rig_ok(station_call(station, STATION_CONTROL, fi_close(&mr->fid)));
		free(memory);
	}
	return NULL;
}

static void *churn_addresses(void *unused)
{
	const char *name = scene.rig->ep.name;
	fi_addr_t addrs[40];

	for (size_t turn = 0; !all_have_finished(); turn++) {
		struct station *station = &scene.station[turn % 2];
		size_t count = 1 + 3 * turn % RIG_COUNT(addrs);
		char found[RIG_NAME_MAX];
		size_t size = sizeof(found);

		for (size_t i = 0; i < count; i++)
			rig_equal(station_call(
					  station, STATION_CONTROL,
					  fi_av_insert(station->av, name, 1, &addrs[i], 0, NULL)),
				  1);
		rig_ok(station_call(station, STATION_CONTROL,
				    fi_av_lookup(station->av, addrs[count - 1], found, &size)));
		rig_same(found, name, size);
		rig_ok(station_call(station, STATION_CONTROL,
				    fi_av_remove(station->av, addrs, count, 0)));
		usleep(NAP_US);
	}
	return NULL;
}

/* Each joins the queue of the first station, adds one to the twin's sum, and leaves. */
static void *churn_endpoints(void *unused)
{
	struct station *station = scene.station;
	const struct rig_remote *window = twin_window(station);
	const uint64_t one = 1;

	for (int i = 0; i < VISITORS; i++) {
		struct ticket ticket = { 0 };
		struct fid_ep *visitor = station_call(station, STATION_CONTROL,
						      endpoint_open(station->home, station->cq));

		rig_ok(station_call(station, STATION_CONTROL, fi_enable(visitor)));
		station_post(station, STATION_TX,
			     fi_atomic(visitor, &one, 1, NULL, station->twin, window->base,
				       window->key, FI_UINT64, FI_SUM, &ticket));
		rig_ok(station_await(station, &ticket));
		rig_ok(station_call(station, STATION_CONTROL, fi_close(&visitor->fid)));
	}
	finish();
	return NULL;
}

static void set_scene(struct rig *rig)
{
	struct rig_ep_options options = rig->options.ep;
	enum fi_threading level = options.threading;
	struct rig_ep *home = &rig->ep;

	scene.rig = rig;
	rig_equal(home->info->domain_attr->threading, level);
	station_open_plain(scene.station, rig, home);
	/* Over the same memory, so both domains update one sum. */
	if (level == FI_THREAD_DOMAIN) {
		options.window_memory = rig->ep.window.memory;
		home = &scene.second;
		rig_ep_open(home, &options);
		rig_connect(rig, home);
	}
	station_open_contexts(scene.station + 1, rig, home);

	for (int i = 0; i < STATIONS; i++) {
		struct station *station = &scene.station[i];

		for (int object = 0; object < STATION_OBJECTS; object++) {
			pthread_mutex_init(&scene.mutex[i][object], NULL);
			station->mutex[object] = demanded(level, i, object);
		}
		/* Sleeping turns automatic progress on, so the others stay with the mode asked for. */
		station->sleeps = i == 1;
		if (level != FI_THREAD_DOMAIN && level != FI_THREAD_COMPLETION)
			station->cntr_timeout = -1;
	}
}

static void play(struct rig *rig)
{
	pthread_t threads[WORKERS + 4];
	size_t count = 0;
	uint64_t sum;

	set_scene(rig);
	for (size_t i = 0; i < WORKERS; i++) {
		struct worker *worker = &scene.worker[i];

		worker->station = &scene.station[i % STATIONS];
		worker->tag = i;
		worker->area = (1 + i) * WORKER_BYTES;
		rig_ok(pthread_create(&threads[count++], NULL, work, worker));
	}
	rig_ok(pthread_create(&threads[count++], NULL, churn_addresses, NULL));
	rig_ok(pthread_create(&threads[count++], NULL, churn_endpoints, NULL));
	rig_ok(pthread_create(&threads[count++], NULL, churn_regions, &scene.station[0]));
	if (scene.second.fid)
		rig_ok(pthread_create(&threads[count++], NULL, churn_regions, &scene.station[1]));
	while (count)
		rig_ok(pthread_join(threads[--count], NULL));

	rig_barrier(rig);
	stations_close(scene.station, STATIONS);
	rig_ep_close(&scene.second);
	memcpy(&sum, rig->ep.window.memory, sizeof(sum));
	rig_equal(sum, WORKERS * ROUNDS + VISITORS);
	rig_true(rig_counter(&rig->ep, rig_peers_counter(rig->link)) > 0);
}

/* The endpoints that come and go cannot reach a station by self. */
static void allow_visitors(struct rig *rig)
{
	if (rig->link == RIG_SELF)
		setenv("FI_WEFT_LINKS", "self,tcp", 1);
}

#define LEVEL_TEST(name, level, mode)                                                            \
	RIG_TEST_ALL(levels, name, .ep.caps = STATION_CAPS, .ep.threading = (level),             \
		     .prepare = allow_visitors, .ep.progress = (mode), .ep.order = FI_ORDER_RAW) \
	{                                                                                        \
		play(rig);                                                                       \
	}

LEVEL_TEST(safe_with_manual_progress, FI_THREAD_SAFE, FI_PROGRESS_MANUAL)
LEVEL_TEST(safe_with_the_service_thread, FI_THREAD_SAFE, FI_PROGRESS_AUTO)
LEVEL_TEST(fid_with_manual_progress, FI_THREAD_FID, FI_PROGRESS_MANUAL)
LEVEL_TEST(fid_with_the_service_thread, FI_THREAD_FID, FI_PROGRESS_AUTO)
LEVEL_TEST(endpoint_with_manual_progress, FI_THREAD_ENDPOINT, FI_PROGRESS_MANUAL)
LEVEL_TEST(endpoint_with_the_service_thread, FI_THREAD_ENDPOINT, FI_PROGRESS_AUTO)
LEVEL_TEST(completion_with_manual_progress, FI_THREAD_COMPLETION, FI_PROGRESS_MANUAL)
LEVEL_TEST(completion_with_the_service_thread, FI_THREAD_COMPLETION, FI_PROGRESS_AUTO)
LEVEL_TEST(domain_with_manual_progress, FI_THREAD_DOMAIN, FI_PROGRESS_MANUAL)
LEVEL_TEST(domain_with_the_service_thread, FI_THREAD_DOMAIN, FI_PROGRESS_AUTO)

#ifdef __SANITIZE_THREAD__
#define SANITIZER_STATUS 66

static void *store(void *word)
{
	*(volatile uint64_t *)word = 1;
	atomic_store_explicit((_Atomic uint64_t *)word + 1, 1, memory_order_relaxed);
	return NULL;
}

/* After a plain fork it would look away from a rank's first thread, and all would pass. */
Test(sanitizer, sees_a_race_in_a_rank)
{
	static _Atomic uint64_t words[2];
	pid_t rank = rig_fork();
	pthread_t thread;
	int status;

	if (!rank) {
		dup2(open("/dev/null", O_WRONLY), STDERR_FILENO);
		pthread_create(&thread, NULL, store, (void *)words);
		while (!atomic_load_explicit(&words[1], memory_order_relaxed))
			usleep(NAP_US);
		store((void *)words);
		_exit(EXIT_SUCCESS);
	}
	cr_assert_eq(waitpid(rank, &status, 0), rank);
	cr_assert_eq(status, W_EXITCODE(SANITIZER_STATUS, 0));
}
#endif
