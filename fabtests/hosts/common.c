#include <fcntl.h>
#include <sched.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#include "common.h"

void open_at(struct rig_ep *ep, const char *node, const char *service, uint64_t flags)
{
	struct fi_info *hints = rig_hints(
		&(struct rig_ep_options){ .caps = SOURCE_CAPS, .progress = FI_PROGRESS_AUTO });

	*ep = (struct rig_ep){ .name_size = sizeof(ep->name) };
	rig_ok(fi_getinfo(RIG_API_VERSION, node, service, flags, hints, &ep->info));
	fi_freeinfo(hints);
	rig_ok(fi_fabric(ep->info->fabric_attr, &ep->fabric, NULL));
	rig_ok(fi_domain(ep->fabric, ep->info, &ep->domain, NULL));
	rig_ok(fi_av_open(ep->domain, &(struct fi_av_attr){ 0 }, &ep->av, NULL));
	rig_ok(fi_cq_open(ep->domain, &(struct fi_cq_attr){ .format = FI_CQ_FORMAT_DATA }, &ep->cq,
			  NULL));
	ep->fid = endpoint_open(ep, ep->cq);
	rig_ok(fi_enable(ep->fid));
	rig_ok(fi_getname(&ep->fid->fid, ep->name, &ep->name_size));
}

void close_at(struct rig_ep *ep)
{
	close_fid(ep->fid);
	close_fid(ep->cq);
	close_fid(ep->av);
	close_fid(ep->domain);
	close_fid(ep->fabric);
	fi_freeinfo(ep->info);
}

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

int call_socket(const void *name)
{
	struct sockaddr_in address = address_in(name);
	int fd = socket(AF_INET, SOCK_STREAM, 0);

	rig_true(fd >= 0);
	rig_ok(connect(fd, (struct sockaddr *)&address, sizeof(address)));
	return fd;
}

void send_word(struct rig_ep *ep, fi_addr_t to, uint64_t word)
{
	rig_post(ep, fi_tsend(ep->fid, &word, WORD, NULL, to, word, &word));
	rig_done(ep, &word);
}

void receive_word(struct rig_ep *ep, fi_addr_t from, uint64_t word)
{
	fi_addr_t source = FI_ADDR_NOTAVAIL;
	struct fi_cq_data_entry entry;
	uint64_t received = 0;
	ssize_t count;

	post_receive(ep, &received, WORD, from, word);
	while (RIG_HERE((count = fi_cq_readfrom(ep->cq, &entry, 1, &source)) == -FI_EAGAIN))
		rig_idle();
	rig_equal(count, 1);
	rig_equal(received, word);
	rig_equal(source, from);
}

void become_root(void)
{
	unsigned int user = geteuid();
	int fd;

	rig_check(!unshare(CLONE_NEWUSER), "this test needs a user namespace: %m");
	fd = open("/proc/self/uid_map", O_WRONLY | O_CLOEXEC);
	rig_true(fd >= 0 && dprintf(fd, "0 %u 1", user) > 0);
	close(fd);
}

void become_host(void)
{
	rig_ok(unshare(CLONE_NEWNET));
	shell("ip link set lo up");
	unsetenv("FI_WEFT_IFACE");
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
