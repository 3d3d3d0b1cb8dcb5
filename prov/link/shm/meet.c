/*
 * How two neighbours come by their files. The caller's offer names an abstract Unix socket. The
 * listener connects to it and sends the pair's file and its doorbell; the caller, once it has the
 * answer, sends its own. Each is there before the handshake step that announces it, so nothing
 * here waits. Neither side gives a file to another user.
 */
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>
#include <rdma/fi_errno.h>
#include <weft/base/fork.h>
#include <weft/base/random.h>
#include <weft/base/shortage.h>
#include "link/sysfs.h"
#include "shm.h"

enum {
	FILES_MAX = 2,
	BACKLOG = 1024,
	USUAL_OVERFLOW_UID = 65534,
};

#define SEALS (F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL)

union rights {
	struct cmsghdr header;
	char bytes[CMSG_SPACE(FILES_MAX * sizeof(int))];
};

/* To the handshake, -FI_EAGAIN would mean that it should ask again. */
static int last_error(void)
{
	return errno == EAGAIN ? -FI_EBUSY : weft_errno();
}

/* Abstract sockets and addresses both belong to a network namespace. */
bool weft_shm_reaches(const struct weft_name *name)
{
	struct weft_name any_port = *name;
	union weft_sockaddr address;
	int fd = socket(name->family, SOCK_DGRAM | SOCK_CLOEXEC, 0);
	bool local;

	if (fd < 0) {
		weft_shortage_of_errno();
		return true;
	}
	any_port.port = 0;
	local = !bind(fd, &address.any, weft_name_to_sockaddr(&any_port, &address)) ||
		errno != EADDRNOTAVAIL;
	close(fd);
	return local;
}

/* A file that could shrink would let a neighbour raise SIGBUS here. */
static int map_file(int fd, size_t size, void **memory)
{
	int seals = fcntl(fd, F_GET_SEALS);
	struct stat status;
	void *mapped;

	if (seals < 0 || fstat(fd, &status))
		return last_error();
	if (!(seals & F_SEAL_SHRINK) || (size_t)status.st_size != size)
		return -FI_EIO;
	mapped = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
	if (mapped == MAP_FAILED)
		return last_error();
	madvise(mapped, size, MADV_DONTFORK);
	*memory = mapped;
	return 0;
}

int weft_shm_file(size_t size, int *created, void **memory)
{
	int err, fd = memfd_create("weft", MFD_CLOEXEC | MFD_ALLOW_SEALING);

	if (fd < 0)
		return last_error();
	if (fchmod(fd, 0600) || ftruncate(fd, (off_t)size) || fcntl(fd, F_ADD_SEALS, SEALS))
		err = last_error();
	else
		err = map_file(fd, size, memory);
	if (err)
		close(fd);
	else
		*created = fd;
	return err;
}

static socklen_t socket_address(uint64_t id, struct sockaddr_un *address)
{
	*address = (struct sockaddr_un){ .sun_family = AF_UNIX };
	return (socklen_t)(offsetof(struct sockaddr_un, sun_path) + 1 +
			   (size_t)snprintf(address->sun_path + 1, sizeof(address->sun_path) - 1,
					    "weft-%016" PRIx64, id));
}

static int open_socket(struct shm_conn *conn)
{
	conn->socket = weft_socket(AF_UNIX);
	return conn->socket < 0 ? last_error() : 0;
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

	if (getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &length) || peer.uid != geteuid() ||
	    may_be_anyone(peer.uid))
		return -FI_EPERM;
	conn->conn.pid = peer.pid;
	return 0;
}

static int send_files(int fd, uint64_t cookie, const int *files, size_t count)
{
	union rights rights = { .header = { .cmsg_len = CMSG_LEN(count * sizeof(int)),
					    .cmsg_level = SOL_SOCKET,
					    .cmsg_type = SCM_RIGHTS } };
	struct iovec piece = { &cookie, sizeof(cookie) };
	struct msghdr message = { .msg_iov = &piece,
				  .msg_iovlen = 1,
				  .msg_control = &rights,
				  .msg_controllen = CMSG_SPACE(count * sizeof(int)) };

	memcpy(CMSG_DATA(&rights.header), files, count * sizeof(int));
	return sendmsg(fd, &message, MSG_NOSIGNAL | MSG_DONTWAIT) < 0 ? last_error() : 0;
}

/*
 * The doorbell comes first, and then the pair's file if this side has none. -FI_EPERM if the sender
 * has not seen the handshake.
 */
