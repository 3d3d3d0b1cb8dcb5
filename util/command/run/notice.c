#include <arpa/inet.h>
#include <errno.h>
#include <fcntl.h>
#include <ifaddrs.h>
#include <net/if.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>
#include <common/run_notice.h>
#include "command/command.h"
#include "notice.h"
#include "words.h"

/* The home folder is the one that other hosts are likeliest to see. */
static void make_file(struct notice *notice)
{
	const char *folders[] = { getenv("HOME"), getenv("TMPDIR"), "/tmp" };

	for (size_t i = 0; i < ARRAY_SIZE(folders) && !notice->path; i++) {
		char *path = kept("%s" WEFT_NOTICE_FILE "XXXXXX", folders[i] ?: "");
		int fd = folders[i] && *folders[i] == '/' ? mkostemp(path, O_CLOEXEC) : -1;

		if (fd < 0)
			continue;
		close(fd);
		notice->path = path;
	}
}

/* Returns the port, or 0. Nothing is ever read from a caller. */
static uint16_t listen_on_all(struct notice *notice, sa_family_t family)
{
	/* The port has the same place in an IPv4 address. */
	struct sockaddr_in6 address = { .sin6_family = family };
	int fd = socket(family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
	socklen_t length = sizeof(address);

	if (fd < 0)
		return 0;
	if ((family == AF_INET6 &&
	     setsockopt(fd, IPPROTO_IPV6, IPV6_V6ONLY, &(int){ 0 }, sizeof(int))) ||
	    listen(fd, SOMAXCONN) || getsockname(fd, (struct sockaddr *)&address, &length)) {
		close(fd);
		return 0;
	}
	notice->listener = fd;
	return ntohs(address.sin6_port);
}

static void add_addresses(struct words *words, const struct ifaddrs *list, sa_family_t family)
{
	for (; list && words->count < WEFT_NOTICE_ADDRESSES; list = list->ifa_next) {
		const struct sockaddr_in6 *in6 = (const void *)list->ifa_addr;
		const struct sockaddr_in *in = (const void *)list->ifa_addr;
		char text[INET6_ADDRSTRLEN];

		if (!in || in->sin_family != family || !(list->ifa_flags & IFF_UP) ||
		    (family == AF_INET ? ntohl(in->sin_addr.s_addr) >> 24 == IN_LOOPBACKNET :
					 IN6_IS_ADDR_LINKLOCAL(&in6->sin6_addr) ||
						 IN6_IS_ADDR_LOOPBACK(&in6->sin6_addr)))
			continue;
		inet_ntop(family, family == AF_INET ? (const void *)&in->sin_addr : &in6->sin6_addr,
			  text, sizeof(text));
		words_add_once(words, kept("%s", text));
	}
}

static const char *own_addresses(void)
{
	struct words addresses = { 0 };
	struct ifaddrs *list;

	if (!getifaddrs(&list)) {
		add_addresses(&addresses, list, AF_INET);
		add_addresses(&addresses, list, AF_INET6);
		freeifaddrs(list);
	}
	return addresses.count ? words_join(&addresses, ",") : "127.0.0.1";
}

const char *notice_open(struct notice *notice)
{
	uint16_t port;

	*notice = (struct notice){ .listener = -1 };
	port = listen_on_all(notice, AF_INET6) ?: listen_on_all(notice, AF_INET);
	if (!port)
		return NULL;
	make_file(notice);
	return kept("%u,%s,%s", port, own_addresses(), notice->path ?: "/");
}

void notice_take_call(struct notice *notice)
{
	int fd = accept4(notice->listener, NULL, NULL, SOCK_CLOEXEC);

	notice->heard |= fd >= 0 || errno != EAGAIN;
	if (fd >= 0) {
		close(fd);
	} else if (errno != EAGAIN) {
		/* A call that cannot be taken would wake its poll for ever. */
		close(notice->listener);
		notice->listener = -1;
	}
}

bool notice_close(struct notice *notice)
{
	struct stat status;
	int fd;

	if (notice->listener >= 0)
		notice_take_call(notice);
	if (notice->listener >= 0)
		close(notice->listener);
	if (!notice->path)
		return notice->heard;
	/* NFS asks its server for the size when a file is opened. */
	fd = open(notice->path, O_RDONLY | O_CLOEXEC);
	if (fd >= 0) {
		notice->heard |= !fstat(fd, &status) && status.st_size;
		close(fd);
	}
	unlink(notice->path);
	return notice->heard;
}
