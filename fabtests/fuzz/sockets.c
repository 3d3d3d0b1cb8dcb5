/*
 * Every socket is one end of a socket pair. An address is only a label, so a call reaches a listener
 * of this run or is refused, whatever address an input has made up.
 */
#include <errno.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>
#include <weft/base/fork.h>
#include <weft/base/iov.h>
#include <weft/link/link.h>
#include "world.h"

enum {
	SOCKETS_MAX = 256,
	BACKLOG = 16,
	STRANGERS_MAX = 8,
	FIRST_PORT = 1000,
};

static struct socket {
	int fd;
	int far_end; /* until it is connected; a listener is made readable through it */
	bool listening, datagram;
	struct sockaddr_storage address, peer;
	int calls[BACKLOG];
	size_t call_count;
	size_t choke; /* bytes that the next read gives at most, or 0 */
} sockets[SOCKETS_MAX];

static size_t socket_count, stranger_count;
static int strangers[STRANGERS_MAX];
static uint16_t next_port;

void sockets_reset(void)
{
	while (stranger_count)
		close(strangers[--stranger_count]);
	next_port = FIRST_PORT;
}

bool sockets_are_closed(void)
{
	return !socket_count;
}

static struct socket *find(int fd)
{
	for (size_t i = 0; i < socket_count; i++) {
		if (sockets[i].fd == fd)
			return &sockets[i];
	}
	return NULL;
}

static int add(int fd, int far_end)
{
	require(socket_count < SOCKETS_MAX, "sockets do not pile up");
	sockets[socket_count++] = (struct socket){ .fd = fd, .far_end = far_end };
	return fd;
}

static void make_pair(int ends[2])
{
	require(!socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends), "socketpair works");
}

WRAP(weft_socket);
int __wrap_weft_socket(int family)
{
	int ends[2];

	make_pair(ends);
	return add(ends[0], ends[1]);
}

WRAP(weft_datagram_socket);
int __wrap_weft_datagram_socket(void)
{
	int fd = __wrap_weft_socket(AF_UNIX);

	find(fd)->datagram = true;
	return fd;
}

WRAP(weft_socket_pair);
int __wrap_weft_socket_pair(int *other)
{
	int ends[2];

	make_pair(ends);
	*other = ends[1];
	return add(ends[0], -1);
}

WRAP(weft_receive_descriptors);
int __wrap_weft_receive_descriptors(int fd, struct msghdr *message, int *descriptors)
{
	int count = __real_weft_receive_descriptors(fd, message, descriptors);
	struct stat status;

	for (int i = 0; i < count; i++) {
		if (!fstat(descriptors[i], &status) && S_ISSOCK(status.st_mode))
			add(descriptors[i], -1);
	}
	return count;
}

/* There is only one thread. */
WRAP(weft_unshare_descriptors);
bool __wrap_weft_unshare_descriptors(void)
{
	return true;
}

WRAP(weft_close);
void __wrap_weft_close(int fd)
{
	struct socket *socket = find(fd);

	require(!close(fd), "a descriptor is closed once");
	if (!socket)
		return;
	if (socket->far_end >= 0)
		close(socket->far_end);
	while (socket->call_count)
		close(socket->calls[--socket->call_count]);
	*socket = sockets[--socket_count];
}

static struct sockaddr_storage label(const struct sockaddr *address, socklen_t length)
{
	struct sockaddr_storage whole = { 0 };

	require(length <= sizeof(struct sockaddr_un), "an address fits its structure");
	memcpy(&whole, address, length);
	return whole;
}

/* Under _GNU_SOURCE, glibc passes socket addresses as transparent unions. */
WRAP(bind);
int __wrap_bind(int fd, __CONST_SOCKADDR_ARG address, socklen_t length)
{
	struct socket *socket = find(fd);
	struct sockaddr_in *ipv4;

	if (!socket)
		return 0;
	socket->address = label(address.__sockaddr__, length);
	ipv4 = (struct sockaddr_in *)&socket->address;
	if (ipv4->sin_family == AF_INET && !ipv4->sin_port)
		ipv4->sin_port = htons(next_port++);
	return 0;
}

WRAP(listen);
int __wrap_listen(int fd, int backlog)
{
	find(fd)->listening = true;
	return 0;
}

WRAP(getsockname);
int __wrap_getsockname(int fd, __SOCKADDR_ARG address, socklen_t *restrict length)
{
	memcpy(address.__sockaddr__, &find(fd)->address, *length);
	return 0;
}

WRAP(getpeername);
int __wrap_getpeername(int fd, __SOCKADDR_ARG address, socklen_t *restrict length)
{
	memcpy(address.__sockaddr__, &find(fd)->peer, *length);
	return 0;
}

/* The listener gets the end, if there is one with room. */
static bool ring(const struct sockaddr *address, socklen_t length, int end)
{
	struct sockaddr_storage wanted = label(address, length);

	for (struct socket *socket = sockets; socket < sockets + socket_count; socket++) {
		if (socket->listening && socket->call_count < BACKLOG &&
		    !memcmp((char *)&socket->address, (char *)&wanted, sizeof(wanted))) {
			socket->calls[socket->call_count++] = end;
			return write(socket->far_end, "", 1) == 1;
		}
	}
	return false;
}

