/* Names and address vectors. */
#include <arpa/inet.h>
#include <stdio.h>
#include "rig/rig.h"

static void check_holds(struct fid_av *av, fi_addr_t addr, const void *name, size_t size)
{
	char found[RIG_NAME_MAX];
	size_t found_size = sizeof(found);

	rig_ok(fi_av_lookup(av, addr, found, &found_size));
	rig_equal(found_size, size);
	rig_same(found, name, size);
}

RIG_TEST(av, names_are_opaque_and_short_by_default, .ranks = 1)
{
	struct rig_ep *ep = &rig->ep;
	char start[4];
	char text[128];
	size_t size = 0;

	rig_true(ep->name_size > sizeof(struct sockaddr_in6) && ep->name_size <= 64);
	rig_equal(fi_getname(&ep->fid->fid, NULL, &size), -FI_ETOOSMALL);
	rig_equal(size, ep->name_size);
	check_holds(ep->av, rig->remote->addr, ep->name, ep->name_size);

	size = sizeof(start);
	fi_av_lookup(ep->av, rig->remote->addr, start, &size);
	rig_equal(size, ep->name_size);
	rig_same(start, ep->name, sizeof(start));

	size = sizeof(text);
	rig_true(fi_av_straddr(ep->av, ep->name, text, &size) == text);
	rig_true(size > 1);
	rig_equal(size, strlen(text) + 1);
}

RIG_TEST(av, a_table_gives_the_lowest_free_index, .ranks = 1, .ep.addr_format = FI_SOCKADDR_IN)
{
	static struct sockaddr_in names[3000];
	struct fi_av_attr attr = { .type = FI_AV_TABLE, .count = 4 };
	fi_addr_t removed[] = { 2000, 5 };
	fi_addr_t addrs[3];
	struct fid_av *av;

	/* These are only stored. */
	for (size_t i = 0; i < RIG_COUNT(names); i++)
		names[i] = (struct sockaddr_in){
			AF_INET, htons(1 + i), { htonl(INADDR_LOOPBACK) }, { 0 }
		};
	rig_ok(fi_av_open(rig->ep.domain, &attr, &av, NULL));
	rig_equal(fi_av_insert(av, names + 3, RIG_COUNT(names) - 3, NULL, 0, NULL),
		  RIG_COUNT(names) - 3);
	for (size_t i = 3; i < RIG_COUNT(names); i++)
		check_holds(av, i - 3, &names[i], sizeof(*names));

	rig_ok(fi_av_remove(av, removed, RIG_COUNT(removed), 0));
	rig_true(fi_av_lookup(av, 5, addrs, &(size_t){ sizeof(addrs) }) < 0);
	rig_true(fi_av_remove(av, removed, 1, 0) < 0);
	rig_equal(fi_av_insert(av, names, 3, addrs, 0, NULL), 3);
	rig_same(addrs, ((fi_addr_t[]){ 5, 2000, RIG_COUNT(names) - 3 }), sizeof(addrs));
	check_holds(av, 2000, &names[1], sizeof(*names));
	rig_equal(rig_counter(&rig->ep, "peers_lost"), 0);
	close_fid(av);
}

RIG_TEST(av, a_bad_name_is_left_out_and_its_neighbours_go_in, .ranks = 1)
{
	struct rig_ep *ep = &rig->ep;
	char names[2 * RIG_NAME_MAX];
	fi_addr_t addrs[2];
	int errors[2];

	memset(names, 0x5a, ep->name_size);
	memcpy(names + ep->name_size, ep->name, ep->name_size);
	rig_equal(fi_av_insert(ep->av, names, 2, addrs, FI_SYNC_ERR, errors), 1);
	rig_equal(addrs[0], FI_ADDR_NOTAVAIL);
	rig_true(errors[0] && !errors[1]);
	check_holds(ep->av, addrs[1], ep->name, ep->name_size);
}

/* The address that is freed goes to another peer, so a lookup that was cached would show. */
static void check_reuse(struct rig *rig)
{
	struct rig_remote first = rig->ep.peer[1];
	struct rig_remote second = rig->ep.peer[2];
	fi_addr_t both[] = { first.addr, second.addr };
	char name[RIG_NAME_MAX];
	struct word_op word;

	op_run(&rig->ep, op_word(&word, OP_FETCH, &first, 0, 1));
	rig_ok(fi_av_lookup(rig->ep.av, second.addr, name, &(size_t){ sizeof(name) }));
	rig_ok(fi_av_remove(rig->ep.av, both, RIG_COUNT(both), 0));
	rig_equal(op_call(&rig->ep, &word.op), -FI_EINVAL);

	second.addr = rig_insert(&rig->ep, name);
	op_run(&rig->ep, op_word(&word, OP_FETCH, &second, 0, 2));
	rig_equal(peek_word(rig, &first, 0), 1);
	rig_equal(peek_word(rig, &second, 0), 2);
}

RIG_TEST(av, a_table_forgets_a_removed_peer, .ranks = 3, .ep.av_type = FI_AV_TABLE)
{
	check_reuse(rig);
}

RIG_TEST(av, a_map_forgets_a_removed_peer, .ranks = 3, .ep.av_type = FI_AV_MAP)
{
	check_reuse(rig);
}

RIG_TEST(av, an_ip_address_and_a_port_reach_an_endpoint, .ep.addr_format = FI_SOCKADDR_IN)
{
	struct rig_remote to = *rig->remote;
	struct sockaddr_in name;
	char node[INET_ADDRSTRLEN];
	char service[8];

	rig_equal(rig->ep.name_size, sizeof(name));
	op_works(&rig->ep, &to);
	rig_ok(fi_av_lookup(rig->ep.av, to.addr, &name, &(size_t){ sizeof(name) }));
	rig_ok(fi_av_remove(rig->ep.av, &to.addr, 1, 0));

	rig_true(inet_ntop(name.sin_family, &name.sin_addr, node, sizeof(node)));
	snprintf(service, sizeof(service), "%u", ntohs(name.sin_port));
	rig_equal(fi_av_insertsvc(rig->ep.av, node, service, &to.addr, 0, NULL), 1);
	check_holds(rig->ep.av, to.addr, &name, sizeof(name));
	op_works(&rig->ep, &to);
}
