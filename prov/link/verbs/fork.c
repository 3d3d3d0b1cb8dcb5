#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>
#include <weft/base/alloc.h>
#include <weft/base/file.h>
#include <weft/base/log.h>
#include <weft/link/pin.h>
#include "fork.h"

struct weft_device_mapping {
	uintptr_t start, end;
	uint64_t offset;
};

typedef void mapping_fn(struct weft_verbs_context *record,
			const struct weft_device_mapping *mapping);

/* Held across a fork, so that the child has no context that is not listed. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct weft_list contexts = WEFT_LIST_INIT(contexts);

/* A line reads like "7f00-7f80 rw-s 00001000 00:05 310   /dev/infiniband/uverbs0". */
static bool parse(const char *line, const struct ibv_device *device,
		  struct weft_device_mapping *mapping)
{
	static const char folder[] = " /dev/infiniband/";
	const char *path = strstr(line, folder);
	char *next;

	if (!path || strcmp(path + strlen(folder), device->dev_name) != 0)
		return false;
	mapping->start = strtoull(line, &next, 16);
	mapping->end = strtoull(next + 1, &next, 16);
	mapping->offset = strtoull(next + strlen(" rw-s"), NULL, 16);
	return true;
}

/* Allocates nothing: in a child, a thread that is gone may hold the allocator's lock. */
static void for_each_mapping(struct weft_verbs_context *record, const struct ibv_device *device,
			     mapping_fn *fn)
{
	int fd = open("/proc/self/maps", O_RDONLY | O_CLOEXEC);
	struct weft_device_mapping mapping;
	char bytes[2048], line[160];
	size_t length = 0;
	ssize_t count;

	if (fd < 0) {
		weft_limit_check_errno();
		return;
	}
	while ((count = read(fd, bytes, sizeof(bytes))) > 0) {
		for (const char *next = bytes; next < bytes + count; next++) {
			if (*next != '\n') {
				line[length] = *next;
				length += length + 1 < sizeof(line);
				continue;
			}
			line[length] = '\0';
			length = 0;
			if (parse(line, device, &mapping))
				fn(record, &mapping);
		}
	}
	close(fd);
}

static void note_foreign(struct weft_verbs_context *record,
			 const struct weft_device_mapping *mapping)
{
	struct weft_device_mapping *grown =
		weft_reallocarray(record->foreign, record->foreign_count + 1, sizeof(*grown));

	if (!grown)
		return;
	grown[record->foreign_count++] = *mapping;
	record->foreign = grown;
}

/*
 * Linux does not say which context a mapping belongs to. So later queues of other libraries go
 * too, which are the parent's and of no use here. Blank pages keep the addresses from other uses.
 */
static void blank_unless_foreign(struct weft_verbs_context *record,
				 const struct weft_device_mapping *mapping)
{
	void *start = (void *)mapping->start;
	size_t length = mapping->end - mapping->start;

	for (size_t i = 0; i < record->foreign_count; i++) {
		if (!memcmp(&record->foreign[i], mapping, sizeof(*mapping)))
			return;
	}
	if (mmap(start, length, PROT_READ | PROT_WRITE, MAP_FIXED | MAP_PRIVATE | MAP_ANONYMOUS, -1,
		 0) == MAP_FAILED)
		munmap(start, length);
}

static void before_fork(void)
{
	pthread_mutex_lock(&lock);
}

static void in_parent(void)
{
	pthread_mutex_unlock(&lock);
}

static void in_child(void)
{
	struct weft_verbs_context *record;

	while ((record = weft_list_pop(&contexts, struct weft_verbs_context, node))) {
		close(record->context->cmd_fd);
		for_each_mapping(record, record->context->device, blank_unless_foreign);
	}
	pthread_mutex_unlock(&lock);
}

__attribute__((constructor)) static void watch_forks(void)
{
	pthread_atfork(before_fork, in_parent, in_child);
}

/*
 * Before Linux 5.12 a fork shares pinned pages with the child, and a parent that writes to one gets a
 * page that the NIC does not know. The drivers' own queues are among them, which only libibverbs can
 * hide. Its query takes a socket, and so is not repeated.
 */
static bool make_forks_safe(void)
{
	static atomic_bool safe;

	if (!safe && (ibv_is_fork_initialized() != IBV_FORK_DISABLED || !ibv_fork_init()))
		safe = true;
	return safe;
}

void weft_nic_guard_forks(void)
{
	struct stat folder;

	if (!fstatat(AT_FDCWD, "/dev/infiniband", &folder, 0))
		make_forks_safe();
}

static struct ibv_context *refuse_unsafe(const struct ibv_device *device)
{
	static atomic_bool told;

	if (weft_log_once(&told))
		weft_print_stderr(
			"leaving out %s: on this kernel a fork would corrupt transfers, and another library has used verbs unguarded; set RDMAV_FORK_SAFE=1",
			device->name);
	errno = EOPNOTSUPP;
	return NULL;
}

struct ibv_context *weft_verbs_open(struct weft_verbs_context *record, struct ibv_device *device)
{
	int error;

	*record = (struct weft_verbs_context){ 0 };
	if (!make_forks_safe())
		return refuse_unsafe(device);
	for_each_mapping(record, device, note_foreign);
	pthread_mutex_lock(&lock);
	record->context = ibv_open_device(device);
	error = errno;
	if (record->context)
		weft_list_add_tail(&contexts, &record->node);
	else
		free(record->foreign);
	pthread_mutex_unlock(&lock);
	errno = error;
	return record->context;
}

void weft_verbs_close(struct weft_verbs_context *record)
{
	pthread_mutex_lock(&lock);
	weft_list_remove(&record->node);
	ibv_close_device(record->context);
	pthread_mutex_unlock(&lock);
	free(record->foreign);
}
