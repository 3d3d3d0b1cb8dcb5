/* Ports whose addresses change, that a container shares, or that lead apart; and traffic classes. */
#include <arpa/inet.h>
#include <fcntl.h>
#include <linux/if_ether.h>
#include <net/if.h>
#include <sched.h>
#include <rdma/fi_ext_weft.h>
#include "rig/cm.h"
#include "rig/lab.h"
#include "rig/network.h"

#define ADDRESS "10.77.0.2/24 dev cable1"
#define ROUTE "10.77.0.0/24 dev cable1 proto kernel scope link src 10.77.0.2"
#define MARK "the class of this packet"

static void restore(void)
{
	/* NOLINTNEXTLINE(cert-env33-c): the command is a constant. */
	cr_expect(!system("ip address replace " ADDRESS));
}

static void prepare_ud(struct rig *rig)
{
	setenv("FI_WEFT_LINKS", "ud", 1);
}

static void await_reconnects(struct rig_ep *ep, uint64_t count)
{
	rig_wait_for("a reconnect", rig_counter(ep, "reconnects") < count)
		rig_idle();
}

/* The connection holds on to the old index, so the address comes back at another. */
static void renew_address(struct rig *rig)
{
	uint64_t before = rig_counter(&rig->ep, "reconnects");

	shell("printf 'address %%s " ADDRESS "\\n' del add | ip -batch -");
	await_reconnects(&rig->ep, before + 1);
}

static void expect_one_connection(struct rig_ep *ep, const char *peers_counter)
{
	rig_equal(rig_counter(ep, peers_counter), 1);
	rig_equal(rig_counter(ep, "peers_lost"), 0);
}

static void outlive_address_on_rc(struct rig *rig)
{
	uint64_t looped;

	lab_borrow(lab_word(rig, 0));
	lab_fetch(lab_word(rig, 0), FI_BOR, 1);
	renew_address(rig);
	lab_borrow(lab_word(rig, 0));
	looped = rig_remote_counter(rig, rig->target, "atomic_loopback");
	rig_equal(lab_fetch(lab_word(rig, 0), FI_BOR, 2), 1);
	rig_equal(rig_remote_counter(rig, rig->target, "atomic_loopback") - looped, 1);
	expect_one_connection(&rig->ep, "peers_rc");
}

Test(ports, rc_and_the_loopback_outlive_their_address, .fini = restore)
{
	rig_run_initiator(&(struct rig_options){ 0 }, outlive_address_on_rc);
}

static void outlive_address_on_ud(struct rig *rig)
{
	lab_write(lab_word(rig, 0), 7);
	renew_address(rig);
	rig_equal(lab_read(lab_word(rig, 0)), 7);
	expect_one_connection(&rig->ep, "peers_ud");
}

Test(ports, ud_outlives_its_address, .fini = restore)
{
	rig_run_initiator(&(struct rig_options){ .prepare = prepare_ud }, outlive_address_on_ud);
}

struct pair {
	struct rig_ep eps[2];
	struct rig_remote window;
};

static struct lab_word open_pair(struct pair *pair)
{
	for (int i = 0; i < 2; i++)
		lab_open(&pair->eps[i], i);
	pair->window = rig_insert_ep(&pair->eps[0], &pair->eps[1]);
	return (struct lab_word){ &pair->eps[0], &pair->window, 0 };
}

static void close_pair(struct pair *pair)
{
	for (int i = 0; i < 2; i++)
		rig_ep_close(&pair->eps[i]);
}

/* Each end must have made a path with the new values, and perhaps a queue pair. */
static void move_subnet(struct lab_word word, unsigned int lid, unsigned int pkey_index,
			enum ibv_event_type event)
{
	uint64_t before = rig_counter(word.ep, "reconnects");

	interposer_set_subnet(lid, pkey_index);
	interposer_raise(event);
	await_reconnects(word.ep, before + 1);
	rig_true(interposer_subnet_uses().paths >= 2);
	rig_true(event != IBV_EVENT_PKEY_CHANGE || interposer_subnet_uses().queue_pairs >= 2);
}

