/* FI_AV_USER_ID: completions name a sender by the program's own ID. */
#include <arpa/inet.h>
#include <stdio.h>
#include "rig/av_calls.h"
#include "rig/group.h"

#define CAPS (FI_SOURCE | FI_SOURCE_ERR | FI_DIRECTED_RECV | FI_AV_USER_ID)
#define ID UINT64_C(0xfedcba9876543210)
/* More than a table's first size. */
#define CROWD 100

/* The group expects the sender's addr in completions, so that gets the ID. Returns the index. */
static fi_addr_t insert_as(struct sender *sender, fi_addr_t id)
{
	fi_addr_t index = id;

	rig_equal(
		fi_av_insert(group.receiver->av, sender->ep->name, 1, &index, FI_AV_USER_ID, NULL),
		1);
	sender->addr = id;
	return index;
}

static void insert_crowd(struct fid_av *av)
{
	fi_addr_t indices[CROWD];

	rig_equal(fi_av_insertsym(av, "127.0.0.1", 1, "1", CROWD, indices, 0, NULL), CROWD);
}

static void check_message(int sender, size_t size)
{
	struct msg *posted = RECEIVE(.size = size), *sent = SEND(.sender = sender, .size = size);

	msg_expect(posted, sent);
	msg_done(sent);
}

RIG_TEST(av_ids, stand_for_the_sender_in_every_kind_of_completion, .senders = 2,
	 .unknown_senders = true, .ep.caps = CAPS)
{
	struct msg *early = SEND(.sender = 1, .size = 8, .tag = 7);
	struct sender *sender = &group.sender[1];
	struct sender by_index;

	group_flush(1);
	by_index.addr = insert_as(sender, ID);
	rig_true(by_index.addr < 2);
	msg_found(RECEIVE(.tag = 7, .flags = FI_PEEK), early);
	msg_expect(RECEIVE(.size = 8, .tag = 7, .from = &by_index), early);
	for (size_t i = 0; i < SIZE_CLASSES; i++)
		check_message(1, group.sizes[i]);
}

RIG_TEST(av_ids, may_be_any_value_and_go_with_their_address, .senders = 2, .unknown_senders = true,
	 .ep.caps = CAPS)
{
	const fi_addr_t ids[] = { 0, 1, FI_ADDR_NOTAVAIL, FI_ADDR_NOTAVAIL - 1, ID };
	struct sender *sender = &group.sender[1];

	for (size_t i = 0; i < RIG_COUNT(ids); i++) {
		fi_addr_t index = insert_as(sender, ids[i]);

		rig_note("the ID %zu", i);
		check_message(1, 8);
		check_message(1, 8);
		rig_ok(fi_av_remove(group.receiver->av, &index, 1, 0));
		SEND(.sender = 1, .size = 8);
		msg_failed(RECEIVE(.size = 8), FI_EADDRNOTAVAIL);
	}
	sender->addr = rig_insert(group.receiver, sender->ep->name);
	check_message(1, 8);
}

RIG_TEST(av_ids, mix_with_indices_in_a_table_that_grows, .senders = 3, .unknown_senders = true,
	 .ep.caps = FI_SOURCE, .ep.addr_format = FI_SOCKADDR_IN)
{
	insert_crowd(group.receiver->av);
	group.sender[1].addr = rig_insert(group.receiver, group.sender[1].ep->name);
	insert_as(&group.sender[2], ID);
	insert_crowd(group.receiver->av);
	check_message(1, 8);
	check_message(2, 8);
}

RIG_TEST(av_ids, come_in_with_a_range_of_addresses, .senders = 2, .unknown_senders = true,
	 .ep.caps = CAPS, .ep.addr_format = FI_SOCKADDR_IN)
{
	const struct sockaddr_in *name = (const void *)group.sender[1].ep->name;
	char node[INET_ADDRSTRLEN], service[8];
	fi_addr_t ids[] = { ID - 1, ID };

	inet_ntop(AF_INET, &name->sin_addr, node, sizeof(node));
	snprintf(service, sizeof(service), "%d", ntohs(name->sin_port) - 1);
	rig_equal(
		fi_av_insertsym(group.receiver->av, node, 1, service, 2, ids, FI_AV_USER_ID, NULL),
		2);
	rig_equal(ids[1], ids[0] + 1);
	group.sender[1].addr = ID;
	check_message(1, 8);
}

