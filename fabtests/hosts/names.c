/* Which form a name takes, and both forms in one job. */
#include "rig/cm.h"

#define SERVICE "7471"

/* The fixed port is free there. */
#define NAMES ALONE, .prepare = enter_own_network

static void check_token_is_demanded(const char *node, const char *service, uint64_t flags)
{
	struct rig_ep guarded, stranger;
	struct sockaddr_in address;
	uint64_t word = 1;

	rig_note("node %s, service %s", node ?: "none", service ?: "none");
	open_at(&guarded, node, service, flags);
	open_at(&stranger, NULL, NULL, 0);
	address = address_in(guarded.name);
	rig_ok(fi_tsendmsg(stranger.fid,
			   &(struct fi_msg_tagged){ .msg_iov = &(struct iovec){ &word, WORD },
						    .iov_count = 1,
						    .addr = rig_insert(&stranger, &address),
						    .context = &word },
			   FI_DELIVERY_COMPLETE));
	rig_failed(&stranger, &word, FI_EACCES);
	rig_equal(guarded.name_size, stranger.name_size);
	rig_ep_close(&stranger);
	rig_ep_close(&guarded);
}

RIG_TEST(names, keep_their_token_unless_a_port_is_asked_for, NAMES)
{
	check_token_is_demanded("127.0.0.1", NULL, FI_SOURCE);
	check_token_is_demanded("127.0.0.1", "0", FI_SOURCE);
	check_token_is_demanded("fi_sockaddr_in://127.0.0.1", NULL, FI_SOURCE);
	check_token_is_demanded("127.0.0.1", NULL, 0);
	check_token_is_demanded("127.0.0.1", SERVICE, 0);
}

static fi_addr_t insert_name_of(struct rig_ep *ep, const struct rig_ep *other)
{
	fi_addr_t address = rig_insert(ep, other->name);
	char name[RIG_NAME_MAX];

	/* What a lookup gives must name the same peer. */
	rig_ok(fi_av_lookup(ep->av, address, name, &(size_t){ sizeof(name) }));
	rig_ok(fi_av_remove(ep->av, &address, 1, 0));
	return rig_insert(ep, name);
}

RIG_TEST(names, of_both_forms_work_in_one_job, NAMES)
{
	const char *const services[] = { NULL, SERVICE };
	struct rig_ep server, client;
	fi_addr_t there, back;

	for (size_t i = 0; i < RIG_COUNT(services); i++) {
		open_at(&server, "127.0.0.1", services[i], FI_SOURCE);
		open_at(&client, NULL, NULL, 0);
		there = insert_name_of(&client, &server);
		back = insert_name_of(&server, &client);
		send_word(&server, back, 1);
		receive_word(&client, there, 1);
		send_word(&client, there, 2);
		receive_word(&server, back, 2);
		rig_equal(rig_counter(&server, rig_peers_counter(rig->link)), 1);
		rig_ep_close(&client);
		rig_ep_close(&server);
	}
}

RIG_TEST(names, may_be_uris_with_a_query, NAMES)
{
	struct rig_ep server, client;
	fi_addr_t there;

	open_at(&server, "fi_sockaddr://127.0.0.1:" SERVICE "?qos=3", NULL, FI_SOURCE);
	open_at(&client, "fi_sockaddr_in://127.0.0.1:" SERVICE "/a/b?qos=3&k=:", NULL, 0);
	there = rig_insert(&client, client.info->dest_addr);
	send_word(&client, there, 1);
	receive_word(&server, rig_insert(&server, client.name), 1);
	rig_ep_close(&client);
	rig_ep_close(&server);
}

static void check_takes_name(struct fid *fid, void *name, size_t size)
{
	char taken[RIG_NAME_MAX];

	rig_ok(fi_setname(fid, name, size));
	rig_ok(fi_getname(fid, taken, &(size_t){ sizeof(taken) }));
	rig_same(taken, name, size);
}

RIG_TEST(names, that_are_opaque_can_be_set, ALONE)
{
	struct opaque_name other;
	struct rig_ep ep, peer;
	fi_addr_t address;

	open_at(&ep, NULL, NULL, 0);
	open_at(&peer, NULL, NULL, 0);
	address = rig_insert(&peer, ep.name);
	close_fid(ep.fid);
	ep.fid = endpoint_open(&ep, ep.cq);
	/* The second differs from the first only in who it is. */
	memcpy(&other, ep.name, sizeof(other));
	other.token = other.incarnation;
	check_takes_name(&ep.fid->fid, &other, sizeof(other));
	check_takes_name(&ep.fid->fid, ep.name, ep.name_size);
	rig_ok(fi_enable(ep.fid));
	send_word(&peer, address, 1);
	receive_word(&ep, rig_insert(&ep, peer.name), 1);
	rig_ep_close(&peer);
	rig_ep_close(&ep);
}

/* The first is the address that it has already. */
RIG_TEST(names, lose_their_token_to_a_socket_address, NAMES)
{
	for (int moved = 0; moved < 2; moved++) {
		struct sockaddr_in address;
		struct rig_ep ep, peer;

		open_at(&ep, "127.0.0.1", NULL, FI_SOURCE);
		open_at(&peer, NULL, NULL, 0);
		close_fid(ep.fid);
		ep.fid = endpoint_open(&ep, ep.cq);
		rig_ok(fi_getname(&ep.fid->fid, ep.name, &ep.name_size));
		address = address_in(ep.name);
		if (moved)
			address.sin_port = htons(7471);
		check_takes_name(&ep.fid->fid, &address, sizeof(address));
		rig_ok(fi_enable(ep.fid));
		send_word(&peer, rig_insert(&peer, &address), 1);
		receive_word(&ep, rig_insert(&ep, peer.name), 1);
		rig_ep_close(&peer);
		rig_ep_close(&ep);
	}
}

RIG_TEST_ALL(names, that_are_opaque_can_be_set_on_connected_endpoints, CLIENT_SERVER)
{
	struct fid_ep *ep;

	if (rig->rank == SERVER) {
		close_fid(rig->cm->pep);
		ep = cm_endpoint(rig->cm, rig->cm->info);
		check_takes_name(&ep->fid, rig->cm->name, rig->ep.name_size);
		close_fid(ep);
		rig_ok(fi_passive_ep(rig->ep.fabric, rig->cm->info, &rig->cm->pep, NULL));
		check_takes_name(&rig->cm->pep->fid, rig->cm->name, rig->ep.name_size);
		rig_ok(fi_pep_bind(rig->cm->pep, &rig->cm->eq->fid, 0));
		rig_ok(fi_listen(rig->cm->pep));
	}
	rig_barrier(rig);
	cm_disconnect(rig, cm_establish(rig));
}
