#include <string.h>
#include <unistd.h>
#include "peers.h"

#define NAP_MICROSECONDS 2000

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

	rig_wait_for("an error entry", !rig_poll(ep, &entry))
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
	rig_wait_for("a word", (count = fi_cq_readfrom(ep->cq, &entry, 1, &source)) == -FI_EAGAIN)
		rig_idle();
	rig_equal(count, 1);
	rig_equal(received, word);
	rig_equal(source, from);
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

void open_at(struct rig_ep *ep, const char *node, const char *service, uint64_t flags)
{
	rig_ep_open(ep, &(struct rig_ep_options){ SOURCE_CAPS, FI_PROGRESS_AUTO, .node = node,
						  .service = service, .flags = flags });
}

void move_to_address(struct rig_ep *ep, const void *address, size_t size)
{
	rig_close(ep->fid);
	ep->fid = endpoint_open(ep, ep->cq);
	rig_ok(fi_setname(&ep->fid->fid, (void *)address, size));
	rig_ok(fi_enable(ep->fid));
	memmove(ep->name, address, size);
}

void restart_peer(struct rig *rig, struct rig_ep *successor)
{
	const char *name = rig_name(rig->target);

	rig->options.ep.domain += rig_on_verbs(rig->link);
	rig_ep_open(successor, &rig->options.ep);
	rig_kill(rig, rig->target);
	close(bind_socket(name));
	move_to_address(successor, name, sizeof(struct sockaddr_in));
}

void enter_own_network(struct rig *rig)
{
	become_root();
	become_host();
}
