/* More peers than an endpoint has records for at first, so that idle ones must give theirs up. */
#include <sys/resource.h>
#include "rig/peers.h"

enum {
	CROWD = 100,
	ROUNDS = 3,
};

#define CROWDED ALONE, .ep.caps = DIRECTED_CAPS, .ep.window_size = 4096

struct member {
	struct rig_ep ep;
	struct rig_remote window, centre;
};

static struct member *open_crowd(struct rig *rig)
{
	struct member *crowd = rig_alloc(CROWD * sizeof(*crowd));

	set_limit(RLIMIT_NOFILE, RLIM_INFINITY);
	rig_ep_open(&rig->ep, &rig->options.ep);
	for (size_t i = 0; i < CROWD; i++) {
		rig_ep_open(&crowd[i].ep, &rig->options.ep);
		crowd[i].window = rig_insert_ep(&rig->ep, &crowd[i].ep);
		crowd[i].centre = rig_insert_ep(&crowd[i].ep, &rig->ep);
	}
	return crowd;
}

static void close_crowd(struct rig *rig, struct member *crowd)
{
	for (size_t i = 0; i < CROWD; i++)
		rig_ep_close(&crowd[i].ep);
	rig_ep_close(&rig->ep);
	free(crowd);
}

static void send_for_match(struct rig_ep *ep, fi_addr_t to, size_t *value)
{
	struct iovec iov = { value, sizeof(*value) };
	struct fi_msg_tagged msg = {
		.msg_iov = &iov, .iov_count = 1, .addr = to, .tag = *value, .context = value
	};

	rig_post(ep, fi_tsendmsg(ep->fid, &msg, FI_COMPLETION | FI_MATCH_COMPLETE));
}

static void match(struct rig_ep *at, struct rig_ep *from, size_t *sent)
{
	size_t value = 0;

	post_receive(at, &value, sizeof(value), FI_ADDR_UNSPEC, *sent);
	rig_done(at, &value);
	rig_equal(value, *sent);
	rig_done(from, sent);
}

/* The first peer is owed a reply, and the second owes one. */
RIG_TEST(crowd, keeps_what_is_under_way_while_the_others_come_and_go, CROWDED)
{
	struct member *crowd = open_crowd(rig);
	size_t inbound = CROWD, outbound = CROWD + 1;

	send_for_match(&crowd[0].ep, crowd[0].centre.addr, &inbound);
	send_for_match(&rig->ep, crowd[1].window.addr, &outbound);
	rig_await(rig_counter(&rig->ep, "unexpected"));
	for (int round = 0; round < ROUNDS; round++) {
		for (size_t i = 2; i < CROWD; i++) {
			send_for_match(&rig->ep, crowd[i].window.addr, &i);
			match(&crowd[i].ep, &rig->ep, &i);
		}
	}
	match(&rig->ep, &crowd[0].ep, &inbound);
	match(&crowd[1].ep, &rig->ep, &outbound);
	close_crowd(rig, crowd);
}

static void read_byte(struct member *member, const struct rig_remote *region, int error)
{
	struct rig_ep *ep = &member->ep;
	char byte;

	rig_post(ep, fi_read(ep->fid, &byte, 1, NULL, member->centre.addr, region->base,
			     region->key, &byte));
	rig_failed(ep, &byte, error);
}

/* Every third member reads the region, and one of those leaves before it closes. */
RIG_TEST(crowd, revokes_an_rkey_at_its_holders_alone, CROWDED)
{
	struct member *crowd = open_crowd(rig);
	size_t holders = rig->link == RIG_SHM ? (CROWD + 2) / 3 - 1 : 0;
	struct rig_remote remote;
	struct rig_region region;

	rig_region_open(&region, &rig->ep, (struct rig_region_options){ .size = 4096 });
	remote = rig_region_describe(&region);
	for (size_t i = 0; i < CROWD; i++)
		read_byte(&crowd[i], i % 3 ? &crowd[i].centre : &remote, 0);
	rig_ep_close(&crowd[3].ep);
	rig_await(rig_counter(&rig->ep, "peers_lost"));

	rig_region_close(&region);
	rig_equal(rig_counter(&rig->ep, "withdrawals"), holders);
	for (size_t i = 6; i < CROWD; i += 3)
		read_byte(&crowd[i], &remote, FI_EKEYREJECTED);
	close_crowd(rig, crowd);
}

/* Members that are not polled cannot give their credit back. */
RIG_TEST(crowd, leaves_credit_for_a_newcomer_while_it_sleeps, CROWDED)
{
	static char sent[8 * KIB], received[sizeof(sent)];
	struct member *crowd, *newcomer;

	setenv("FI_WEFT_UNEXPECTED_LIMIT", "256K", 1);
	crowd = open_crowd(rig);
	newcomer = &crowd[CROWD - 1];
	for (struct member *member = crowd; member < newcomer; member++)
		pass_message(&member->ep, member->centre.addr, &rig->ep, FI_ADDR_UNSPEC);

	post_receive(&rig->ep, received, sizeof(received), FI_ADDR_UNSPEC, 0);
	rig_ok(fi_tsend(newcomer->ep.fid, sent, sizeof(sent), NULL, newcomer->centre.addr, 0,
			sent));
	rig_while(!rig_counter(&newcomer->ep, "send_eager")) {
		fi_cq_read(newcomer->ep.cq, NULL, 0);
		fi_cq_read(rig->ep.cq, NULL, 0);
		rig_equal(rig_counter(&newcomer->ep, "sends_held"), 0);
	}
	rig_done(&newcomer->ep, sent);
	rig_done(&rig->ep, received);
	close_crowd(rig, crowd);
}
