#include <dirent.h>
#include <fcntl.h>
#include <sys/syscall.h>
#include <unistd.h>
#include <weft/base/alloc.h>
#include <weft/base/clock.h>
#include "grace.h"

struct weft_grace_thread {
	pid_t tid;
	uint64_t user_time;
};

/*
 * Linux's clock for the ticks that found a thread in user mode; 0 if unknown. The figure in /proc is
 * scaled, and also grows in the kernel.
 */
static uint64_t user_time(pid_t tid)
{
	struct timespec time;

	if (clock_gettime((clockid_t)(~(unsigned int)tid << 3 | 5), &time))
		return 0;
	return (uint64_t)time.tv_sec * WEFT_SECOND + (uint64_t)time.tv_nsec;
}

/* A line reads like "12 (a name) S 1 ...". Inside madvise the state is R or D. */
static bool is_at_rest(pid_t tid)
{
	char text[64];
	const char *name_end;
	ssize_t length;
	int fd;

	snprintf(text, sizeof(text), "/proc/self/task/%d/stat", tid);
	fd = open(text, O_RDONLY | O_CLOEXEC);
	if (fd < 0)
		return weft_errno() == -ENOENT;
	length = read(fd, text, sizeof(text) - 1);
	close(fd);
	text[length > 0 ? length : 0] = '\0';
	name_end = strrchr(text, ')');
	return name_end && name_end[1] && name_end[2] && strchr("STtZX", name_end[2]);
}

static bool note(struct weft_grace *grace, pid_t tid)
{
	if (grace->count == grace->room) {
		size_t room = 2 * grace->room + 8;
		void *grown = weft_reallocarray(grace->threads, room, sizeof(*grace->threads));

		if (!grown)
			return false;
		grace->threads = grown;
		grace->room = room;
	}
	grace->threads[grace->count++] = (struct weft_grace_thread){ tid, user_time(tid) };
	return true;
}

static bool note_all(struct weft_grace *grace, DIR *folder, pid_t left_out)
{
	pid_t self = (pid_t)syscall(SYS_gettid);
	const struct dirent *entry;

	for (errno = 0; (entry = readdir(folder)); errno = 0) {
		pid_t tid = (pid_t)strtol(entry->d_name, NULL, 10);

		if (tid && tid != self && tid != left_out && !note(grace, tid))
			return false;
	}
	return !errno;
}

bool weft_grace_begin(struct weft_grace *grace, pid_t left_out)
{
	DIR *folder = opendir("/proc/self/task");
	bool listed;

	if (!folder) {
		weft_limit_check_errno();
		return false;
	}
	grace->count = 0;
	listed = note_all(grace, folder, left_out);
	closedir(folder);
	return listed;
}

bool weft_grace_is_over(struct weft_grace *grace)
{
	pid_t self = (pid_t)syscall(SYS_gettid);

	for (; grace->count; grace->count--) {
		const struct weft_grace_thread *thread = &grace->threads[grace->count - 1];

		if (thread->tid != self && user_time(thread->tid) <= thread->user_time &&
		    !is_at_rest(thread->tid))
			return false;
	}
	return true;
}

void weft_grace_end(struct weft_grace *grace)
{
	free(grace->threads);
	*grace = (struct weft_grace){ 0 };
}
