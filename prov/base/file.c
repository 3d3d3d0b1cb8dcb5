#include <limits.h>
#include <signal.h>
#include <stdarg.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>
#include <weft/base/compiler.h>
#include <weft/base/file.h>
#include <weft/base/limits.h>

int weft_file_resize(int fd, size_t size)
{
	struct rlimit limit;

	if (getrlimit(RLIMIT_FSIZE, &limit) || size <= limit.rlim_cur)
		return ftruncate(fd, (off_t)size);
	weft_limit_hit(WEFT_LIMIT_FILE_SIZE);
	errno = EFBIG;
	return -1;
}

/* The kernel sends these signals to the writing thread, which can therefore take them back. */
ssize_t weft_file_write(int fd, const void *bytes, size_t length)
{
	sigset_t fatal, saved, pending;
	ssize_t written;
	int err, raised;

	sigemptyset(&fatal);
	sigaddset(&fatal, SIGXFSZ);
	sigaddset(&fatal, SIGPIPE);
	pthread_sigmask(SIG_BLOCK, &fatal, &saved);
	sigpending(&pending);
	do
		written = write(fd, bytes, length);
	while (written < 0 && errno == EINTR);
	err = errno;
	raised = err == EFBIG ? SIGXFSZ : SIGPIPE;
	/* One that was pending already is the program's. */
	if (written < 0 && (err == EFBIG || err == EPIPE) && !sigismember(&pending, raised)) {
		sigdelset(&fatal, raised == SIGXFSZ ? SIGPIPE : SIGXFSZ);
		sigtimedwait(&fatal, NULL, &(struct timespec){ 0 });
	}
	pthread_sigmask(SIG_SETMASK, &saved, NULL);
	errno = err;
	return written;
}

/* Not through stdio, whose lock the program may hold. */
void weft_print_stderr(const char *format, ...)
{
	char line[PATH_MAX + 256] = "weft: ";
	size_t length = strlen(line);
	int saved = errno;
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(line + length, sizeof(line) - length, format, arguments);
	va_end(arguments);
	length = strlen(line);
	line[length++] = '\n';
	weft_file_write(STDERR_FILENO, line, length);
	errno = saved;
}
