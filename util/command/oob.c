#include <errno.h>
#include <fcntl.h>
#include <ifaddrs.h>
#include <limits.h>
#include <netdb.h>
#include <netinet/tcp.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#include "oob.h"
#include "output.h"
#include "proof.h"

enum {
	PROTOCOL = 1,
	BACKLOG = 16,
	/* A stranger that says nothing, or an address that does not answer, holds up the next. */
	TURN_SECONDS = 3,
	RETRY_MS = 100,
};

struct place {
	char host[NI_MAXHOST]; /* empty for all of this host's addresses */
	const char *port;
};

const char *own_host_name(void)
{
	static char name[HOST_NAME_MAX + 1];

	gethostname(name, sizeof(name) - 1);
	return name;
}

static bool is_port(const char *text, bool may_be_zero)
{
	long number = strtol(text, NULL, 10);

	return *text && !text[strspn(text, "0123456789")] && number <= UINT16_MAX &&
	       (number || may_be_zero);
}

static struct place place_of(const struct options *options)
{
	const char *text = options->operand_count ? options->operands[0] : "";
	const char *host = text, *end = strchrnul(text, ':'), *rest = end;
	struct place place = { .port = OOB_PORT };

	if (*text == '[') {
		end = strchr(++host, ']');
		rest = end ? end + 1 : NULL;
	} else if (*end && strchr(end + 1, ':')) {
		end = rest = strchr(end, '\0');
	}
	if (!rest || (*rest && *rest != ':') || (end == host && !options->listen) ||
	    end - host >= NI_MAXHOST)
		give_up(STATUS_USAGE, "'%s' is no address: give HOST, HOST:PORT or [IPV6]:PORT",
			text);
	if (*rest)
		place.port = rest + 1;
	if (!is_port(place.port, options->listen))
		give_up(STATUS_USAGE, "'%s' is no port: give a number from 1 to 65535", place.port);
	memcpy(place.host, host, (size_t)(end - host));
	return place;
}

void oob_check_address(const struct options *options)
{
	place_of(options);
}

static struct addrinfo *resolve(const struct place *place)
{
	struct addrinfo hints = { .ai_socktype = SOCK_STREAM,
				  .ai_flags = AI_PASSIVE | AI_NUMERICSERV },
			*found;
	int err = getaddrinfo(*place->host ? place->host : NULL, place->port, &hints, &found);

	if (err)
		give_up(STATUS_UNABLE, "cannot look up '%s': %s", place->host, gai_strerror(err));
	return found;
}

