/* Requests to the kernel's network stack. In the VM, starting ip or tc takes longer than a short pull. */
#pragma once

#include <linux/rtnetlink.h>
#include "check.h"

struct netlink_request {
	struct nlmsghdr header;
	char room[512];
};

void netlink_begin(struct netlink_request *request, uint16_t type, uint16_t flags, const void *head,
		   size_t size);
struct rtattr *netlink_add(struct netlink_request *request, uint16_t name, const void *value,
			   size_t size);
void netlink_add_text(struct netlink_request *request, uint16_t name, const char *text);
void netlink_add_number(struct netlink_request *request, uint16_t name, uint32_t number);
/* Makes the attribute hold all that was added after it. */
void netlink_nest(struct netlink_request *request, struct rtattr *outer);
/* In the calling thread's network namespace. Returns 0 or a negative errno. */
int netlink_ask(int protocol, struct netlink_request *request);
