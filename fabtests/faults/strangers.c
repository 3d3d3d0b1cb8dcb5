/*
 * Callers and listeners that are not weft, or not this job. All of them are the test's own sockets
 * on loopback. Nothing here knows more of the handshake than the greeting, which never changes.
 */
#include <errno.h>
#include <netinet/in.h>
#include <sys/resource.h>
#include <sys/un.h>
#include "rig/census.h"
#include "rig/network.h"

#define KEY "a secret that must never be on the wire"
#define VERSION_OFFSET 4
/* The most callers that a listener holds before they prove the key, and the heap for each. */
#define CALLERS_MAX 1024
#define CALLER_BYTES 2048

#define GUARDED                                                           \
	.ranks = 2, .ep.addr_format = FI_SOCKADDR_IN, .ep.auth_key = KEY, \
	.ep.progress = FI_PROGRESS_AUTO

/* A relay may carry these calls: a token stands for one listener, wherever it is called. */
#define OPAQUE .ranks = 2, .ep.auth_key = KEY, .ep.progress = FI_PROGRESS_AUTO

/* The other side may have hung up already. */
static void say(int fd, const void *bytes, size_t length)
{
	rig_true(send(fd, bytes, length, MSG_NOSIGNAL) >= 0 || errno == ECONNRESET ||
		 errno == EPIPE);
}

static void hear_greeting(int fd, char greeting[GREETING_SIZE])
{
	rig_equal(recv(fd, greeting, GREETING_SIZE, MSG_WAITALL), GREETING_SIZE);
	rig_same(greeting, "weft", 4);
}

static void await_hang_up(int fd)
{
	char bytes[512];

	while (RIG_HERE(recv(fd, bytes, sizeof(bytes), 0) > 0))
		;
	close(fd);
}

static void take_census(struct rig *rig, void *census)
{
	*(struct census *)census = census_take();
}

static struct census census_of_target(struct rig *rig)
{
	struct census census;

	rig_call(rig, rig->target, take_census, &census, sizeof(census));
	return census;
}

static void await_census_of_target(struct rig *rig, const struct census *before)
{
	struct census now;

	rig_wait_for("the target to free what the strangers took", true) {
		now = census_of_target(rig);
		if (now.descriptors <= before->descriptors && now.heap <= before->heap)
			return;
		rig_note("the target has %zd more descriptors and %zd more bytes",
			 now.descriptors - before->descriptors, now.heap - before->heap);
	}
}

static uint64_t peers_of_target(struct rig *rig)
{
	return rig_remote_counter(rig, rig->target, rig_peers_counter(rig->link)) +
	       rig_remote_counter(rig, rig->target, "peers_lost");
}

static void check_a_new_peer_gets_in(struct rig *rig)
{
	struct sockaddr_in address = address_in(rig_name(rig->target));
	struct rig_remote to = *rig->remote;
	struct rig_ep visitor;

	rig_ep_open(&visitor, &rig->options.ep);
	to.addr = rig_insert(&visitor, &address);
	op_works(&visitor, &to);
	rig_ep_close(&visitor);
}

enum manner {
	HANGS_UP,
	RESETS,
	TALKS_GARBAGE,
	CUTS_ITS_GREETING_SHORT,
	GREETS_AND_TALKS_GARBAGE,
	HAS_ANOTHER_VERSION,
	MANNERS
};

static void pester(struct rig *rig, enum manner manner, uint64_t *seed)
{
	char greeting[GREETING_SIZE], garbage[4096];
	size_t length = rig_random(seed) % (rig_random(seed) % 2 ? sizeof(garbage) : 300);
	int fd = connect_socket(rig_name(rig->target));

	rig_fill(garbage, length, rig_random(seed));
	if (manner == RESETS)
		rig_ok(setsockopt(fd, SOL_SOCKET, SO_LINGER, &(struct linger){ 1, 0 },
				  sizeof(struct linger)));
	if (manner <= RESETS) {
		close(fd);
		return;
	}
	hear_greeting(fd, greeting);
	greeting[VERSION_OFFSET] += manner == HAS_ANOTHER_VERSION;
	if (manner != TALKS_GARBAGE)
		say(fd, greeting,
		    manner == CUTS_ITS_GREETING_SHORT ? length % GREETING_SIZE : GREETING_SIZE);
	if (manner != CUTS_ITS_GREETING_SHORT)
		say(fd, garbage, length);
	shutdown(fd, SHUT_WR);
	await_hang_up(fd);
}

