#include <errno.h>
#include <fcntl.h>
#include <net/if.h>
#include <sched.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>
#include <unistd.h>
#include "network.h"

#define DESCRIPTORS_MAX 64

struct sockaddr_in address_in(const void *name)
{
	struct sockaddr_in address;
	struct opaque_name opaque;

	memcpy(&address, name, sizeof(address));
	if (address.sin_family == AF_INET)
		return address;
	memcpy(&opaque, name, sizeof(opaque));
	address = (struct sockaddr_in){ .sin_family = AF_INET, .sin_port = opaque.port };
	memcpy(&address.sin_addr, opaque.ip, sizeof(address.sin_addr));
	return address;
}

int connect_socket(const void *name)
{
	struct sockaddr_in address = address_in(name);
	int fd = socket(AF_INET, SOCK_STREAM, 0);

	rig_true(fd >= 0);
	rig_ok(connect(fd, (struct sockaddr *)&address, sizeof(address)));
	return fd;
}

int bind_socket(const void *name)
{
	struct sockaddr_in address = address_in(name);
	int fd = socket(AF_INET, SOCK_STREAM, 0);

	rig_ok(setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &(int){ 1 }, sizeof(int)));
	rig_wait_for("the port to be free", bind(fd, (struct sockaddr *)&address, sizeof(address)))
		rig_nap();
	return fd;
}

bool is_tcp_connection(int fd)
{
	struct sockaddr_in peer = { 0 };

	return fd > STDERR_FILENO &&
	       !getpeername(fd, (struct sockaddr *)&peer, &(socklen_t){ sizeof(peer) }) &&
	       peer.sin_family == AF_INET;
}

size_t count_sockets(void)
{
	size_t count = 0;

	for (int fd = 0; fd < DESCRIPTORS_MAX; fd++)
		count += is_tcp_connection(fd);
	return count;
}

/*
 * Dissolving a connection sends a reset, and throws away both of the socket's queues. Not through
 * connect(), which ThreadSanitizer takes for the making of a descriptor that weft is using.
 */
bool reset_a_socket(uint64_t choice)
{
	static const struct sockaddr nowhere = { .sa_family = AF_UNSPEC };

	for (uint64_t i = 0; i < DESCRIPTORS_MAX; i++) {
		int fd = (int)((choice + i) % DESCRIPTORS_MAX);

		if (is_tcp_connection(fd)) {
			syscall(SYS_connect, fd, &nowhere, sizeof(nowhere));
			return true;
		}
	}
	return false;
}

void narrow_sockets(void)
{
	static const int sending = 4 * KIB, receiving = 32 * KIB;

	for (int fd = 0; fd < DESCRIPTORS_MAX; fd++) {
		if (!is_tcp_connection(fd))
			continue;
		rig_ok(setsockopt(fd, SOL_SOCKET, SO_SNDBUF, &sending, sizeof(sending)));
		rig_ok(setsockopt(fd, SOL_SOCKET, SO_RCVBUF, &receiving, sizeof(receiving)));
	}
}

void become_root(void)
{
	unsigned int user = geteuid(), group = getegid();

	rig_check(!unshare(CLONE_NEWUSER), "this test needs a user namespace: %m");
	write_file("/proc/self/setgroups", "deny");
	write_file("/proc/self/uid_map", "0 %u 1", user);
	write_file("/proc/self/gid_map", "0 %u 1", group);
}

void become_host(void)
{
	/* A new namespace queries every verbs port, which fails while another test's is being removed. */
	rig_while(unshare(CLONE_NEWNET)) {
		rig_check(errno == ENODEV || errno == EINVAL || errno == EPERM,
			  "cannot make a network namespace: %m");
		rig_nap();
	}
	set_loopback(true);
	unsetenv("FI_WEFT_IFACE");
}

void set_loopback(bool up)
{
	struct ifreq request = { .ifr_name = "lo", .ifr_flags = up ? IFF_UP : 0 };
	int fd = socket(AF_INET, SOCK_DGRAM, 0);

	rig_ok(ioctl(fd, SIOCSIFFLAGS, &request));
	close(fd);
}

void shell(const char *format, ...)
{
	char command[512] = "PATH=$PATH:/usr/sbin:/sbin; ";
	size_t used = strlen(command);
	va_list args;

	va_start(args, format);
	vsnprintf(command + used, sizeof(command) - used, format, args);
	va_end(args);
	/* NOLINTNEXTLINE(cert-env33-c): the commands hold only constants and numbers */
	rig_check(!system(command), "failed: %s", command + used);
}

void write_file(const char *path, const char *format, ...)
{
	int fd = open(path, O_WRONLY | O_CLOEXEC);
	va_list args;

	va_start(args, format);
	rig_check(fd >= 0 && vdprintf(fd, format, args) > 0, "cannot write %s: %m", path);
	va_end(args);
	close(fd);
}
