/* Addresses in use: removal, named address vectors, IPv6. */
#include <arpa/inet.h>
#include <stdio.h>
#include "rig/rig.h"

/* Rank 0 sends a word. Returns, in the target, whom that took the sender for. */
static fi_addr_t pass_word(struct rig *rig, fi_addr_t to, uint64_t word)
{
	fi_addr_t source = FI_ADDR_NOTAVAIL;
	struct fi_cq_data_entry entry;
	uint64_t received = 0;
	ssize_t count;

	rig_barrier(rig);
	if (rig->rank == 0)
		rig_post(&rig->ep, fi_inject(rig->ep.fid, &word, WORD, to));
	if (rig->rank == rig->target) {
		rig_post(&rig->ep,
			 fi_recv(rig->ep.fid, &received, WORD, NULL, FI_ADDR_UNSPEC, NULL));
		rig_await((count = fi_cq_readfrom(rig->ep.cq, &entry, 1, &source)) != -FI_EAGAIN);
		rig_equal(count, 1);
		rig_equal(received, word);
	}
	rig_barrier(rig);
	return source;
}

RIG_TEST_ALL(addressing, a_peer_that_is_removed_and_put_back_loses_nothing, .ranks = 2,
	     .ep.caps = ALL_CLASSES | FI_SOURCE)
{
	struct rig_ep *ep = &rig->ep;
	fi_addr_t other = ep->peer[!rig->rank].addr;
	char name[RIG_NAME_MAX];

	rig_ok(fi_av_lookup(ep->av, other, name, &(size_t){ sizeof(name) }));
	for (uint64_t round = 0; round < 4; round++) {
		fi_addr_t source = pass_word(rig, other, round), before = other;

		if (rig->rank == rig->target) {
			rig_equal(source, other);
			rig_ok(fi_av_remove(ep->av, &other, 1, 0));
		}
		rig_equal(pass_word(rig, other, round), FI_ADDR_NOTAVAIL);
		if (rig->rank == 0) {
			rig_ok(fi_av_remove(ep->av, &other, 1, 0));
			rig_equal(fi_inject(ep->fid, &round, WORD, other), -FI_EINVAL);
		}
		/* Someone else takes the index, so the peer comes back under a new one. */
		rig_equal(rig_insert(ep, ep->name), before);
		other = rig_insert(ep, name);
	}
	/* A removal ends the connection, if that comes to rest in time. */
	rig_true(rig_counter(ep, rig_peers_counter(rig->link)) > 0);
	rig_equal(rig_counter(ep, "peers_lost"), 0);
	release_bindings(rig);
}

static int open_named(struct rig *rig, uint64_t flags, struct fid_av **av)
{
	char name[32];
	struct fi_av_attr attr = { .type = FI_AV_TABLE, .name = name, .flags = flags };

	snprintf(name, sizeof(name), "test of %d", (int)rig_pid(rig, 0));
	return fi_av_open(rig->ep.domain, &attr, av, NULL);
}

static void reach_through(struct rig *rig, struct fid_av *av)
{
	struct rig_remote to = rig->ep.peer[1];
	struct rig_ep reader = rig->ep;

	reader.av = av;
	reader.fid = endpoint_open(&reader, reader.cq);
	rig_ok(fi_enable(reader.fid));
	to.addr = 0;
	op_works(&reader, &to);
	rig_equal(fi_av_insert(av, reader.name, 1, NULL, 0, NULL), -FI_EACCES);
	rig_equal(fi_av_remove(av, &to.addr, 1, 0), -FI_EACCES);
	close_fid(reader.fid);
}

/* Ranks 0 and 2 have domains of one name on every link. */
RIG_TEST_ALL(addressing, a_named_av_is_shared_until_its_last_close, .ranks = 3)
{
	struct fid_av *av = NULL;
	char name[RIG_NAME_MAX];

	rig_equal(open_named(rig, FI_READ, &av), -FI_ENOENT);
	rig_barrier(rig);
	if (rig->rank == 0) {
		rig_ok(open_named(rig, 0, &av));
		rig_ok(fi_av_lookup(rig->ep.av, rig->ep.peer[1].addr, name,
				    &(size_t){ sizeof(name) }));
	}
	rig_barrier(rig);
	if (rig->rank == 2)
		rig_ok(open_named(rig, FI_READ, &av));
	rig_barrier(rig);
	if (rig->rank == 0) {
		rig_equal(fi_av_insert(av, name, 1, NULL, 0, NULL), 1);
		close_fid(av);
	}
	rig_barrier(rig);
	if (rig->rank == 2) {
		reach_through(rig, av);
		close_fid(av);
		rig_equal(open_named(rig, FI_READ, &av), -FI_ENOENT);
	}
}

/* Only the handshake uses the address, so rc needs no IPv6 on its own interfaces. */
RIG_TEST_ALL(addressing, ipv6_names_reach_an_endpoint, .env = "FI_WEFT_IFACE=lo",
	     .ep.addr_format = FI_SOCKADDR_IN6, .ep.caps = ALL_CLASSES | FI_SOURCE)
{
	struct rig_remote to = *rig->remote;
	char service[8], text[64], expected[64];
	struct sockaddr_in6 name;
	fi_addr_t source;

	rig_equal(rig->ep.name_size, sizeof(name));
	rig_ok(fi_av_lookup(rig->ep.av, to.addr, &name, &(size_t){ sizeof(name) }));
	rig_true(name.sin6_family == AF_INET6 && IN6_IS_ADDR_LOOPBACK(&name.sin6_addr));
	snprintf(service, sizeof(service), "%u", ntohs(name.sin6_port));
	snprintf(expected, sizeof(expected), "fi_sockaddr_in6://[::1]:%s", service);
	fi_av_straddr(rig->ep.av, &name, text, &(size_t){ sizeof(text) });
	rig_check(!strcmp(text, expected), "the address reads \"%s\"", text);

	source = pass_word(rig, to.addr, 6);
	if (rig->rank == rig->target)
		rig_equal(source, rig->ep.peer[0].addr);
	if (rig->rank == 0) {
		rig_equal(fi_av_insertsvc(rig->ep.av, "::1", service, &to.addr, 0, NULL), 1);
		op_works(&rig->ep, &to);
	}
	release_bindings(rig);
}

RIG_TEST(addressing, the_type_of_av_stays_open_unless_one_is_asked_for, .ranks = 1)
{
	struct fi_av_attr attr = { .type = rig->ep.info->domain_attr->av_type };
	struct fid_av *av;

	rig_equal(attr.type, FI_AV_UNSPEC);
	rig_ok(fi_av_open(rig->ep.domain, &attr, &av, NULL));
	rig_equal(attr.type, FI_AV_TABLE);
	close_fid(av);
}
