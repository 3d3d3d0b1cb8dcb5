#include <rdma/fi_errno.h>
#include "resolver.h"

static void *run(void *argument)
{
	struct weft_resolver *resolver = argument;

	/* The kernel gives up after a second, so one lost ARP request is enough to fail a call. */
	do
		resolver->error = resolver->call(resolver);
	while (resolver->error == -FI_ETIMEDOUT && weft_now() < resolver->deadline &&
	       !atomic_load(&resolver->cancelled));
	atomic_store(&resolver->done, true);
	return NULL;
}

int weft_resolver_start(struct weft_resolver *resolver, int (*call)(struct weft_resolver *),
			uint64_t timeout)
{
	resolver->call = call;
	resolver->deadline = weft_now() + timeout;
	return weft_thread_start(&resolver->thread, run, resolver);
}

int weft_resolver_join(struct weft_resolver *resolver)
{
	weft_resolver_cancel(resolver);
	pthread_join(resolver->thread, NULL);
	return resolver->error;
}
