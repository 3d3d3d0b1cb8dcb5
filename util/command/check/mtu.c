/* The largest IP packet that crosses each way, found with UDP packets that may not be fragmented. */
#include <errno.h>
#include <netdb.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>
#include "check.h"
#include "command/output.h"
#include "command/job.h"

/* How long a packet may lag behind the word that it was sent. */
#define LAG_SECONDS 0.15

enum {
	PACKET_MAX = 65535,
	UDP_HEADER = 8,
	STEPS = 16,
	COPIES = 3,
	/* Enough to narrow PACKET_MAX down to one size. */
	ROUNDS_MAX = 5,
};

struct ends {
	const json_t *ours, *theirs;
};

struct prober {
	int fd;
	bool ipv6;
	long headers;
	long crosses, might_cross; /* the bounds on this side's packets */
};

static char packet[PACKET_MAX];

static struct addrinfo *address_of(const json_t *domain, long long port)
{
	struct addrinfo hints = { .ai_socktype = SOCK_DGRAM,
				  .ai_flags = AI_NUMERICHOST | AI_NUMERICSERV },
			*found;
	char service[24];

	snprintf(service, sizeof(service), "%lld", port);
	if (getaddrinfo(get_text(domain, "address"), service, &hints, &found))
		worker_fail(0, "'%s' is no IP address", get_text(domain, "address"));
	return found;
}

static void must(int result, const char *what)
{
	if (result < 0)
		worker_fail(errno, "cannot %s: %s", what, strerror(errno));
}

static json_t *swap(json_t *ours)
{
	worker_send(ours);
	return worker_recv();
}

/* Returns the MTU of this side's interface. */
static long open_prober(struct prober *prober, const struct ends *ends)
{
	struct addrinfo *own = address_of(ends->ours, 0), *peer;
	struct sockaddr_in6 bound = { 0 }; /* the port lies alike in both families */
	socklen_t length = sizeof(bound);
	int probing = IP_PMTUDISC_PROBE;
	struct ifreq iface = { 0 };
	json_t *theirs;

	prober->ipv6 = own->ai_family == AF_INET6;
	prober->headers = (prober->ipv6 ? 40 : 20) + UDP_HEADER;
	prober->fd = socket(own->ai_family, SOCK_DGRAM | SOCK_NONBLOCK, 0);
	must(prober->fd, "open a UDP socket");
	must(bind(prober->fd, own->ai_addr, own->ai_addrlen), "bind a UDP socket");
	must(getsockname(prober->fd, (struct sockaddr *)&bound, &length), "name a UDP socket");
	must(setsockopt(prober->fd, prober->ipv6 ? IPPROTO_IPV6 : IPPROTO_IP,
			prober->ipv6 ? IPV6_MTU_DISCOVER : IP_MTU_DISCOVER, &probing,
			sizeof(probing)),
	     "forbid fragments");
	snprintf(iface.ifr_name, sizeof(iface.ifr_name), "%s", get_text(ends->ours, "interface"));
	must(ioctl(prober->fd, SIOCGIFMTU, &iface), "read the interface's MTU");

	theirs = swap(json_pack("{si}", "port", ntohs(bound.sin6_port)));
	peer = address_of(ends->theirs, get_number(theirs, "port"));
	if (peer->ai_family != own->ai_family)
		worker_fail(0, "one host has an IPv4 address, and the other only IPv6");
	must(connect(prober->fd, peer->ai_addr, peer->ai_addrlen),
	     "reach the other host's address");
	json_decref(theirs);
	json_decref(swap(json_object()));
	freeaddrinfo(own);
	freeaddrinfo(peer);
	return iface.ifr_mtu < PACKET_MAX ? iface.ifr_mtu : PACKET_MAX;
}

/* An error that a router has sent back fails one call, so none is final. */
static long largest_arrival(const struct prober *prober, long largest_sent)
{
	struct pollfd input = { .fd = prober->fd, .events = POLLIN };
	double budget = LAG_SECONDS;
	long largest = 0;

	while (largest < largest_sent && poll_within(&input, 1, &budget)) {
		ssize_t length = recv(prober->fd, packet, sizeof(packet), 0);

		if (length >= 0 && length + prober->headers > largest)
			largest = length + prober->headers;
	}
	return largest;
}

