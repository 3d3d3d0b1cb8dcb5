/* Which peers share the making of an address handle. The device is a stand-in. */
#include <pthread.h>
#include <sched.h>
#include <stdlib.h>
#include <criterion/criterion.h>
#include <rdma/fi_errno.h>
#include <weft/base/clock.h>
#include "link/verbs/ah_cache.h"

static struct weft_nic nic;
static struct weft_stats stats;
static struct weft_ah_cache routes;
static const struct weft_qp_address port = { .lid = 2, .mtu = IBV_MTU_1024 };
static atomic_int tries, tries_to_lose, handles, threads_ended;
static atomic_bool held;

static void note_thread_end(void *unused)
{
	threads_ended++;
}

struct ibv_ah *ibv_create_ah(struct ibv_pd *pd, struct ibv_ah_attr *attr)
{
	pthread_key_t key;

	if (!pthread_key_create(&key, note_thread_end))
		pthread_setspecific(key, &routes);
	while (held)
		sched_yield();
	if (tries++ < tries_to_lose) {
		errno = ETIMEDOUT;
		return NULL;
	}
	handles++;
	return calloc(1, sizeof(struct ibv_ah));
}

int ibv_destroy_ah(struct ibv_ah *ah)
{
	handles--;
	free(ah);
	return 0;
}

static int await_route(struct weft_ah **route)
{
	int err;

	while ((err = weft_ah_get(&routes, &port, route)) == -FI_EAGAIN)
		sched_yield();
	return err;
}

static void close_with(struct weft_ah **first, struct weft_ah **second)
{
	weft_ah_put(&routes, first);
	weft_ah_put(&routes, second);
	weft_ah_cache_close(&routes);
	cr_assert_eq(handles, 0);
}

Test(ah_cache, a_lost_request_is_made_again_for_all_who_wait)
{
	struct weft_ah *first = NULL, *second = NULL;

	weft_ah_cache_open(&routes, &nic, &stats, 3600 * WEFT_SECOND);
	tries_to_lose = 1;
	held = true;
	cr_assert_eq(weft_ah_get(&routes, &port, &first), -FI_EAGAIN);
	cr_assert_eq(weft_ah_get(&routes, &port, &second), -FI_EAGAIN);
	held = false;
	cr_assert_eq(await_route(&first), 0);
	cr_assert_eq(await_route(&second), 0);
	cr_assert_eq(first, second);
	cr_assert_eq(tries, 2);
	close_with(&first, &second);
}

Test(ah_cache, a_failure_that_nobody_has_collected_is_not_handed_on)
{
	struct weft_ah *first = NULL, *second = NULL;

	weft_ah_cache_open(&routes, &nic, &stats, 0);
	tries_to_lose = 1;
	held = true;
	cr_assert_eq(weft_ah_get(&routes, &port, &first), -FI_EAGAIN);
	held = false;
	while (!threads_ended)
		sched_yield();
	cr_assert_eq(await_route(&second), 0);
	cr_assert_eq(await_route(&first), -FI_ETIMEDOUT);
	close_with(&first, &second);
}
