/*
 * How two neighbours exchange their files. The client's offer names a datagram socket. The server
 * sends its doorbell, the pair's file and one end of a socket pair there. The client, once it has
 * the answer, sends its own doorbell on that pair. Each arrives before the handshake message that
 * announces it, so nothing here waits.
 *
 * Neither side gives a file to another user. The client sees who has made the socket pair. The
 * server cannot see whose socket it sends to, and so sends only O_PATH descriptors, which the
 * kernel lets no other user open.
 */
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>
#include <rdma/fi_errno.h>
#include <weft/base/file.h>
#include <weft/base/fork.h>
#include <weft/base/random.h>
#include <weft/base/limits.h>
#include "link/host/sysfs.h"
#include "fd_passing.h"
#include "shm.h"

/* What the server sends. */
enum {
	DOORBELL,
	PAIR,
	SOCKET,
	POSTED
};

enum {
	USUAL_OVERFLOW_UID = 65534,
};

#define SEALS (F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL)

/* A file that could shrink would let a neighbour raise SIGBUS here. */
static int map_file(int fd, size_t size, void **memory)
{
	int seals = fcntl(fd, F_GET_SEALS);
	struct stat status;
	void *mapped;

	if (seals < 0 || fstat(fd, &status))
		return weft_errno();
	if (!(seals & F_SEAL_SHRINK) || (size_t)status.st_size != size)
		return -FI_EIO;
	mapped = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
	if (mapped == MAP_FAILED)
		return weft_errno();
	madvise(mapped, size, MADV_DONTFORK);
	*memory = mapped;
	return 0;
}

/* A new sealed file, mapped. */
static int make_file(size_t size, int *created, void **memory)
{
	int err, fd = memfd_create("weft", MFD_CLOEXEC | MFD_ALLOW_SEALING);

	if (fd < 0)
		return weft_errno();
	if (fchmod(fd, 0600) || weft_file_resize(fd, size) || fcntl(fd, F_ADD_SEALS, SEALS))
		err = weft_errno();
	else
		err = map_file(fd, size, memory);
	if (err)
		close(fd);
	else
		*created = fd;
	return err;
}

/*
 * To an address that is as good as random, about halfway between a program's own and its libraries'. A sanitizer allows
 * only those that are near the latter.
 */
static int scatter(struct shm_link *link)
{
	uintptr_t here = (uintptr_t)link->doorbell;
	size_t size = sizeof(*link->doorbell);
	uint64_t noise = weft_hash(weft_hash(weft_now()) + (uint64_t)getpid());

	for (uintptr_t span = here / 4; span > size; span >>= 8) {
		uintptr_t wanted = (here - span / 2 * 3 - noise % span) & -(uintptr_t)getpagesize();
		void *got = mmap((void *)wanted, size, PROT_READ | PROT_WRITE, MAP_SHARED,
				 link->doorbell_fd, 0);

		if (got == MAP_FAILED)
			return weft_errno();
		munmap(link->doorbell, size);
		link->doorbell = got;
		madvise(got, size, MADV_DONTFORK);
		if ((uintptr_t)got == wanted)
			break;
	}
	return 0;
}

int weft_shm_open_doorbell(struct shm_link *link)
{
	int err = make_file(sizeof(*link->doorbell), &link->doorbell_fd, (void **)&link->doorbell);

	if (!err)
		err = scatter(link);
	if (!err)
		link->doorbell->guard = (uintptr_t)&link->doorbell->guard;
	return err;
}

static int reopen(int fd, int flags, int *opened)
{
	char path[64];

	snprintf(path, sizeof(path), "/proc/thread-self/fd/%d", fd);
	*opened = open(path, flags | O_CLOEXEC);
	return *opened < 0 ? weft_errno() : 0;
}

static int map_path(int path, size_t size, void **memory)
{
	int fd, err = reopen(path, O_RDWR | O_NONBLOCK, &fd);

	if (err)
		return err;
	err = map_file(fd, size, memory);
	close(fd);
	return err;
}

/* In a user namespace, all the users that it does not map go by one number. */
static bool may_be_anyone(uid_t user)
{
	long overflow = weft_sysfs_number(0, "/proc/sys/kernel/overflowuid");

	return user == (overflow < 0 ? USUAL_OVERFLOW_UID : overflow) &&
	       weft_sysfs_number(2, "/proc/self/uid_map") != UINT32_MAX;
}

static int check_user(struct shm_conn *conn, int fd)
{
	struct ucred peer;
	socklen_t length = sizeof(peer);

	if (getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &length) || peer.uid != geteuid())
		return -FI_EPERM;
	conn->conn.pid = peer.pid;
	return 0;
}

