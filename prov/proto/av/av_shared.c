/*
 * Any user may take a name in /dev/shm that it can foresee. So an AV table's file has a random ending,
 * and is found by the rest of its name and by its owner. Where two are made at once, the later
 * one's maker at least sees both, and starts again.
 */
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>
#include <weft/base/clock.h>
#include <weft/base/file.h>
#include <weft/base/map.h>
#include <weft/base/random.h>
#include <weft/base/limits.h>
#include <weft/proto/av_shared.h>

/* In the name, so that releases share a vector for as long as they agree on its bytes. */
#define LAYOUT_VERSION 4

#define FOLDER "/dev/shm"
#define ENDING_LENGTH 16

/* Bytes of the file that stand for locks, which the kernel drops when their holder dies. */
enum {
	GATE,	  /* held alone while opening or closing */
	PRESENCE, /* shared by all who have it open */
};

/* -FI_EAGAIN if another's lock is in the way. */
static int lock_byte(int fd, short type, off_t byte)
{
	struct flock lock = { .l_type = type, .l_whence = SEEK_SET, .l_start = byte, .l_len = 1 };

	return fcntl(fd, F_OFD_SETLK, &lock) ? weft_errno() : 0;
}

static int stand_alone(int fd)
{
	return lock_byte(fd, F_WRLCK, PRESENCE);
}

static int pass_gate(int fd, uint64_t deadline)
{
	unsigned int rounds = 0;
	int err;

	while ((err = lock_byte(fd, F_WRLCK, GATE)) == -FI_EAGAIN) {
		if (weft_now() > deadline)
			return -FI_ETIMEDOUT;
		weft_back_off(&rounds);
	}
	return err;
}

static uint64_t hash_text(uint64_t hash, const char *text)
{
	do
		hash = weft_hash(hash + (unsigned char)*text + 1);
	while (*text++);
	return hash;
}

/* Another user's file is neither trusted nor waited for. */
static bool is_ours(const struct stat *status)
{
	return S_ISREG(status->st_mode) && status->st_uid == geteuid() &&
	       !(status->st_mode & (S_IRWXG | S_IRWXO));
}

/* Returns 1 if this user has a file whose path differs only in its ending, and gives that ending. */
static int find_other(const char *path, char *ending)
{
	const char *name = path + 1;
	size_t length = strlen(name), stem = length - ENDING_LENGTH;
	DIR *folder = opendir(FOLDER);
	const struct dirent *entry;
	struct stat status;
	int found = 0;

	if (!folder)
		return weft_errno();
	for (errno = 0; !found && (entry = readdir(folder)); errno = 0) {
		if (strlen(entry->d_name) != length || memcmp(entry->d_name, name, stem) != 0 ||
		    !strcmp(entry->d_name, name))
			continue;
		if (fstatat(dirfd(folder), entry->d_name, &status, AT_SYMLINK_NOFOLLOW))
			found = errno == ENOENT ? 0 : weft_errno();
		else
			found = is_ours(&status);
		if (found > 0)
			memcpy(ending, entry->d_name + stem, ENDING_LENGTH);
	}
	if (errno)
		found = weft_errno();
	closedir(folder);
	return found;
}

/* Opens a file, with its gate held. -FI_EAGAIN if that has gone meanwhile. */
static int enter(struct weft_av_shared *shared, bool create, uint64_t deadline)
{
	char *ending = shared->path + strlen(shared->path) - ENDING_LENGTH;
	struct stat status;
	uint64_t dice;
	int found, err = weft_random_id(&dice);

	if (err)
		return err;
	snprintf(ending, ENDING_LENGTH + 1, "%016" PRIx64, dice);
	found = find_other(shared->path, ending);
	if (found < 0 || (!found && !create))
		return found ?: -FI_ENOENT;
	shared->fd = shm_open(shared->path, O_RDWR | (found ? 0 : O_CREAT | O_EXCL), 0600);
	if (shared->fd < 0)
		return found && errno == ENOENT ? -FI_EAGAIN : weft_errno();

	err = !fstat(shared->fd, &status) && is_ours(&status) ? pass_gate(shared->fd, deadline) :
								-FI_EAGAIN;
	/* The last holder may have removed it while we stood at the gate. */
	if (!err && (fstat(shared->fd, &status) || !status.st_nlink))
		err = -FI_EAGAIN;
	if (err)
		close(shared->fd);
	return err;
}

/* Unlocks by hand, because a forked child may hold a copy of the descriptor. */
static void leave(struct weft_av_shared *shared, bool has_gate)
{
	if (has_gate && !stand_alone(shared->fd))
		shm_unlink(shared->path);
	lock_byte(shared->fd, F_UNLCK, PRESENCE);
	lock_byte(shared->fd, F_UNLCK, GATE);
	close(shared->fd);
}

static int clear(int fd, size_t size)
{
	if (!ftruncate(fd, 0) && !weft_file_resize(fd, size) && !fallocate(fd, 0, 0, getpagesize()))
		return 0;
	if (errno == ENOSPC)
		weft_limit_hit(WEFT_LIMIT_DEV_SHM);
	return weft_errno();
}

/* For a file that nobody else has open. -FI_EAGAIN if it has a rival. */
static int found_afresh(const struct weft_av_shared *shared, bool create)
{
	char ending[ENDING_LENGTH];
	int rival = find_other(shared->path, ending);

	if (rival)
		return rival < 0 ? rival : -FI_EAGAIN;
	return create ? clear(shared->fd, weft_av_table_shared_size()) : -FI_ENOENT;
}

static int map(struct weft_av_shared *shared, bool create)
{
	int err = stand_alone(shared->fd);
	bool fresh = !err;
	void *mapping;

	if (fresh)
		err = found_afresh(shared, create);
	else if (err == -FI_EAGAIN)
		err = 0;
	if (!err)
		err = lock_byte(shared->fd, F_RDLCK, PRESENCE);
	if (err)
		return err;

	mapping = mmap(NULL, weft_av_table_shared_size(), PROT_READ | PROT_WRITE, MAP_SHARED,
		       shared->fd, 0);
	if (mapping == MAP_FAILED)
		return weft_errno();
	shared->av = mapping;
	if (fresh) {
		weft_av_table_init_shared(shared->av);
		shared->av->patience = shared->timeout;
	}
	return 0;
}

static int try_to_open(struct weft_av_shared *shared, bool create, uint64_t deadline)
{
	int err = enter(shared, create, deadline);

	if (err)
		return err;
	err = map(shared, create);
	if (err)
		leave(shared, true);
	else
		lock_byte(shared->fd, F_UNLCK, GATE);
	return err;
}

int weft_av_shared_open(struct weft_av_shared *shared, const char *scope, const char *name,
			bool create)
{
	uint64_t deadline = weft_now() + shared->timeout;
	unsigned int rounds = 0;
	int err;

	snprintf(shared->path, sizeof(shared->path), "/weft%d-av-%u-%016" PRIx64 "-%0*d",
		 LAYOUT_VERSION, (unsigned int)geteuid(), hash_text(hash_text(0, scope), name),
		 ENDING_LENGTH, 0);
	while ((err = try_to_open(shared, create, deadline)) == -FI_EAGAIN) {
		if (weft_now() > deadline)
			return -FI_ETIMEDOUT;
		weft_back_off(&rounds);
	}
	return err;
}

void weft_av_shared_close(struct weft_av_shared *shared)
{
	munmap(shared->av, weft_av_table_shared_size());
	leave(shared, !pass_gate(shared->fd, weft_now() + shared->timeout));
}
