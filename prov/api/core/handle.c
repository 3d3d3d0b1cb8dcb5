#include <pthread.h>
#include <weft/base/map.h>
#include "handle.h"

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct weft_map handles;

void weft_handles_lock(void)
{
	pthread_mutex_lock(&lock);
}

void weft_handles_unlock(void)
{
	pthread_mutex_unlock(&lock);
}

/* The child has none of their sockets, and the table may have been in the midst of a change. */
static void forget_in_child(void)
{
	pthread_mutex_init(&lock, NULL);
	handles = (struct weft_map){ 0 };
}

__attribute__((constructor)) static void watch_forks(void)
{
	pthread_atfork(NULL, NULL, forget_in_child);
}

int weft_handle_add(struct fid *fid)
{
	return weft_map_put(&handles, (uintptr_t)fid, fid);
}

void weft_handle_remove(struct fid *fid)
{
	weft_map_remove(&handles, (uintptr_t)fid);
	if (!handles.count)
		weft_map_clear(&handles);
}

void *weft_handle_find(const struct fid *fid, size_t fclass)
{
	struct fid *found = weft_map_get(&handles, (uintptr_t)fid);

	return found && found->fclass == fclass ? found : NULL;
}
