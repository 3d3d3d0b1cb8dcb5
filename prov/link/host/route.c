#include <linux/rtnetlink.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>
#include <weft/base/fork.h>
#include <weft/base/limits.h>
#include "route.h"

struct request {
	struct nlmsghdr header;
	struct rtmsg route;
	char attributes[3 * RTA_SPACE(sizeof(struct in6_addr))];
};

static void add_attribute(struct request *request, unsigned short type, const void *value,
			  size_t size)
{
	struct rtattr attribute = { .rta_len = RTA_LENGTH(size), .rta_type = type };
	char *end = (char *)request + request->header.nlmsg_len;

	memcpy(end, &attribute, sizeof(attribute));
	memcpy(end + RTA_LENGTH(0), value, size);
	request->header.nlmsg_len += RTA_SPACE(size);
}

/* The kernel has answered by the time that send returns: with a route, or with an error. */
static bool ask(const struct request *request)
{
	int fd = socket(AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC, NETLINK_ROUTE);
	struct nlmsghdr answer;
	bool found;

	if (fd < 0) {
		weft_limit_check_errno();
		return false;
	}
	found = send(fd, request, request->header.nlmsg_len, 0) > 0 &&
		recv(fd, &answer, sizeof(answer), MSG_DONTWAIT) == sizeof(answer) &&
		answer.nlmsg_type == RTM_NEWROUTE;
	close(fd);
	return found;
}

bool weft_route_exists(uint32_t ifindex, const struct in6_addr *from, const struct in6_addr *to)
{
	bool ipv4 = IN6_IS_ADDR_V4MAPPED(from);
	/* Without that flag, an IPv4 address that has no route is taken to be on the link. */
	struct request request = {
		.header = { .nlmsg_len = NLMSG_LENGTH(sizeof(struct rtmsg)),
			    .nlmsg_type = RTM_GETROUTE,
			    .nlmsg_flags = NLM_F_REQUEST },
		.route = { .rtm_family = ipv4 ? AF_INET : AF_INET6, .rtm_flags = RTM_F_FIB_MATCH },
	};

	if (ipv4 != IN6_IS_ADDR_V4MAPPED(to))
		return false;
	add_attribute(&request, RTA_OIF, &ifindex, sizeof(ifindex));
	if (ipv4) {
		add_attribute(&request, RTA_SRC, &from->s6_addr32[3], sizeof(struct in_addr));
		add_attribute(&request, RTA_DST, &to->s6_addr32[3], sizeof(struct in_addr));
	} else {
		/* Given a source, IPv6 would also answer with a route of another interface. */
		add_attribute(&request, RTA_DST, to, sizeof(*to));
	}
	return ask(&request);
}

int weft_netif_events_open(void)
{
	struct sockaddr_nl groups = { .nl_family = AF_NETLINK,
				      .nl_groups = RTMGRP_LINK | RTMGRP_IPV4_IFADDR |
						   RTMGRP_IPV6_IFADDR };
	int err, fd = weft_netlink_socket(NETLINK_ROUTE);

	if (fd < 0)
		return -errno;
	if (!bind(fd, (struct sockaddr *)&groups, sizeof(groups)))
		return fd;
	err = weft_errno();
	weft_close(fd);
	return err;
}

/* Events can be lost, so the caller asks the kernel how things stand. */
void weft_netif_events_drain(int fd)
{
	struct nlmsghdr event;

	while (recv(fd, &event, sizeof(event), MSG_DONTWAIT) > 0)
		;
}