static void follow_subnet_manager(struct rig *rig)
{
	static const char *const links[][2] = { { "rc", "peers_rc" }, { "ud", "peers_ud" } };

	for (size_t i = 0; i < RIG_COUNT(links); i++) {
		struct lab_word word;
		struct pair pair;

		setenv("FI_WEFT_LINKS", links[i][0], 1);
		interposer_set_subnet(10, 1);
		word = open_pair(&pair);
		rig_true(!strcmp(word.ep->info->nic->link_attr->network_type, "InfiniBand"));
		rig_true(strcmp(pair.eps[0].info->domain_attr->name,
				pair.eps[1].info->domain_attr->name) != 0);
		lab_read(word);
		/* More often than a path may break without carrying anything. */
		for (unsigned int lid = 20; lid <= 50; lid += 10)
			move_subnet(word, lid, 1, IBV_EVENT_LID_CHANGE);
		lab_write(word, 6);
		move_subnet(word, 50, 3, IBV_EVENT_PKEY_CHANGE);
		rig_equal(lab_read(word), 6);
		if (i == 0) {
			lab_borrow(word);
			lab_fetch(word, FI_BOR, 1);
			rig_true(rig_counter(&pair.eps[1], "atomic_loopback") > 0);
		}
		expect_one_connection(word.ep, links[i][1]);
		close_pair(&pair);
	}
}

RIG_TEST_CASE(ports, follow_a_new_lid_and_a_reordered_pkey_table, follow_subnet_manager, ALONE,
	      .env = "WEFT_LAB_EVENTS=yes")

/* For free(). */
static char *survey(void)
{
	struct fi_fabric_attr attr = { .name = "weft", .prov_name = "weft" };
	struct fi_weft_fabric_ops *ops;
	struct fid_fabric *fabric;
	char *json;

	rig_ok(fi_fabric(&attr, &fabric, NULL));
	rig_ok(fi_open_ops(&fabric->fid, FI_WEFT_FABRIC_OPS, 0, (void **)&ops, NULL));
	rig_ok(ops->survey(fabric, &json));
	rig_close(fabric);
	return json;
}

static bool survey_says(const char *text)
{
	char *json = survey();
	bool found = strstr(json, text);

	free(json);
	return found;
}

static size_t count_offered(struct rig *rig)
{
	struct fi_info *hints = rig_hints(&rig->options.ep), *list;
	size_t count = 0;

	rig_ok(fi_getinfo(RIG_API_VERSION, NULL, NULL, 0, hints, &list));
	for (const struct fi_info *info = list; info; info = info->next)
		count += info->nic != NULL;
	fi_freeinfo(list);
	fi_freeinfo(hints);
	return count;
}

/* An unrelated interface of the container's has the number that cable0 has on the host. */
RIG_TEST(ports, a_container_takes_a_gid_of_its_own, ALONE)
{
	unsigned int ifindex = if_nametoindex("cable0");

	keep_stderr();
	become_host();
	shell("ip link add other index %u up type dummy", ifindex);
	rig_equal(count_offered(rig), 0);
	rig_equal(times_said("all of its GIDs belong to other network namespaces"), 1);
	shell("nsenter -t %d -n ip link add pod link cable0 netns %d type macvlan && "
	      "printf '%%s\\n' 'address add 10.77.0.9/24 dev pod' 'link set pod up' | ip -batch -",
	      getppid(), getpid());
	/* The kernel adds the GID in its own time. */
	rig_wait_for("the container's GID", !survey_says("\"gid\":\"::ffff:10.77.0.9\""))
		usleep(10000);
	rig_equal(count_offered(rig), 1);
	shell("ip link delete pod");
}

static void lead_apart(struct rig *rig)
{
	rig_equal(count_offered(rig), 2);
	shell("ip route delete " ROUTE);
	rig_equal(count_offered(rig), 1);
	setenv("FI_WEFT_DEVICES", "rxe0,rxe1", 1);
	rig_equal(count_offered(rig), 2);
	rig_true(survey_says("\"apart\":true"));
}

static void restore_route(void)
{
	/* NOLINTNEXTLINE(cert-env33-c): the command is a constant. */
	cr_expect(!system("ip route append " ROUTE));
}

Test(ports, without_a_route_between_them_are_not_offered_together, .fini = restore_route)
{
	rig_run(&(struct rig_options){ ALONE }, lead_apart);
}

RIG_TEST(ports, on_two_infiniband_fabrics_that_look_alike_are_not_offered_together, ALONE,
	 .env = "WEFT_LAB_FABRICS=2")
{
	interposer_set_subnet(10, 1);
	rig_equal(count_offered(rig), 1);
	rig_equal(interposer_subnet_uses().paths, 2);
	/* The verdict is kept. */
	rig_equal(count_offered(rig), 1);
	rig_equal(interposer_subnet_uses().paths, 2);
}

