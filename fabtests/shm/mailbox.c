/* A stranger gets to the caller's abstract socket before the listener does. */
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/un.h>
#include "rig/stall.h"

/* More than any backlog or queue of weft's holds. */
#define CALLS 1100

static _Atomic uint64_t *floods;

static void flood(const struct sockaddr *address, socklen_t length)
{
	static const uint64_t guess = 1;

	for (int i = 0; i < 2 * CALLS; i++) {
		int fd = socket(AF_UNIX, (i % 2 ? SOCK_STREAM : SOCK_DGRAM) | SOCK_NONBLOCK, 0);

		if (!syscall(SYS_connect, fd, address, length))
			send(fd, &guess, sizeof(guess), MSG_NOSIGNAL);
		close(fd);
	}
	++*floods;
}

/* It takes the place of libc's. */
int connect(int fd, __CONST_SOCKADDR_ARG addr, socklen_t len)
{
	const struct sockaddr_un *name = addr.__sockaddr_un__;

	if (floods && name->sun_family == AF_UNIX && !memcmp(name->sun_path, "\0weft-", 6))
		flood(addr.__sockaddr__, len);
	return (int)syscall(SYS_connect, fd, name, len);
}

static void set_stranger_on(struct rig *rig)
{
	floods = rig->board;
}

RIG_TEST(mailbox, takes_nothing_from_a_stranger, .prepare = set_stranger_on)
{
	op_works(&rig->ep, rig->remote);
	rig_equal(*floods, 1);
	rig_equal(rig_counter(&rig->ep, "peers_shm"), 1);
}
