#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>
#include <weft/base/map.h>
#include <weft/base/shortage.h>
#include <weft/proto/shared_directory.h>

/* In the name, so that releases share a vector for as long as they agree on its bytes. */
#define LAYOUT_VERSION 2

/* Bytes of the file that stand for locks, which the kernel drops when their holder dies. */
enum {
	GATE,	  /* held alone while opening or closing */
	PRESENCE, /* shared by all who have it open */
};

static int lock_byte(int fd, int command, short type, off_t byte)
{
	struct flock lock = { .l_type = type, .l_whence = SEEK_SET, .l_start = byte, .l_len = 1 };

	while (fcntl(fd, command, &lock)) {
		if (errno != EINTR)
			return weft_errno();
	}
	return 0;
}

/* -EAGAIN if others have it open. */
static int stand_alone(int fd)
{
	return lock_byte(fd, F_OFD_SETLK, F_WRLCK, PRESENCE);
}

static uint64_t hash_text(uint64_t hash, const char *text)
{
	do
		hash = weft_hash(hash + (unsigned char)*text + 1);
	while (*text++);
	return hash;
}

/* Returns a descriptor that holds the gate, or an error. */
static int enter(const char *path, bool create)
{
	struct stat status;
	int fd, err;

	for (;;) {
		fd = shm_open(path, O_RDWR | (create ? O_CREAT : 0), S_IRUSR | S_IWUSR);
		if (fd < 0)
			return weft_errno();
		/* Another user's file is neither trusted nor waited for. */
		if (fstat(fd, &status) || status.st_uid != geteuid())
			err = -FI_EACCES;
		else
			err = lock_byte(fd, F_OFD_SETLKW, F_WRLCK, GATE);
		/* The last holder may have removed it while we stood at the gate. */
		if (!err && !fstat(fd, &status) && status.st_nlink)
			return fd;
		close(fd);
		if (err)
			return err;
	}
}

/* Unlocks by hand, because a forked child may hold a copy of the descriptor. */
static void leave(struct weft_shared_directory *shared)
{
	if (!stand_alone(shared->fd))
		shm_unlink(shared->path);
	lock_byte(shared->fd, F_OFD_SETLK, F_UNLCK, PRESENCE);
	lock_byte(shared->fd, F_OFD_SETLK, F_UNLCK, GATE);
	close(shared->fd);
}

static int clear(int fd, size_t size)
{
	if (!ftruncate(fd, 0) && !ftruncate(fd, (off_t)size) && !fallocate(fd, 0, 0, getpagesize()))
		return 0;
	if (errno == ENOSPC)
		weft_shortage(WEFT_LIMIT_DEV_SHM);
	return weft_errno();
}

static int map(struct weft_shared_directory *shared, bool create)
{
	size_t size = weft_directory_shared_size();
	int err = stand_alone(shared->fd);
	bool fresh = !err;
	void *mapping;

	if (fresh)
		err = create ? clear(shared->fd, size) : -FI_ENOENT;
	if (!err || err == -EAGAIN)
		err = lock_byte(shared->fd, F_OFD_SETLK, F_RDLCK, PRESENCE);
	if (err)
		return err;

	mapping = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, shared->fd, 0);
	if (mapping == MAP_FAILED)
		return weft_errno();
	shared->directory = mapping;
	if (fresh)
		weft_directory_init_shared(shared->directory);
	return 0;
}

int weft_shared_directory_open(struct weft_shared_directory *shared, const char *scope,
			       const char *name, bool create)
{
	int err;

	snprintf(shared->path, sizeof(shared->path), "/weft%d-av-%u-%016" PRIx64, LAYOUT_VERSION,
		 (unsigned int)geteuid(), hash_text(hash_text(0, scope), name));
	shared->fd = enter(shared->path, create);
	if (shared->fd < 0)
		return shared->fd;

	err = map(shared, create);
	if (err)
		leave(shared);
	else
		lock_byte(shared->fd, F_OFD_SETLK, F_UNLCK, GATE);
	return err;
}

void weft_shared_directory_close(struct weft_shared_directory *shared)
{
	munmap(shared->directory, weft_directory_shared_size());
	lock_byte(shared->fd, F_OFD_SETLKW, F_WRLCK, GATE);
	leave(shared);
}