RIG_TEST(strangers, that_talk_nonsense_cost_nothing_and_change_nothing, GUARDED)
{
	static const char zeroes[4096];
	struct census before;
	uint64_t seed = 1;

	op_works(&rig->ep, rig->remote);
	op_works(&rig->ep, rig->remote);
	before = census_of_target(rig);
	for (int i = 0; i < 40 * MANNERS; i++)
		pester(rig, i % MANNERS, &seed);
	RIG_HERE(await_census_of_target(rig, &before));
	for (enum manner manner = 0; manner < MANNERS; manner++) {
		pester(rig, manner, &seed);
		op_works(&rig->ep, rig->remote);
	}
	rig_equal(peers_of_target(rig), 1);
	rig_expect(rig, rig->remote, 0, zeroes, sizeof(zeroes));
	check_a_new_peer_gets_in(rig);
}

static void limit_descriptors(struct rig *rig, void *limit)
{
	set_limit(RLIMIT_NOFILE, *(rlim_t *)limit);
}

static void check_silent_crowd(struct rig *rig, size_t crowd, rlim_t limit, size_t held_max)
{
	int *fds = rig_alloc(crowd * sizeof(int));
	char greeting[GREETING_SIZE];
	struct census before, now;

	set_limit(RLIMIT_NOFILE, 2 * (rlim_t)CALLERS_MAX);
	rig_call(rig, rig->target, limit_descriptors, &limit, sizeof(limit));
	op_works(&rig->ep, rig->remote);
	before = census_of_target(rig);
	for (size_t i = 0; i < crowd; i++)
		fds[i] = connect_socket(rig_name(rig->target));
	op_works(&rig->ep, rig->remote);
	check_a_new_peer_gets_in(rig);

	/* The listener has seen all of them by now. The visitor may not be forgotten yet. */
	hear_greeting(fds[crowd - 1], greeting);
	rig_await(rig_remote_counter(rig, rig->target, "peers_lost") >= 1);
	now = census_of_target(rig);
	rig_true(now.descriptors <= before.descriptors + held_max);
	rig_true(now.heap <= before.heap + held_max * CALLER_BYTES + MIB);
	for (size_t i = 0; i < crowd; i++)
		await_hang_up(fds[i]);
	rig_equal(census_of_target(rig).descriptors, before.descriptors);
	op_works(&rig->ep, rig->remote);
	free(fds);
}

RIG_TEST(silent_strangers, are_bounded_and_dropped, GUARDED)
{
	check_silent_crowd(rig, CALLERS_MAX + 300, 4 * CALLERS_MAX, CALLERS_MAX);
}

RIG_TEST(silent_strangers, that_outnumber_the_descriptors_leave_most_of_them_free, GUARDED)
{
	check_silent_crowd(rig, 160, 128, 128 / 4);
}

/* A listener of the test's own, and the target's window as if it were behind that. */
static int listen_in_between(struct rig *rig, struct rig_remote *to)
{
	struct sockaddr_in address = address_in(rig_name(rig->target));
	int fd = socket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK, 0);
	union {
		struct sockaddr_in plain;
		struct opaque_name opaque;
	} name;

	address.sin_port = 0;
	rig_ok(bind(fd, (struct sockaddr *)&address, sizeof(address)));
	rig_ok(listen(fd, 1));
	rig_ok(getsockname(fd, (struct sockaddr *)&address, &(socklen_t){ sizeof(address) }));
	*to = *rig->remote;
	memcpy(&name, rig_name(rig->target), sizeof(name));
	*(name.plain.sin_family == AF_INET ? &name.plain.sin_port : &name.opaque.port) =
		address.sin_port;
	to->addr = rig_insert(&rig->ep, &name);
	return fd;
}

