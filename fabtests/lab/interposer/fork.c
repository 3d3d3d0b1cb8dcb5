/*
 * A kernel before 5.12, whose fork shares pinned pages with the child. The parent's next write then
 * moves it to a page that the NIC does not know.
 */
#include <errno.h>
#include <stdatomic.h>

#include "model.h"

static atomic_bool guarded, has_pinned;

static bool kernel_is_old(void)
{
	return !model_setting("WEFT_LAB_FORK", (const char *const[]){ "old", NULL });
}

enum ibv_fork_status ibv_is_fork_initialized(void)
{
	if (!kernel_is_old())
		return REAL_SINCE(ibv_is_fork_initialized, "IBVERBS_1.13")();
	return guarded ? IBV_FORK_ENABLED : IBV_FORK_DISABLED;
}

/* Soft-RoCE's queues are the kernel's memory, so its library does not find it too late after those. */
int ibv_fork_init(void)
{
	int err = kernel_is_old() && has_pinned && !guarded ? EINVAL : REAL(ibv_fork_init)();

	if (!err)
		guarded = true;
	return err;
}

void model_note_pin(void)
{
	has_pinned = true;
}

static void before_fork(void)
{
	if (kernel_is_old() && !guarded &&
	    (interposer_alive(INTERPOSER_MRS) || interposer_alive(INTERPOSER_CQS)))
		model_violation("a fork without ibv_fork_init() leaves the NIC with stale pages");
}

__attribute__((constructor)) static void watch_forks(void)
{
	pthread_atfork(before_fork, NULL, NULL);
}