static int receive_files(struct shm_conn *conn, int fd)
{
	union rights rights = { 0 };
	uint64_t cookie = 0;
	struct iovec piece = { &cookie, sizeof(cookie) };
	struct msghdr message = { .msg_iov = &piece,
				  .msg_iovlen = 1,
				  .msg_control = &rights,
				  .msg_controllen = sizeof(rights) };
	int files[FILES_MAX], err = -FI_EIO;
	size_t count = 0;

	if (recvmsg(fd, &message, MSG_CMSG_CLOEXEC | MSG_DONTWAIT) < 0)
		return errno == EAGAIN || errno == ECONNRESET ? -FI_EPERM : last_error();
	if (CMSG_FIRSTHDR(&message) && rights.header.cmsg_level == SOL_SOCKET &&
	    rights.header.cmsg_type == SCM_RIGHTS)
		count = (rights.header.cmsg_len - CMSG_LEN(0)) / sizeof(int);
	memcpy(files, CMSG_DATA(&rights.header), count * sizeof(int));

	if (cookie != conn->cookie) {
		err = -FI_EPERM;
	} else if (message.msg_flags & MSG_CTRUNC) {
		/* The kernel drops the files that this process has no descriptor for. */
		weft_shortage(WEFT_LIMIT_DESCRIPTORS);
		err = -FI_EMFILE;
	} else if (count == (conn->pair ? 1 : 2)) {
		err = map_file(files[0], sizeof(*conn->doorbell), (void **)&conn->doorbell);
	}
	if (!err && count == 2)
		err = map_file(files[1], sizeof(*conn->pair), (void **)&conn->pair);
	while (count--)
		close(files[count]);
	return err;
}

void weft_shm_part(struct shm_conn *conn)
{
	if (conn->socket >= 0)
		weft_close(conn->socket);
	if (conn->pair)
		munmap(conn->pair, sizeof(*conn->pair));
	if (conn->doorbell)
		munmap(conn->doorbell, sizeof(*conn->doorbell));
	conn->socket = -1;
	conn->pair = NULL;
	conn->conn.room = NULL;
	conn->doorbell = NULL;
}

int weft_shm_prepare(struct weft_conn *base, void *address, bool calling)
{
	struct shm_conn *conn = shm_conn_of(base);
	struct shm_address ours = { .probe = (uintptr_t)&conn->cookie, .bell = conn->own_bell };
	struct sockaddr_un name;
	int err;

	/* Nothing breaks a ring, so there is nothing to mend. */
	if (conn->started)
		return -FI_EINVAL;
	weft_shm_part(conn);
	conn->calling = calling;
	err = weft_random_id(&conn->cookie);
	if (!err)
		err = open_socket(conn);
	if (!err && calling)
		err = weft_random_id(&ours.socket);
	if (!err && calling &&
	    (bind(conn->socket, (struct sockaddr *)&name, socket_address(ours.socket, &name)) ||
	     listen(conn->socket, BACKLOG)))
		err = last_error();
	ours.cookie = conn->cookie;
	memcpy(address, &ours, sizeof(ours));
	return err;
}

static int call_back(struct shm_conn *conn, const struct shm_address *theirs)
{
	int err, files[FILES_MAX] = { conn->link->doorbell_fd };
	struct sockaddr_un name;

	if (connect(conn->socket, (struct sockaddr *)&name, socket_address(theirs->socket, &name)))
		return last_error();
	err = check_user(conn, conn->socket);
	if (!err)
		err = weft_shm_file(sizeof(*conn->pair), &files[1], (void **)&conn->pair);
	if (err)
		return err;
	err = send_files(conn->socket, theirs->cookie, files, FILES_MAX);
	close(files[1]);
	return err;
}

static int take_call(struct shm_conn *conn, const struct shm_address *theirs)
{
	int err = -FI_EPERM;

	/* Anyone may have connected. The listener is in the backlog, with its files sent. */
	for (int tries = 0; err == -FI_EPERM && tries <= BACKLOG; tries++) {
		int fd = weft_accept(conn->socket);

		if (fd < 0)
			return last_error();
		err = check_user(conn, fd) ?: receive_files(conn, fd);
		weft_close(err ? fd : conn->socket);
		if (!err)
			conn->socket = fd;
	}
	return err ?: send_files(conn->socket, theirs->cookie, &conn->link->doorbell_fd, 1);
}

int weft_shm_join(struct weft_conn *base, const void *address)
{
	struct shm_conn *conn = shm_conn_of(base);
	struct shm_address theirs;
	int err;

	memcpy(&theirs, address, sizeof(theirs));
	if (theirs.bell >= SHM_NEIGHBOURS_MAX)
		return -FI_EINVAL;
	err = conn->calling ? take_call(conn, &theirs) : call_back(conn, &theirs);
	if (err)
		return err;
	conn->their_bell = theirs.bell;
	conn->out = &conn->pair->rings[!conn->calling];
	conn->in = &conn->pair->rings[conn->calling];
	conn->conn.door = &conn->out->door;
	conn->has_baton = conn->calling;
	weft_shm_probe(conn, &theirs);
	return 0;
}

int weft_shm_meet(struct shm_conn *conn)
{
	int err = conn->calling ? 0 : receive_files(conn, conn->socket);

	/* This socket is known to be the caller's, so without the files that has gone. */
	return err == -FI_EPERM ? -FI_ECONNRESET : err;
}
