/* Writing to files without raising SIGXFSZ or SIGPIPE, either of which would kill the program. */
#pragma once

#include <sys/types.h>

/* As ftruncate() and write(). Past ulimit -f they fail with EFBIG. */
int weft_file_resize(int fd, size_t size);
ssize_t weft_file_write(int fd, const void *bytes, size_t length);

/*
 * Prints "weft: " and a line on standard error, whatever the log level. It takes no lock, allocates
 * nothing and keeps errno.
 */
__attribute__((format(printf, 1, 2))) void weft_print_stderr(const char *format, ...);