static int open_socket(const struct addrinfo *address)
{
	return socket(address->ai_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
}

static void set_option(int fd, int level, int name, int value)
{
	setsockopt(fd, level, name, &value, sizeof(value));
}

/* These two return a socket, or -errno. */
static int listen_at(const struct addrinfo *address)
{
	int fd = open_socket(address), err;

	if (fd < 0)
		return -errno;
	set_option(fd, SOL_SOCKET, SO_REUSEADDR, 1);
	set_option(fd, IPPROTO_IPV6, IPV6_V6ONLY, 0);
	if (!bind(fd, address->ai_addr, address->ai_addrlen) && !listen(fd, BACKLOG))
		return fd;
	err = errno;
	close(fd);
	return -err;
}

static int connect_to(const struct addrinfo *address, double seconds)
{
	struct pollfd output = { .fd = open_socket(address), .events = POLLOUT };
	socklen_t length = sizeof(int);
	int err;

	if (output.fd < 0)
		return -errno;
	err = connect(output.fd, address->ai_addr, address->ai_addrlen) ? errno : 0;
	if (err == EINPROGRESS) {
		while (!output.revents && poll_within(&output, 1, &seconds))
			;
		err = ETIMEDOUT;
		if (output.revents)
			getsockopt(output.fd, SOL_SOCKET, SO_ERROR, &err, &length);
	}
	if (!err)
		return output.fd;
	close(output.fd);
	return -err;
}

/* The listener's and the caller's side of the proof. Each gives whether the caller is admitted. */
static bool admit(struct oob *oob, const char *challenge)
{
	json_t *answer;
	bool right;

	line_await(&oob->line, TURN_SECONDS, &answer);
	right = proof_is_right(challenge, get_text(answer, "answer"));
	json_decref(answer);
	line_send(&oob->line, json_pack("{sb}", "admitted", right));
	return right;
}

static bool be_admitted(struct oob *oob, const char *challenge, double timeout)
{
	struct proof_text answer = proof_answer(challenge);
	json_t *verdict = oob_swap(oob, json_pack("{ss}", "answer", answer.text), timeout);
	bool admitted = get_truth(verdict, "admitted");

	json_decref(verdict);
	return admitted;
}

/* Returns NULL, or what is wrong with the other side, to free(). Then the line is closed. */
static char *greet(struct oob *oob, int fd, const char *command, const struct options *options)
{
	struct proof_text challenge = { "" };
	json_t *theirs;
	char *wrong = NULL;
	enum arrival arrival;

	fcntl(fd, F_SETFL, 0);
	set_option(fd, IPPROTO_TCP, TCP_NODELAY, 1);
	line_open(&oob->line, fd, options->timeout);
	if (oob->listens)
		challenge = proof_challenge();
	line_send(&oob->line,
		  json_pack("{si ss so ss}", "weft", PROTOCOL, "command", command, "host",
			    text_value("%s", own_host_name()), "challenge", challenge.text));
	arrival = line_await(&oob->line, oob->listens ? TURN_SECONDS : options->timeout, &theirs);
	snprintf(oob->host, sizeof(oob->host), "%s", get_text(theirs, "host"));
	if (arrival == NOTHING_YET || arrival == HUNG_UP)
		wrong = format_text("%s",
				    arrival == HUNG_UP ? "hung up without a word" : "says nothing");
	else if (!get_number(theirs, "weft"))
		wrong = format_text("is not the weft command");
	else if (get_number(theirs, "weft") != PROTOCOL)
		wrong = format_text("is another version of the weft command");
	else if (strcmp(get_text(theirs, "command"), command) != 0)
		wrong = format_text("runs `weft %s`, not `weft %s`", get_text(theirs, "command"),
				    command);
	else if (oob->listens ?
			 *challenge.text && !admit(oob, challenge.text) :
			 *get_text(theirs, "challenge") &&
				 !be_admitted(oob, get_text(theirs, "challenge"), options->timeout))
		wrong = format_text(
			"has another key: give FI_WEFT_KEY the same value on both hosts");
	json_decref(theirs);
	if (wrong)
		line_close(&oob->line);
	return wrong;
}

/* Of all addresses, IPv6's takes the calls of both families. */
static int open_listener(const struct place *place)
{
	struct addrinfo *found = resolve(place);
	int fd = -EAFNOSUPPORT;

	for (const struct addrinfo *address = found; address && !*place->host;
	     address = address->ai_next) {
		if (address->ai_family == AF_INET6 && fd < 0)
			fd = listen_at(address);
	}
	for (const struct addrinfo *address = found; address && fd < 0; address = address->ai_next)
		fd = listen_at(address);
	freeaddrinfo(found);
	if (fd < 0)
		give_up(STATUS_UNABLE, "cannot listen on port %s: %s; give --listen %s",
			place->port, strerror(-fd),
			fd == -EADDRNOTAVAIL ? "an address of this host" : "another, as in :9339");
	return fd;
}

static void announce(int fd, const struct place *place, const char *command)
{
	bool on_all = !place->host[strspn(place->host, "0.:")];
	const char *host = on_all ? own_host_name() : place->host;
	bool bracketed = strchr(host, ':');
	struct sockaddr_storage own;
	socklen_t length = sizeof(own);
	char port[NI_MAXSERV] = "";

	if (!getsockname(fd, (struct sockaddr *)&own, &length))
		getnameinfo((struct sockaddr *)&own, length, NULL, 0, port, sizeof(port),
			    NI_NUMERICSERV);
	complain("listening; on the other host, run: weft %s %s%s%s:%s", command,
		 bracketed ? "[" : "", host, bracketed ? "]" : "", port);
}

static void await_caller(struct oob *oob, const struct place *place, const struct options *options,
			 const char *command)
{
	struct pollfd listener = { .fd = open_listener(place), .events = POLLIN };
	double deadline = seconds_now() + options->wait;

	announce(listener.fd, place, command);
	while (oob->line.fd < 0) {
		char *wrong;
		int fd;

		if (seconds_now() > deadline)
			give_up(STATUS_UNABLE,
				"nobody called within %g s; see to the address and to firewalls, or give a longer --wait",
				options->wait);
		if (poll(&listener, 1, RETRY_MS) <= 0 ||
		    (fd = accept4(listener.fd, NULL, NULL, SOCK_CLOEXEC)) < 0)
			continue;
		wrong = greet(oob, fd, command, options);
		if (wrong)
			complain("ignoring a caller that %s", wrong);
		free(wrong);
	}
	close(listener.fd);
}

/* A script may start the listener at the same time, so a refusal is not final. */
static void call(struct oob *oob, const struct place *place, const struct options *options,
		 const char *command)
{
	struct addrinfo *found = resolve(place);
	double deadline = seconds_now() + options->wait;
	int fd = -EAFNOSUPPORT;
	char *wrong;

	progress_show("calling %s", place->host);
	do {
		for (const struct addrinfo *address = found; address && fd < 0;
		     address = address->ai_next)
			fd = connect_to(address, options->wait < TURN_SECONDS ? options->wait :
										TURN_SECONDS);
	} while (fd < 0 && poll(NULL, 0, RETRY_MS) <= 0 && seconds_now() < deadline);
	freeaddrinfo(found);

	if (fd == -ECONNREFUSED)
		give_up(STATUS_UNABLE,
			"nothing listens on port %s of %s; run `weft %s --listen` there first",
			place->port, place->host, command);
	if (fd < 0)
		give_up(STATUS_UNABLE,
			"cannot reach port %s of %s: %s; see to the address, the route and firewalls",
			place->port, place->host, strerror(-fd));
	wrong = greet(oob, fd, command, options);
	if (wrong)
		give_up(STATUS_UNABLE, "what listens on port %s of %s %s", place->port, place->host,
			wrong);
}

/* IPv4 is mapped, as a socket of both families has it. False for other families. */
static bool ip_of(const struct sockaddr *address, struct in6_addr *ip)
{
	if (address->sa_family == AF_INET6) {
		*ip = ((const struct sockaddr_in6 *)address)->sin6_addr;
		return true;
	}
	if (address->sa_family != AF_INET)
		return false;
	*ip = (struct in6_addr){ .s6_addr32 = {
					 0, 0, htonl(0xffff),
					 ((const struct sockaddr_in *)address)->sin_addr.s_addr } };
	return true;
}

static void find_interface(struct oob *oob)
{
	struct sockaddr_storage address = { 0 };
	socklen_t length = sizeof(address);
	struct in6_addr own, ip;
	struct ifaddrs *all;

	if (getsockname(oob->line.fd, (struct sockaddr *)&address, &length) ||
	    !ip_of((struct sockaddr *)&address, &own))
		return;
	oob->loopback = IN6_IS_ADDR_LOOPBACK(&own) ||
			(IN6_IS_ADDR_V4MAPPED(&own) && own.s6_addr[12] == IN_LOOPBACKNET);
	if (getifaddrs(&all))
		return;
	for (const struct ifaddrs *entry = all; entry && !*oob->iface; entry = entry->ifa_next) {
		if (oob->loopback ? entry->ifa_flags & IFF_LOOPBACK :
				    entry->ifa_addr && ip_of(entry->ifa_addr, &ip) &&
					    IN6_ARE_ADDR_EQUAL(&ip, &own))
			snprintf(oob->iface, sizeof(oob->iface), "%s", entry->ifa_name);
	}
	freeifaddrs(all);
}

void oob_open(struct oob *oob, const struct options *options, const char *command)
{
	struct place place = place_of(options);

	*oob = (struct oob){ .line.fd = -1, .listens = options->listen };
	(oob->listens ? await_caller : call)(oob, &place, options, command);
	find_interface(oob);
}

json_t *oob_swap(struct oob *oob, json_t *ours, double timeout)
{
	enum arrival arrival;
	json_t *theirs;

	line_send(&oob->line, ours);
	arrival = line_await(&oob->line, timeout, &theirs);
	if (arrival != ARRIVED)
		give_up(STATUS_UNABLE, "weft on %s %s", oob->host,
			arrival == NOTHING_YET ? "is silent" :
			arrival == HUNG_UP     ? "has gone" :
						 "sent what is no message of this command");
	return theirs;
}