static int take_call(int listener)
{
	int fd;

	rig_await((fd = accept(listener, NULL, NULL)) >= 0);
	return fd;
}

static void check_listener_is_refused(struct rig *rig, size_t changed_byte, int err)
{
	char greeting[GREETING_SIZE];
	struct word_op word;
	struct rig_remote to;
	int fd, listener = listen_in_between(rig, &to);

	op_post(&rig->ep, op_word(&word, OP_FETCH, &to, 0, 1));
	fd = take_call(listener);
	hear_greeting(fd, greeting);
	greeting[changed_byte]++;
	say(fd, greeting, sizeof(greeting));
	rig_failed(&rig->ep, &word, err);
	await_hang_up(fd);
	close(listener);
}

RIG_TEST(strangers, that_listen_give_the_caller_a_clear_error, GUARDED)
{
	check_listener_is_refused(rig, 0, FI_EIO);
	check_listener_is_refused(rig, VERSION_OFFSET, FI_ENOPROTOOPT);
	op_works(&rig->ep, rig->remote);
}

static void check_is_denied(struct rig *rig, struct rig_ep *ep, const void *name)
{
	struct rig_remote to = *rig->remote;
	struct word_op word;

	to.addr = rig_insert(ep, name);
	op_fails(ep, op_word(&word, OP_FETCH, &to, 0, 1), FI_EACCES);
	rig_equal(peek_word(rig, rig->remote, 0), 0);
	rig_equal(peers_of_target(rig), 0);
}

RIG_TEST(strangers, with_a_wrong_key_or_token_are_denied, .ranks = 2, .ep.auth_key = KEY)
{
	char name[RIG_NAME_MAX];
	size_t size = sizeof(name);
	struct rig_ep other;

	rig_ok(fi_av_lookup(rig->ep.av, rig->remote->addr, name, &size));
	rig_ep_open(&other, &(struct rig_ep_options){ .auth_key = KEY "!" });
	check_is_denied(rig, &other, name);
	rig_ep_close(&other);
	/* A name ends with its token. */
	name[size - 1] ^= 1;
	check_is_denied(rig, &rig->ep, name);
	op_works(&rig->ep, rig->remote);
}

/* Passes on what each side says, and keeps it. Index 0 is the caller. */
struct relay {
	int listener, fd[2];
	char said[2][8192];
	size_t length[2];
	struct rig_remote to;
	struct word_op add;
};

static void relay_start(struct relay *relay, struct rig *rig)
{
	*relay = (struct relay){ 0 };
	relay->listener = listen_in_between(rig, &relay->to);
	op_post(&rig->ep, op_word(&relay->add, OP_FETCH, &relay->to, 0, 1));
	relay->fd[0] = take_call(relay->listener);
	relay->fd[1] = connect_socket(rig_name(rig->target));
}

static void relay_from(struct relay *relay, int side)
{
	char *end = relay->said[side] + relay->length[side];
	ssize_t got = recv(relay->fd[side], end, sizeof(relay->said[side]) - relay->length[side],
			   MSG_DONTWAIT);

	if (got <= 0)
		return;
	say(relay->fd[!side], end, got);
	relay->length[side] += got;
}

static int relay_to_the_end(struct relay *relay, struct rig *rig)
{
	struct fi_cq_err_entry entry;

	rig_while(!rig_poll(&rig->ep, &entry)) {
		relay_from(relay, 0);
		relay_from(relay, 1);
		rig_idle();
	}
	return entry.err;
}

static void relay_finish(struct relay *relay, struct rig *rig)
{
	rig_ok(relay_to_the_end(relay, rig));
	rig_equal(peek_word(rig, rig->remote, 0), 1);
	rig_equal(rig_counter(&rig->ep, rig_peers_counter(rig->link)), 1);
}

RIG_TEST(strangers, that_pass_a_call_on_to_another_holder_of_the_key_get_nowhere, GUARDED)
{
	static struct relay relay;

	relay_start(&relay, rig);
	rig_equal(relay_to_the_end(&relay, rig), FI_EACCES);
	rig_equal(peers_of_target(rig), 0);
	op_works(&rig->ep, rig->remote);
}

