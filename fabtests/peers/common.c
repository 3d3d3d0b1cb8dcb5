#include <netinet/in.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>
#include "common.h"

#define NAP_MICROSECONDS 2000
#define DESCRIPTORS_MAX 64

void shorten_timeout(struct rig *rig)
{
	setenv("FI_WEFT_TIMEOUT", "2s", 1);
}

void expect_silence(struct rig_ep *ep, double seconds)
{
	struct fi_cq_err_entry entry;

	for (int naps = (int)(seconds * 1e6 / NAP_MICROSECONDS / 10); naps; naps--) {
		rig_check(!rig_poll(ep, &entry), "an entry came, with error %d", entry.err);
		usleep(10 * NAP_MICROSECONDS);
	}
}

int await_error(struct rig_ep *ep, const void *context, const char *words)
{
	struct fi_cq_err_entry entry;
	const char *text;

	while (!rig_poll(ep, &entry))
		usleep(NAP_MICROSECONDS);
	rig_true(entry.err && entry.op_context == context);
	text = fi_cq_strerror(ep->cq, entry.prov_errno, entry.err_data, NULL, 0);
	rig_check(strstr(text, words), "\"%s\" lacks \"%s\"", text, words);
	return entry.err;
}

void post_receive(struct rig_ep *ep, void *buffer, size_t size, fi_addr_t from, uint64_t tag)
{
	rig_post(ep, fi_trecv(ep->fid, buffer, size, NULL, from, tag, 0, buffer));
}

void pass_message(struct rig_ep *from, fi_addr_t to, struct rig_ep *receiver, fi_addr_t source)
{
	uint64_t sent = 0x5eed, received = 0;

	post_receive(receiver, &received, sizeof(received), source, sent);
	rig_post(from, fi_tsend(from->fid, &sent, sizeof(sent), NULL, to, sent, &sent));
	rig_done(from, &sent);
	rig_done(receiver, &received);
	rig_equal(received, sent);
}

void move_to_address(struct rig_ep *ep, const void *address, size_t size)
{
	if (ep->fid)
		close_fid(ep->fid);
	ep->fid = endpoint_open(ep, ep->cq);
	rig_ok(fi_setname(&ep->fid->fid, (void *)address, size));
	rig_ok(fi_enable(ep->fid));
	memmove(ep->name, address, size);
}

/* The address is free again once the kernel has closed the process's sockets. */
static void await_free_address(const struct sockaddr_in *address)
{
	int fd = socket(AF_INET, SOCK_STREAM, 0);

	rig_ok(setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &(int){ 1 }, sizeof(int)));
	while (RIG_HERE(bind(fd, (const struct sockaddr *)address, sizeof(*address))))
		usleep(1000);
	close(fd);
}

void restart_peer(struct rig *rig, struct rig_ep *successor)
{
	struct sockaddr_in address;

	rig_ok(fi_av_lookup(rig->ep.av, rig->remote->addr, &address, &(size_t){ sizeof(address) }));
	rig->options.ep.domain = rig->options.ep.domain + (rig->link > RIG_TCP);
	rig_ep_open(successor, &rig->options.ep);
	rig_kill(rig, 1);
	await_free_address(&address);
	move_to_address(successor, &address, sizeof(address));
}

static bool is_tcp_connection(int fd)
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
