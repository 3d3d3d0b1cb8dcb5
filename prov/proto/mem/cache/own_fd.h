/* A descriptor that weft keeps open. The program may close it, and open something else under its number. */
#pragma once

#include <errno.h>
#include <sys/stat.h>
#include <unistd.h>
#include <weft/base/limits.h>

struct weft_own_fd {
	int fd; /* or -1 */
	dev_t device;
	ino_t inode;
};

/* After a failure the descriptor is closed. */
static inline int weft_own_fd_take(struct weft_own_fd *own, int fd)
{
	struct stat file;
	int err;

	if (!fstat(fd, &file)) {
		*own = (struct weft_own_fd){ fd, file.st_dev, file.st_ino };
		return 0;
	}
	err = weft_errno();
	close(fd);
	return err;
}

static inline bool weft_own_fd_is_open(const struct weft_own_fd *own)
{
	struct stat file;

	if (own->fd < 0)
		return false;
	if (fstat(own->fd, &file))
		return errno != EBADF;
	return file.st_dev == own->device && file.st_ino == own->inode;
}

static inline void weft_own_fd_close(struct weft_own_fd *own)
{
	bool is_open = weft_own_fd_is_open(own);
	int fd = own->fd;

	own->fd = -1;
	if (is_open)
		close(fd);
}