/* Of a write with remote CQ data, or else of a message. */
static fi_addr_t next_source(struct rig_ep *ep, struct rig_remote *self, bool writes)
{
	struct fi_cq_data_entry entry;
	fi_addr_t source = 0;
	ssize_t count;

	if (writes) {
		rig_post(ep, fi_inject_writedata(ep->fid, "x", 1, 1, self->addr, self->base,
						 self->key));
	} else {
		rig_post(ep, fi_recv(ep->fid, NULL, 0, NULL, self->addr, NULL));
		rig_post(ep, fi_inject(ep->fid, NULL, 0, self->addr));
	}
	rig_while((count = fi_cq_readfrom(ep->cq, &entry, 1, &source)) == -FI_EAGAIN)
		rig_idle();
	rig_equal(count, 1);
	return source;
}

RIG_TEST(av_ids, are_set_later_in_a_vector_opened_for_them, ALONE)
{
	struct fi_av_attr attr = { .flags = FI_AV_USER_ID, .rx_ctx_bits = 2 };
	struct rig_remote self;
	struct rig_ep home, ep;

	setenv("FI_WEFT_LINKS", "self,tcp", 1);
	rig_ep_open(&home, &(struct rig_ep_options){ .caps = FI_MSG | FI_RMA | CAPS });
	ep = home;
	rig_ok(fi_av_open(ep.domain, &attr, &ep.av, NULL));
	ep.fid = endpoint_open(&ep, ep.cq);
	rig_ok(fi_enable(ep.fid));
	rig_ok(fi_getname(&ep.fid->fid, ep.name, &ep.name_size));
	self = rig_region_describe(&home.window);
	rig_equal(fi_av_insert(ep.av, ep.name, 1, &self.addr, FI_AV_USER_ID, NULL), -FI_EBADFLAGS);
	rig_equal(av_calls(ep.av)->set_user_id(ep.av, 0, ID, 0), -FI_EINVAL);

	for (fi_addr_t id = ID; id < ID + 2; id++) {
		self.addr = rig_insert(&ep, ep.name);
		rig_equal(next_source(&ep, &self, false), FI_ADDR_NOTAVAIL);
		rig_ok(av_calls(ep.av)->set_user_id(ep.av, self.addr, id, 0));
		rig_equal(next_source(&ep, &self, false), id);
		rig_ok(av_calls(ep.av)->set_user_id(ep.av, fi_rx_addr(self.addr, 1, 2), ~id, 0));
		rig_equal(next_source(&ep, &self, true), ~id);
		rig_equal(av_calls(ep.av)->set_user_id(ep.av, self.addr, id, AUTH_KEY),
			  -FI_EBADFLAGS);
		rig_ok(fi_av_remove(ep.av, &self.addr, 1, 0));
		rig_equal(av_calls(ep.av)->set_user_id(ep.av, self.addr, id, 0), -FI_EINVAL);
	}
	close_fid(ep.fid);
	close_fid(ep.av);
	rig_ep_close(&home);
}

RIG_TEST(av_ids, are_refused_where_they_cannot_work, .ranks = 1)
{
	struct fi_av_attr attr = { .flags = FI_AV_USER_ID };
	struct rig_ep *ep = &rig->ep, capable;
	fi_addr_t id = ID;
	struct fid_av *av;
	char name[32];

	rig_true(!((ep->info->caps | ep->info->domain_attr->caps) & FI_AV_USER_ID));
	rig_equal(fi_av_open(ep->domain, &attr, &av, NULL), -FI_EBADFLAGS);
	rig_equal(av_calls(ep->av)->set_user_id(ep->av, rig->remote->addr, ID, 0), -FI_EINVAL);
	rig_equal(fi_av_insert(ep->av, ep->name, 1, NULL, FI_AV_USER_ID, NULL), -FI_EINVAL);

	rig_ep_open(&capable, &(struct rig_ep_options){ .caps = FI_RMA | FI_AV_USER_ID });
	rig_true(capable.info->caps & capable.info->domain_attr->caps & FI_AV_USER_ID);
	snprintf(name, sizeof(name), "ids-%d", getpid());
	attr.name = name;
	rig_equal(fi_av_open(capable.domain, &attr, &av, NULL), -FI_EOPNOTSUPP);
	attr.flags = 0;
	rig_ok(fi_av_open(capable.domain, &attr, &av, NULL));
	rig_equal(fi_av_insert(av, ep->name, 1, &id, FI_AV_USER_ID, NULL), -FI_EOPNOTSUPP);
	close_fid(av);
	rig_ep_close(&capable);
}
