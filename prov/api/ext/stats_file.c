#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>
#include <weft/base/alloc.h>
#include <weft/base/clock.h>
#include <weft/base/file.h>
#include "stats_file.h"

#define OPEN_FLAGS (O_CREAT | O_CLOEXEC | O_NOCTTY)
/* Whoever appends locks this byte, which no line reaches. */
#define APPEND_BYTE ((off_t)1 << 62)
/* The holder may be stopped. */
#define LOCK_TIME WEFT_SECOND

/*
 * A write that lies within one page is whole, even if its process is killed. And a client of NFS
 * that writes back the page then touches no other line.
 */
#define PAGE 4096

/*
 * Until the close. NFS has no append of its own, and without a lock its client writes whole pages
 * from its cache, with other hosts' lines as they once were. Local file systems need none.
 */
static bool lock_range(int fd, off_t start, size_t length)
{
	struct flock lock = { .l_type = F_WRLCK, .l_start = start, .l_len = (off_t)length };
	uint64_t began = weft_now(), waited;

	while (fcntl(fd, F_SETLK, &lock)) {
		if (errno != EAGAIN && errno != EACCES)
			return false;
		waited = weft_now() - began;
		if (waited >= LOCK_TIME)
			return false;
		nanosleep(&(struct timespec){ .tv_nsec = (long)(waited / 2) }, NULL);
	}
	return true;
}

/* One write, so that the lines of many processes do not mix. */
static int write_whole(int fd, const char *text, size_t length)
{
	ssize_t written = weft_file_write(fd, text, length);

	if (written == (ssize_t)length)
		return 0;
	return written < 0 ? errno : ENOSPC;
}

/* A page of spaces comes first, from which an append takes what it needs. */
static char *pad(const char *text, size_t length)
{
	char *padded = weft_malloc(PAGE + length + 1);

	if (padded)
		snprintf(padded, PAGE + length + 1, "%*s%-*s\n", PAGE, "", (int)length - 1, text);
	return padded;
}

/* The file may have been emptied or replaced, and the place be another's now. */
static bool is_in_place(const struct weft_stats_line *line, int fd)
{
	char there[WEFT_STATS_LINE_MAX];

	return pread(fd, there, line->length, line->offset) == (ssize_t)line->length &&
	       !memcmp(there, line->text + PAGE, line->length);
}

/* Gives ENOENT if the line is not there. */
static int replace(const struct weft_stats_line *line, const char *path, const char *padded)
{
	int err = ENOENT, fd = open(path, O_RDWR | O_CLOEXEC | O_NOCTTY);

	if (fd < 0)
		return -weft_errno();
	lock_range(fd, line->offset, line->length);
	if (is_in_place(line, fd) && lseek(fd, line->offset, SEEK_SET) == line->offset)
		err = write_whole(fd, padded + PAGE, line->length);
	close(fd);
	return err;
}

/* One that is to be replaced starts at a page. */
static int append(struct weft_stats_line *line, const char *path, const char *padded, size_t length,
		  bool last)
{
	int err, fd = open(path, O_WRONLY | O_APPEND | OPEN_FLAGS, 0666);
	struct stat status;
	size_t lead = 0;

	if (fd < 0)
		return -weft_errno();
	line->in_doubt = !lock_range(fd, APPEND_BYTE, 1);
	if (!last && !fstat(fd, &status))
		lead = (size_t)-status.st_size % PAGE;
	err = write_whole(fd, padded + PAGE - lead, lead + length);
	line->offset = lseek(fd, 0, SEEK_CUR) - (off_t)length;
	close(fd);
	return err;
}

static bool is_file_of(int fd, const struct stat *file)
{
	struct stat status;

	return !fstat(fd, &status) && status.st_dev == file->st_dev &&
	       status.st_ino == file->st_ino;
}

/* Not in a pipe, in the program's own output, or in a file that may only be appended to. */
static int check_replaceable(const char *path)
{
	struct stat status;
	int fd;

	if (!stat(path, &status) &&
	    (!S_ISREG(status.st_mode) || is_file_of(STDOUT_FILENO, &status) ||
	     is_file_of(STDERR_FILENO, &status)))
		return ESPIPE;
	fd = open(path, O_RDWR | OPEN_FLAGS, 0666);
	if (fd < 0)
		return errno == EACCES || errno == EPERM ? ESPIPE : -weft_errno();
	close(fd);
	return 0;
}

static int put(struct weft_stats_line *line, const char *path, const char *text, size_t width,
	       bool last)
{
	size_t length = line->text ? line->length : width + 1;
	char *padded = pad(text, length);
	int err = ENOENT;

	if (!padded)
		return ENOMEM;
	if (line->text)
		err = replace(line, path, padded);
	if (!err)
		line->in_doubt = false;
	if (err == ENOENT) {
		err = last ? 0 : check_replaceable(path);
		err = err ?: append(line, path, padded, length, last);
	}
	if (err) {
		free(padded);
		return err;
	}
	free(line->text);
	line->text = padded;
	line->length = length;
	return 0;
}

int weft_stats_line_update(struct weft_stats_line *line, const char *path, const char *text,
			   size_t width)
{
	return put(line, path, text, (width / PAGE + 1) * PAGE - 1, false);
}

int weft_stats_line_finish(struct weft_stats_line *line, const char *path, const char *text)
{
	return put(line, path, text, strlen(text), true);
}
