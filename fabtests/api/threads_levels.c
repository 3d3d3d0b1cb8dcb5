/*
 * All that a threading level allows, at once. Two threads share each of three endpoints, and take
 * only the mutexes that the level demands. Meanwhile other threads open and close regions,
 * addresses and endpoints.
 */
#include <fcntl.h>
#include <sys/wait.h>
#include "rig/shared.h"
#include "rig/threads.h"

#define ENDPOINTS (1 + CONTEXTS)
#define THREADS (2 * ENDPOINTS)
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
	struct mt_ep ep[ENDPOINTS];
	pthread_mutex_t mutex[ENDPOINTS][MT_OBJECTS];
	struct mt_thread thread[THREADS];
};

/* A rank has one. */
static struct scene scene;

static pthread_mutex_t *demanded(enum fi_threading level, int index, enum mt_object object)
{
	/* The contexts have their endpoint in common, and their domain. */
	int endpoint = index > 0;

	if (level == FI_THREAD_SAFE || object == MT_CONTROL)
		return NULL;
	if (level == FI_THREAD_DOMAIN)
		return scene.mutex[endpoint];
	if (level == FI_THREAD_COMPLETION)
		return scene.mutex[index];
	if (level == FI_THREAD_ENDPOINT && object <= MT_RX)
		return scene.mutex[endpoint];
	return &scene.mutex[index][object];
}

static const struct rig_remote *peer_window(const struct mt_ep *mt)
{
	return &mt->home->peer[(scene.rig->rank + 1) % scene.rig->ranks];
}

/* The threads and the opener of endpoints, in every rank. */
static bool all_have_finished(void)
{
	return atomic_load_explicit(&scene.rig->board[BOARD_FINISHED], memory_order_relaxed) ==
	       (uint64_t)scene.rig->ranks * (THREADS + 1);
}

static void finish(void)
{
	atomic_fetch_add_explicit(&scene.rig->board[BOARD_FINISHED], 1, memory_order_relaxed);
}

/* An atomic, since threads do this at once. */
static int touch_fleeting_region(struct mt_ep *mt)
{
	struct mt_request request = { 0 };
	const uint32_t one = 1;

	mt_post(mt, MT_TX,
		fi_atomic(mt->tx, &one, 1, NULL, mt->peer, 0, FLEETING_KEY, FI_UINT32, FI_SUM,
			  &request));
	return mt_await(mt, &request);
}

static void *work(void *argument)
{
	struct mt_thread *self = argument;
	bool reached = false;

	rig_while(self->round < ROUNDS || !reached) {
		int err = touch_fleeting_region(self->mt);

		rig_check(!err || err == FI_EKEYREJECTED, "the atomic says %s", fi_strerror(err));
		reached |= !err;
		if (self->round < ROUNDS)
			mt_round(self, peer_window(self->mt));
	}
	finish();
	rig_while(!all_have_finished())
		mt_poll(self->mt);
	return NULL;
}

/* Freed at once, so that a sanitizer sees any access after the close. */
static void *churn_regions(void *argument)
{
	struct mt_ep *mt = argument;

	rig_while(!all_have_finished()) {
		void *memory = rig_alloc(FLEETING_BYTES);
		struct fid_mr *mr;

		rig_ok(mt_call(mt, MT_CONTROL,
			       fi_mr_reg(mt->home->domain, memory, FLEETING_BYTES, FI_REMOTE_WRITE,
					 0, FLEETING_KEY, 0, &mr, NULL)));
		usleep(4 * NAP_US);
		rig_ok(mt_call(mt, MT_CONTROL, fi_close(&mr->fid)));
		free(memory);
	}
	return NULL;
}

static void *churn_addresses(void *unused)
{
	const char *name = scene.rig->ep.name;
	fi_addr_t addrs[40];

	for (size_t turn = 0; !all_have_finished(); turn++) {
		struct mt_ep *mt = &scene.ep[turn % 2];
		size_t count = 1 + 3 * turn % RIG_COUNT(addrs);
		char found[RIG_NAME_MAX];
		size_t size = sizeof(found);

		for (size_t i = 0; i < count; i++)
			rig_equal(mt_call(mt, MT_CONTROL,
					  fi_av_insert(mt->av, name, 1, &addrs[i], 0, NULL)),
				  1);
		rig_ok(mt_call(mt, MT_CONTROL,
			       fi_av_lookup(mt->av, addrs[count - 1], found, &size)));
		rig_same(found, name, size);
		rig_ok(mt_call(mt, MT_CONTROL, fi_av_remove(mt->av, addrs, count, 0)));
		usleep(NAP_US);
	}
	return NULL;
}