/* Sends a message, and finds it among the IPv4 packets of all interfaces. */
static unsigned int class_sent_by(struct rig_ep *ep, struct fid_ep *sender, fi_addr_t to)
{
	int tap = socket(AF_PACKET, SOCK_DGRAM | SOCK_NONBLOCK, htons(ETH_P_IP));
	unsigned char packet[512];
	ssize_t length;

	rig_true(tap >= 0);
	rig_post(ep, fi_inject(sender, MARK, sizeof(MARK), to));
	rig_wait_for("the packet", (length = recv(tap, packet, sizeof(packet), 0)) < 0 ||
					   !memmem(packet, (size_t)length, MARK, sizeof(MARK))) {
		fi_cq_read(ep->cq, NULL, 0);
		rig_idle();
	}
	close(tap);
	return packet[1];
}

/* The first has DSCP 5 for its domain. The other has no class, and answers in the default one. */
static void expect_classes(struct rig_ep *ep, struct rig_ep *other, unsigned int unasked)
{
	unsigned int ecn = unasked & 3;
	fi_addr_t to = rig_insert(ep, other->name);
	struct fi_tx_attr bulk = { .tclass = FI_TC_BULK_DATA };
	struct fid_ep *own, *scalable, *context;

	own = endpoint_open(ep, ep->cq);
	rig_ok(fi_enable(own));
	rig_equal(class_sent_by(ep, own, to), 5 << 2 | ecn);
	rig_ok(fi_getname(&own->fid, ep->name, &ep->name_size));
	rig_equal(class_sent_by(other, other->fid, rig_insert(other, ep->name)), unasked);
	rig_close(own);

	ep->info->tx_attr->tclass = FI_TC_LOW_LATENCY;
	own = endpoint_open(ep, ep->cq);
	rig_ok(fi_enable(own));
	rig_equal(class_sent_by(ep, own, to), 18 << 2 | ecn);
	rig_close(own);

	rig_ok(fi_scalable_ep(ep->domain, ep->info, &scalable, NULL));
	rig_ok(fi_scalable_ep_bind(scalable, &ep->av->fid, 0));
	rig_ok(fi_tx_context(scalable, 0, &bulk, &context, NULL));
	rig_ok(fi_ep_bind(context, &ep->cq->fid, FI_TRANSMIT));
	rig_ok(fi_enable(context));
	rig_equal(class_sent_by(ep, context, to), 10 << 2 | ecn);
	rig_close(context);
	rig_close(scalable);
}

static void send_in_classes(const char *link, const char *peers_counter, unsigned int unasked)
{
	struct rig_ep_options options = { .caps = FI_MSG, .domain = 1 };
	struct fi_info *hints = rig_hints(&options), *info;
	struct rig_ep ep, other;

	setenv("FI_WEFT_LINKS", link, 1);
	rig_ep_open(&other, &options);
	hints->domain_attr->tclass = fi_tc_dscp_set(5);
	rig_ok(fi_getinfo(RIG_API_VERSION, NULL, NULL, 0, hints, &info));
	rig_domain_open(&ep, info);
	rig_ok(fi_av_open(ep.domain, &(struct fi_av_attr){ 0 }, &ep.av, NULL));
	ep.cq = cq_open(&ep);
	expect_classes(&ep, &other, unasked);
	rig_equal(rig_counter(&ep, peers_counter), 3);
	rig_ep_close(&ep);
	rig_ep_close(&other);
	fi_freeinfo(hints);
}

RIG_TEST(ports, packets_have_the_class_of_their_context_endpoint_domain_or_port, ALONE)
{
	send_in_classes("rc", "peers_rc", 106);
	send_in_classes("ud", "peers_ud", 106);
	send_in_classes("tcp", "peers_tcp", 0);
}

static void set_class(struct rig *rig)
{
	setenv("FI_WEFT_TRAFFIC_CLASS", "96", 1);
}

/* The two connections have the same domain and address, and must not share a worker. */
RIG_TEST_ALL(ports, each_connection_has_its_own_class, CLIENT_SERVER, .prepare = set_class)
{
	const uint32_t asked[] = { FI_TC_BULK_DATA, fi_tc_dscp_set(40) }, sent[] = { 96, 40 << 2 };

	for (size_t i = 0; i < RIG_COUNT(asked); i++) {
		struct fid_ep *ep;

		rig->cm->info->tx_attr->tclass = asked[i];
		ep = cm_establish(rig);
		if (rig->rank == CLIENT)
			rig_equal(class_sent_by(&rig->ep, ep, FI_ADDR_UNSPEC), sent[i]);
		cm_disconnect(rig, ep);
	}
}