void weft_shm_reset(struct shm_conn *conn)
{
	if (conn->socket >= 0)
		weft_close(conn->socket);
	if (conn->pair)
		munmap(conn->pair, sizeof(*conn->pair));
	if (conn->doorbell)
		munmap(conn->doorbell, sizeof(*conn->doorbell));
	conn->socket = -1;
	conn->pair = NULL;
	conn->in = conn->out = NULL;
	conn->conn.tx_slot = NULL;
	conn->doorbell = NULL;
}

int weft_shm_prepare(struct weft_conn *base, void *address, const void *offered)
{
	struct shm_conn *conn = shm_conn_of(base);
	struct shm_address ours = { .probe = (uintptr_t)&conn->cookie,
				    .guard = (uintptr_t)&conn->link->doorbell->guard,
				    .bell = conn->own_bell };
	int err;

	/* Nothing breaks a ring, so it never reconnects. */
	if (conn->started)
		return -FI_EINVAL;
	if (may_be_anyone(geteuid()))
		return -FI_EPERM;
	weft_shm_reset(conn);
	conn->is_client = !offered;
	err = weft_random_id(&conn->cookie);
	if (!err && !offered)
		err = weft_random_id(&ours.socket);
	if (!err && !offered)
		err = weft_shm_fd_socket_open(ours.socket, conn->cookie, &conn->socket);
	ours.cookie = conn->cookie;
	memcpy(address, &ours, sizeof(ours));
	return err;
}

static int pass_credentials(int fd, int on)
{
	return setsockopt(fd, SOL_SOCKET, SO_PASSCRED, &on, sizeof(on)) ? weft_errno() : 0;
}

static int make_pair(struct shm_conn *conn, int *path)
{
	int fd, err = make_file(sizeof(*conn->pair), &fd, (void **)&conn->pair);

	if (err)
		return err;
	err = reopen(fd, O_PATH, path);
	close(fd);
	return err;
}

static int send_files(struct shm_conn *conn)
{
	struct shm_fd_msg msg = { conn->theirs.cookie, POSTED, .files = { -1, -1, -1 } };
	int err = make_pair(conn, &msg.files[PAIR]);

	if (!err)
		err = reopen(conn->link->doorbell_fd, O_PATH, &msg.files[DOORBELL]);
	if (!err) {
		conn->socket = weft_socket_pair(&msg.files[SOCKET]);
		err = conn->socket < 0 ? weft_errno() : pass_credentials(conn->socket, true);
	}
	if (!err)
		err = weft_shm_fds_send_to(conn->theirs.socket, &msg);
	weft_shm_fds_close(&msg);
	return err;
}

static int take_files(struct shm_conn *conn)
{
	struct shm_fd_msg msg = { conn->cookie, .count = POSTED };
	struct shm_fd_msg answer = { conn->theirs.cookie, 1, .files = { conn->link->doorbell_fd } };
	int err = weft_shm_fds_recv(conn->socket, &msg);

	if (err)
		return err;
	weft_close(conn->socket);
	conn->socket = msg.files[SOCKET];
	msg.files[SOCKET] = -1;
	err = check_user(conn, conn->socket);
	if (!err)
		err = map_path(msg.files[DOORBELL], sizeof(*conn->doorbell),
			       (void **)&conn->doorbell);
	if (!err)
		err = map_path(msg.files[PAIR], sizeof(*conn->pair), (void **)&conn->pair);
	weft_shm_fds_close(&msg);
	return err ?: weft_shm_fds_send(conn->socket, &answer);
}

int weft_shm_join(struct weft_conn *base, const void *address)
{
	struct shm_conn *conn = shm_conn_of(base);
	int err;

	memcpy(&conn->theirs, address, sizeof(conn->theirs));
	if (conn->theirs.bell >= SHM_NEIGHBOURS_MAX)
		return -FI_EINVAL;
	err = conn->is_client ? take_files(conn) : send_files(conn);
	if (err)
		return err;
	conn->their_bell = conn->theirs.bell;
	conn->out = &conn->pair->rings[!conn->is_client];
	conn->in = &conn->pair->rings[conn->is_client];
	conn->conn.revoke_guard = &conn->out->revoke_guard;
	conn->has_shared_slot = conn->is_client;
	return 0;
}

static int take_answer(struct shm_conn *conn)
{
	struct shm_fd_msg msg = { conn->cookie, .count = 1 };
	int err = weft_shm_fds_recv(conn->socket, &msg);

	/* Without the file, the client has gone. */
	if (err)
		return err == -FI_EPERM ? -FI_ECONNRESET : err;
	conn->conn.pid = msg.sender;
	err = map_file(msg.files[DOORBELL], sizeof(*conn->doorbell), (void **)&conn->doorbell);
	weft_shm_fds_close(&msg);
	/* It would only slow the wake-ups down. */
	pass_credentials(conn->socket, false);
	return err;
}

int weft_shm_finish_connect(struct shm_conn *conn)
{
	int err = conn->is_client ? 0 : take_answer(conn);

	if (!err)
		weft_shm_probe_cma(conn);
	return err;
}