/* Each joins the queue of the first endpoint, adds one to the peer's sum, and leaves. */
static void *churn_endpoints(void *unused)
{
	struct mt_ep *mt = scene.ep;
	const struct rig_remote *window = peer_window(mt);
	const uint64_t one = 1;

	for (int i = 0; i < VISITORS; i++) {
		struct mt_request request = { 0 };
		struct fid_ep *visitor = mt_call(mt, MT_CONTROL, endpoint_open(mt->home, mt->cq));

		rig_ok(mt_call(mt, MT_CONTROL, fi_enable(visitor)));
		mt_post(mt, MT_TX,
			fi_atomic(visitor, &one, 1, NULL, mt->peer, window->base, window->key,
				  FI_UINT64, FI_SUM, &request));
		rig_ok(mt_await(mt, &request));
		rig_ok(mt_call(mt, MT_CONTROL, fi_close(&visitor->fid)));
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
	mt_open_plain(scene.ep, rig, home);
	/* Over the same memory, so both domains update one sum. */
	if (level == FI_THREAD_DOMAIN) {
		options.window_memory = rig->ep.window.memory;
		home = &scene.second;
		rig_ep_open(home, &options);
		rig_connect(rig, home);
	}
	mt_open_contexts(scene.ep + 1, rig, home);

	for (int i = 0; i < ENDPOINTS; i++) {
		struct mt_ep *mt = &scene.ep[i];

		for (int object = 0; object < MT_OBJECTS; object++) {
			pthread_mutex_init(&scene.mutex[i][object], NULL);
			mt->mutex[object] = demanded(level, i, object);
		}
		/* Sleeping turns automatic progress on, so the others stay with the mode asked for. */
		mt->sleeps = i == 1;
		if (level != FI_THREAD_DOMAIN && level != FI_THREAD_COMPLETION)
			mt->cntr_timeout = -1;
	}
}

static void play(struct rig *rig)
{
	pthread_t threads[THREADS + 4];
	size_t count = 0;
	uint64_t sum;

	set_scene(rig);
	for (size_t i = 0; i < THREADS; i++) {
		struct mt_thread *self = &scene.thread[i];

		self->mt = &scene.ep[i % ENDPOINTS];
		self->tag = i;
		self->area = (1 + i) * MT_BYTES;
		rig_ok(pthread_create(&threads[count++], NULL, work, self));
	}
	rig_ok(pthread_create(&threads[count++], NULL, churn_addresses, NULL));
	rig_ok(pthread_create(&threads[count++], NULL, churn_endpoints, NULL));
	rig_ok(pthread_create(&threads[count++], NULL, churn_regions, &scene.ep[0]));
	if (scene.second.fid)
		rig_ok(pthread_create(&threads[count++], NULL, churn_regions, &scene.ep[1]));
	while (count)
		rig_ok(pthread_join(threads[--count], NULL));

	rig_barrier(rig);
	mt_close(scene.ep, ENDPOINTS);
	rig_ep_close(&scene.second);
	memcpy(&sum, rig->ep.window.memory, sizeof(sum));
	rig_equal(sum, THREADS * ROUNDS + VISITORS);
	rig_true(rig_counter(&rig->ep, rig_peers_counter(rig->link)) > 0);
}

/* The endpoints that come and go cannot reach another by self. */
static void allow_visitors(struct rig *rig)
{
	if (rig->link == RIG_SELF)
		setenv("FI_WEFT_LINKS", "self,tcp", 1);
}

#define LEVEL(level, mode)                                                                        \
	.ep.caps = MT_CAPS, .ep.threading = FI_THREAD_##level, .ep.progress = FI_PROGRESS_##mode, \
	.ep.order = FI_ORDER_RAW, .prepare = allow_visitors

RIG_TEST_CASE(levels, safe_with_manual_progress, play, LEVEL(SAFE, MANUAL))
RIG_TEST_CASE(levels, safe_with_the_service_thread, play, LEVEL(SAFE, AUTO))
RIG_TEST_CASE(levels, fid_with_manual_progress, play, LEVEL(FID, MANUAL))
RIG_TEST_CASE(levels, fid_with_the_service_thread, play, LEVEL(FID, AUTO))
RIG_TEST_CASE(levels, endpoint_with_manual_progress, play, LEVEL(ENDPOINT, MANUAL))
RIG_TEST_CASE(levels, endpoint_with_the_service_thread, play, LEVEL(ENDPOINT, AUTO))
RIG_TEST_CASE(levels, completion_with_manual_progress, play, LEVEL(COMPLETION, MANUAL))
RIG_TEST_CASE(levels, completion_with_the_service_thread, play, LEVEL(COMPLETION, AUTO))
RIG_TEST_CASE(levels, domain_with_manual_progress, play, LEVEL(DOMAIN, MANUAL))
RIG_TEST_CASE(levels, domain_with_the_service_thread, play, LEVEL(DOMAIN, AUTO))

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
