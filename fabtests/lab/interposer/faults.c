/* Calls that are made to fail, and the objects that are alive. */
#include <errno.h>
#include <stdatomic.h>

#include "model.h"

static _Atomic int64_t countdown;
static const char *_Atomic failed;
static atomic_long alive[INTERPOSER_OBJECT_KINDS];

bool model_fails(const char *call, int error)
{
	if (countdown <= 0 || --countdown)
		return false;
	failed = call;
	errno = error;
	return true;
}

bool model_exhausted(enum interposer_object kind, const char *limit_setting)
{
	long limit = model_number_setting(limit_setting);

	if (limit < 0 || alive[kind] < limit)
		return false;
	errno = ENOMEM;
	return true;
}

void *model_made(enum interposer_object kind, void *object)
{
	if (object)
		alive[kind]++;
	return object;
}

int model_released(enum interposer_object kind, const char *call, int err)
{
	if (err)
		return err;
	alive[kind]--;
	return call && model_fails(call, EIO) ? EIO : 0;
}

void interposer_fail_call(uint64_t nth)
{
	countdown = 0;
	failed = NULL;
	countdown = (int64_t)nth;
}

const char *interposer_failed_call(void)
{
	return failed;
}

long interposer_alive(enum interposer_object kind)
{
	return alive[kind];
}

const char *interposer_object_name(enum interposer_object kind)
{
	static const char *const names[INTERPOSER_OBJECT_KINDS] = {
		[INTERPOSER_DEVICE_LISTS] = "device lists",
		[INTERPOSER_CONTEXTS] = "device contexts",
		[INTERPOSER_PDS] = "protection domains",
		[INTERPOSER_THREAD_DOMAINS] = "thread domains",
		[INTERPOSER_PARENT_DOMAINS] = "parent domains",
		[INTERPOSER_MRS] = "registrations",
		[INTERPOSER_CHANNELS] = "completion channels",
		[INTERPOSER_CQS] = "completion queues",
		[INTERPOSER_SRQS] = "shared receive queues",
		[INTERPOSER_QPS] = "queue pairs",
		[INTERPOSER_AHS] = "address handles",
		[INTERPOSER_MWS] = "memory windows",
	};

	return names[kind];
}