/* The descriptor becomes the far end of the datagram socket that has the address. */
static bool aim(int fd, const struct sockaddr *address, socklen_t length)
{
	struct sockaddr_storage wanted = label(address, length);

	for (struct socket *socket = sockets; socket < sockets + socket_count; socket++) {
		if (socket->datagram &&
		    !memcmp((char *)&socket->address, (char *)&wanted, sizeof(wanted)))
			return dup2(socket->far_end, fd) == fd;
	}
	return false;
}

WRAP(connect);
int __wrap_connect(int fd, __CONST_SOCKADDR_ARG address, socklen_t length)
{
	struct socket *socket = find(fd);

	if (socket && socket->datagram && aim(fd, address.__sockaddr__, length))
		return 0;
	if (!socket || socket->far_end < 0 ||
	    !ring(address.__sockaddr__, length, socket->far_end)) {
		errno = ECONNREFUSED;
		return -1;
	}
	socket->far_end = -1;
	socket->peer = label(address.__sockaddr__, length);
	return 0;
}

WRAP(weft_accept);
int __wrap_weft_accept(int listener)
{
	struct socket *socket = find(listener);
	char byte;
	int fd;

	if (!socket->call_count || read(listener, &byte, 1) != 1) {
		errno = EAGAIN;
		return -1;
	}
	fd = socket->calls[0];
	memmove(socket->calls, socket->calls + 1, --socket->call_count * sizeof(fd));
	add(fd, -1);
	find(fd)->address = socket->address;
	/* Nobody dials it, so any will do. */
	find(fd)->peer = socket->address;
	return fd;
}

static size_t choked(int fd, size_t length)
{
	struct socket *socket = find(fd);

	if (socket && socket->choke) {
		length = weft_min(length, socket->choke);
		socket->choke = 0;
	}
	return length;
}

WRAP(recv);
ssize_t __wrap_recv(int fd, void *bytes, size_t capacity, int flags)
{
	ssize_t got = __real_recv(fd, bytes, choked(fd, capacity), flags);
	size_t length = (size_t)got;

	if (got <= 0)
		return got;
	if (tamper(AT_STREAM, 0, bytes, &length, capacity) != PASS_NEVER)
		return (ssize_t)length;
	errno = EAGAIN;
	return -1;
}

/* Without a descriptor it is tcp's: a payload in its place, and in the last piece what follows that. */
WRAP(recvmsg);
ssize_t __wrap_recvmsg(int fd, struct msghdr *header, int flags)
{
	const struct iovec *last = &header->msg_iov[header->msg_iovlen - 1];
	uint64_t changes = tally.changes[AT_STREAM];
	struct iovec pieces[WEFT_PIECES_MAX + 1];
	struct msghdr shorter = { .msg_iov = pieces };
	size_t payload = 0, ahead;
	ssize_t got;

	if (header->msg_control)
		return __real_recvmsg(fd, header, flags);
	for (const struct iovec *piece = header->msg_iov; piece < last; piece++) {
		const struct block *block = block_find(piece->iov_base, piece->iov_len);

		require(block && block->kind != BLOCK_READ_ONLY,
			"a payload is received into a buffer or region that may be written");
		payload += piece->iov_len;
	}
	shorter.msg_iovlen =
		weft_iov_slice(pieces, header->msg_iov, 0, choked(fd, payload + last->iov_len));
	got = __real_recvmsg(fd, &shorter, flags);
	if (got <= (ssize_t)payload)
		return got;
	ahead = (size_t)got - payload;
	if (tamper(AT_STREAM, 0, last->iov_base, &ahead, last->iov_len) == PASS_NEVER)
		ahead = 0;
	tally.sights[SAW_LOOK_AHEAD_CHANGED] += tally.changes[AT_STREAM] - changes;
	return (ssize_t)(payload + ahead);
}

static struct socket *take_connected(void)
{
	struct socket *socket = socket_count ? &sockets[take_below(socket_count)] : NULL;

	return socket && socket->far_end < 0 ? socket : NULL;
}

void sockets_cut_all(void)
{
	honest = false;
	for (size_t i = 0; i < socket_count; i++) {
		if (sockets[i].far_end < 0)
			shutdown(sockets[i].fd, SHUT_RDWR);
	}
}

void socket_cut(void)
{
	struct socket *socket = take_connected();

	if (!socket)
		return;
	honest = false;
	shutdown(socket->fd, (int)take_below(SHUT_RDWR + 1));
}

static void write_garbage(int fd)
{
	char bytes[UINT8_MAX];

	send(fd, bytes, take_bytes(bytes, sizeof(bytes)), MSG_NOSIGNAL);
}

void socket_write_garbage(void)
{
	struct socket *socket = take_connected();

	if (!socket)
		return;
	honest = false;
	write_garbage(socket->fd);
}

void socket_choke(void)
{
	struct socket *socket = take_connected();

	if (socket)
		socket->choke = take_number();
}

/* That leaves the run honest: a stranger must disturb nobody. */
void socket_call_as_stranger(const struct weft_name *name)
{
	union weft_sockaddr address;
	int ends[2];

	if (stranger_count == STRANGERS_MAX)
		return;
	make_pair(ends);
	strangers[stranger_count++] = ends[0];
	if (!ring(&address.any, weft_name_to_sockaddr(name, &address), ends[1]))
		close(ends[1]);
	for (unsigned int parts = take_below(3); parts; parts--)
		write_garbage(ends[0]);
}