RIG_TEST(strangers, that_eavesdrop_see_no_key_or_token_and_cannot_replay, OPAQUE)
{
	static struct relay relay;
	int fd;

	relay_start(&relay, rig);
	relay_finish(&relay, rig);
	for (int side = 0; side < 2; side++) {
		const char *token = rig_name(side) + offsetof(struct opaque_name, token);

		rig_true(relay.length[side] > GREETING_SIZE);
		rig_true(!memmem(relay.said[side], relay.length[side], token, WORD));
		for (size_t at = 0; at + 6 <= strlen(KEY); at++)
			rig_true(!memmem(relay.said[side], relay.length[side], &KEY[at], 6));
	}

	for (int side = 0; side < 2; side++) {
		fd = connect_socket(rig_name(rig->target));
		say(fd, relay.said[side], relay.length[side]);
		await_hang_up(fd);
	}
	rig_equal(peek_word(rig, rig->remote, 0), 1);
	rig_equal(peers_of_target(rig), 1);
	rig_equal(rig_remote_counter(rig, rig->target, "reconnects"), 0);
}

/* Among this process's own descriptors. */
static socklen_t find_abstract_socket(struct sockaddr_un *address)
{
	for (int fd = 0; fd < 256; fd++) {
		socklen_t length = sizeof(*address);

		*address = (struct sockaddr_un){ 0 };
		if (!getsockname(fd, (struct sockaddr *)address, &length) &&
		    address->sun_family == AF_UNIX && length > sizeof(sa_family_t) + 5 &&
		    !memcmp(address->sun_path, "\0weft", 5))
			return length;
	}
	return 0;
}

static void say_with_files(int fd, const void *bytes, size_t count)
{
	static const int files[] = { STDERR_FILENO, STDERR_FILENO, STDERR_FILENO, STDERR_FILENO };
	union {
		struct cmsghdr header;
		char bytes[CMSG_SPACE(sizeof(files))];
	} rights = { .header = { .cmsg_len = CMSG_LEN(count * sizeof(int)),
				 .cmsg_level = SOL_SOCKET,
				 .cmsg_type = SCM_RIGHTS } };
	struct msghdr message = { .msg_iov = &(struct iovec){ (void *)bytes, WORD },
				  .msg_iovlen = 1,
				  .msg_control = &rights,
				  .msg_controllen = CMSG_SPACE(count * sizeof(int)) };

	memcpy(CMSG_DATA(&rights.header), files, sizeof(files));
	rig_equal(sendmsg(fd, &message, 0), WORD);
}

/* The relay holds back the caller's proposal of links, so they are all ahead of the real neighbour. */
RIG_TEST(neighbourly_strangers, do_not_keep_the_real_neighbour_out, OPAQUE)
{
	static struct relay relay;
	struct sockaddr_un address;
	char garbage[100];
	socklen_t length;
	int fds[60];

	rig_check(rig->link == RIG_SHM, "this test is for shm");
	keep_stderr();
	relay_start(&relay, rig);
	rig_while(!(length = find_abstract_socket(&address))) {
		relay_from(&relay, 1);
		rig_idle();
	}
	for (size_t i = 0; i < RIG_COUNT(fds); i++) {
		fds[i] = socket(AF_UNIX, SOCK_DGRAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
		rig_ok(connect(fds[i], (struct sockaddr *)&address, length));
		rig_fill(garbage, sizeof(garbage), i);
		if (i % 6 > 2)
			say_with_files(fds[i], garbage, (size_t)1 << (i % 6 - 3));
		else
			rig_equal(send(fds[i], garbage, i, 0), i);
	}
	relay_finish(&relay, rig);
	for (size_t i = 0; i < RIG_COUNT(fds); i++) {
		rig_true(recv(fds[i], garbage, 1, 0) <= 0);
		close(fds[i]);
	}
	rig_equal(times_said("weft"), 0);
}