/* The largest go first, so a full buffer drops those that matter least. False once both sides know. */
static bool narrow(struct prober *prober)
{
	long step = (prober->might_cross - prober->crosses + STEPS - 1) / STEPS, sent, arrived;
	json_t *theirs;

	for (long size = prober->might_cross; size > prober->crosses && size >= prober->headers;
	     size -= step) {
		for (int copy = 0; copy < COPIES; copy++)
			send(prober->fd, packet, (size_t)(size - prober->headers), 0);
	}
	theirs = swap(json_pack("{sI}", "sent", (json_int_t)(step ? prober->might_cross : 0)));
	sent = get_number(theirs, "sent");
	json_decref(theirs);

	theirs = swap(json_pack("{sI}", "arrived", (json_int_t)largest_arrival(prober, sent)));
	arrived = get_number(theirs, "arrived");
	json_decref(theirs);
	if (arrived > prober->crosses && arrived <= prober->might_cross)
		prober->crosses = arrived;
	if (step && prober->crosses + step - 1 < prober->might_cross)
		prober->might_cross = prober->crosses + step - 1;
	return step || sent;
}

static json_t *probe(const void *plan, enum role role)
{
	struct prober prober = { 0 };
	socklen_t length = sizeof(int);
	int known = 0;
	long mtu;

	worker_note(json_pack("{ss}", "doing", "measuring the MTU"));
	mtu = open_prober(&prober, plan);
	/* An empty one first: it has the neighbour looked up, and opens a firewall that keeps state. */
	send(prober.fd, packet, 0, 0);
	json_decref(swap(json_object()));
	largest_arrival(&prober, prober.headers);

	prober.might_cross = mtu;
	for (int round = 0; round < ROUNDS_MAX && narrow(&prober); round++)
		;
	getsockopt(prober.fd, prober.ipv6 ? IPPROTO_IPV6 : IPPROTO_IP,
		   prober.ipv6 ? IPV6_MTU : IP_MTU, &known, &length);
	return json_pack("{sI sI si}", "interface", (json_int_t)mtu, "crosses",
			 (json_int_t)prober.crosses, "known", known);
}

/* TCP keeps to the smaller interface, and to what routers have told it. Nothing else saves it. */
static bool is_black_hole(const json_t *side, long long smaller)
{
	long long crosses = get_number(side, "crosses");

	return crosses < smaller && crosses < get_number(side, "known");
}

static void judge(struct check *check, const char *iface, const json_t *ours, const json_t *theirs)
{
	long long here = get_number(ours, "interface"), there = get_number(theirs, "interface");
	long long out = get_number(ours, "crosses"), in = get_number(theirs, "crosses");
	long long smaller = here < there ? here : there, crosses = out < in ? out : in;
	json_t *finding;

	if (!crosses) {
		finding = find(check, LEVEL_NOTE, "mtu",
			       "no UDP packet crosses, so only the links' own trials test the MTU");
		advise(check, "to have it measured, let UDP between the hosts through firewalls");
	} else if (is_black_hole(ours, smaller) || is_black_hole(theirs, smaller)) {
		finding = find(
			check, LEVEL_FAILURE, "mtu",
			"the interfaces have MTU %lld and %lld, but packets over %lld bytes vanish on the way",
			here, there, crosses);
		advise(check,
		       "raise the MTU of the switches between the hosts, or lower that of both interfaces to %lld",
		       crosses);
	} else if (here != there || crosses < smaller) {
		finding = find(
			check, LEVEL_WARNING, "mtu",
			"the interface has MTU %lld here and %lld on %s, and packets of up to %lld bytes cross",
			here, there, check->oob->host, crosses);
		advise(check, "give both interfaces, and all between them, the same MTU");
	} else {
		finding = find(check, LEVEL_OK, "mtu",
			       "IP packets of the full %lld bytes cross both ways on %s", crosses,
			       iface);
	}
	json_object_set_new(finding, "path_mtu", crosses ? json_integer(crosses) : json_null());
}

void check_mtu(struct check *check, const json_t *ours, const json_t *theirs)
{
	struct ends ends = { ours, theirs };
	struct job job = {
		.body = probe, .plan = &ends, .timeout = check->options->timeout, .oob = check->oob
	};
	bool listens = check->oob->listens;

	progress_show("measuring the MTU");
	if (job_run(&job)) {
		judge(check, get_text(ours, "interface"), job.results[listens ? FOLLOWER : LEADER],
		      job.results[listens ? LEADER : FOLLOWER]);
	} else {
		find(check, LEVEL_FAILURE, "mtu", "it cannot be measured: %s", job.error);
		advise(check, "%s",
		       check->oob->line.fd < 0 ?
			       REMEDY_FOR_LOST_HOST :
			       "set FI_WEFT_IFACE on each host to an interface that the other reaches");
	}
	job_free(&job);
}
