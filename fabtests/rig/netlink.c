#include <string.h>
#include <sys/socket.h>
#include <unistd.h>
#include "netlink.h"

static char *end_of(struct netlink_request *request)
{
	return (char *)request + request->header.nlmsg_len;
}

void netlink_begin(struct netlink_request *request, uint16_t type, uint16_t flags, const void *head,
		   size_t size)
{
	*request =
		(struct netlink_request){ .header = {
						  .nlmsg_len = NLMSG_SPACE(size),
						  .nlmsg_type = type,
						  .nlmsg_flags = NLM_F_REQUEST | NLM_F_ACK | flags,
					  } };
	memcpy(request->room, head, size);
}

struct rtattr *netlink_add(struct netlink_request *request, uint16_t name, const void *value,
			   size_t size)
{
	struct rtattr *attribute = (void *)end_of(request);

	request->header.nlmsg_len += RTA_SPACE(size);
	rig_true(request->header.nlmsg_len <= sizeof(*request));
	*attribute = (struct rtattr){ RTA_LENGTH(size), name };
	memcpy(RTA_DATA(attribute), value, size);
	return attribute;
}

void netlink_add_text(struct netlink_request *request, uint16_t name, const char *text)
{
	netlink_add(request, name, text, strlen(text) + 1);
}

void netlink_add_number(struct netlink_request *request, uint16_t name, uint32_t number)
{
	netlink_add(request, name, &number, sizeof(number));
}

void netlink_nest(struct netlink_request *request, struct rtattr *outer)
{
	outer->rta_len = (unsigned short)(end_of(request) - (char *)outer);
}

int netlink_ask(int protocol, struct netlink_request *request)
{
	int fd = socket(AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC, protocol);
	struct {
		struct nlmsghdr header;
		struct nlmsgerr body;
	} answer;

	rig_true(send(fd, request, request->header.nlmsg_len, 0) > 0);
	rig_equal(recv(fd, &answer, sizeof(answer), 0), sizeof(answer));
	close(fd);
	return answer.body.error;
}
