/* Who counts as a neighbour, and how large transfers reach it. */
#include <dirent.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <sys/prctl.h>
#include "rig/stall.h"

#define LARGE (700 * KIB + 3)

static void allow_every_link(struct rig *rig)
{
	unsetenv("FI_WEFT_LINKS");
}

/* Lines of /proc/self/maps, and open descriptors, whose file has this in its name. */
static size_t count_files(const char *text)
{
	DIR *descriptors = opendir("/proc/self/fd");
	const struct dirent *entry;
	char line[PATH_MAX];
	size_t count = count_mappings(text);

	rig_true(descriptors);
	while ((entry = readdir(descriptors))) {
		ssize_t length = readlinkat(dirfd(descriptors), entry->d_name, line, sizeof(line));

		count += length > 0 && memmem(line, length, text, strlen(text));
	}
	closedir(descriptors);
	return count;
}

static void check_link(struct rig *rig, enum rig_link link)
{
	if (rig->rank == 0)
		op_works(&rig->ep, rig->remote);
	rig_barrier(rig);
	rig_equal(rig_counter(&rig->ep, "peers_shm"), link == RIG_SHM);
	rig_equal(rig_counter(&rig->ep, "peers_tcp"), link == RIG_TCP);
	/* Its own doorbell is a mapping and a descriptor. Any more came from the peer. */
	rig_equal(count_files("memfd:weft ") > 2, link == RIG_SHM);
}

RIG_TEST_ALL(finding, default_settings_find_a_neighbour, .prepare = allow_every_link)
{
	check_link(rig, RIG_SHM);
}

static void refuse_in_one_rank(struct rig *rig)
{
	allow_every_link(rig);
	rig->options.ep.no_shared_memory = rig->rank == *(const int *)rig->options.arg;
}

RIG_TEST_ALL(finding, the_caller_may_refuse_shared_memory, .prepare = refuse_in_one_rank,
	     .arg = &(const int){ 0 })
{
	check_link(rig, RIG_TCP);
}

RIG_TEST_ALL(finding, the_listener_may_refuse_shared_memory, .prepare = refuse_in_one_rank,
	     .arg = &(const int){ 1 })
{
	check_link(rig, RIG_TCP);
}

/* LeakSanitizer traces its own process at exit. */
static void make_dumpable(void)
{
	rig_ok(prctl(PR_SET_DUMPABLE, 1, 0, 0, 0));
}

static void drop_root(void)
{
	/* That user may be unable to read the plugin. */
	start_libfabric();
	rig_check(!setgid(SOME_USER) && !setuid(SOME_USER), "cannot become user %d: %m", SOME_USER);
	rig_ok(prctl(PR_SET_PDEATHSIG, SIGKILL));
	make_dumpable();
}

/* With no map of users, every process seems to belong to the same one. */
static void enter_user_namespace(struct rig *rig)
{
	allow_every_link(rig);
	if (rig->rank == *(const int *)rig->options.arg)
		rig_check(!unshare(CLONE_NEWUSER), "this test needs a user namespace: %m");
}

static void become_a_stranger(struct rig *rig)
{
	allow_every_link(rig);
	if (geteuid())
		enter_user_namespace(rig);
	else if (rig->rank == *(const int *)rig->options.arg)
		drop_root();
}

RIG_TEST_ALL(finding, a_caller_of_another_user_falls_to_tcp, .prepare = become_a_stranger,
	     .arg = &(const int){ 0 })
{
	check_link(rig, RIG_TCP);
}

RIG_TEST_ALL(finding, a_listener_of_another_user_falls_to_tcp, .prepare = become_a_stranger,
	     .arg = &(const int){ 1 })
{
	check_link(rig, RIG_TCP);
}

RIG_TEST_ALL(finding, a_process_that_cannot_tell_users_apart_falls_to_tcp,
	     .prepare = enter_user_namespace, .arg = &(const int){ 1 })
{
	check_link(rig, RIG_TCP);
}

RIG_TEST_ALL(finding, neighbours_use_no_named_file_and_no_signal_handler, .bare = true,
	     .shared_window = true)
{
	struct sigaction before[NSIG] = { 0 };
	size_t named = count_files("/dev/shm");
	struct word_op misaligned;

	for (int signal = 1; signal < NSIG; signal++)
		sigaction(signal, NULL, &before[signal]);
	rig_ep_open(&rig->ep, &rig->options.ep);
	rig_connect(rig, &rig->ep);
	check_link(rig, RIG_SHM);
	op_run(&rig->ep, op_word(&misaligned, OP_FETCH, rig->remote, 61, 1));

	rig_equal(count_files("/dev/shm"), named);
	for (int signal = 1; signal < NSIG; signal++) {
		struct sigaction after = { 0 };

		sigaction(signal, NULL, &after);
		rig_check(after.sa_handler == before[signal].sa_handler, "signal %d is handled",
			  signal);
	}
}

/* Rank 0 writes, reads and receives, so each copy would be its own. */
static void check_large_transfers(struct rig *rig, bool copied)
{
	char *bytes = rig_alloc(LARGE), *back = rig_alloc(LARGE);
	struct op op = { OP_WRITE, .to = rig->remote, .size = LARGE, bytes, .result = back };
	struct rig_ep *ep = &rig->ep;

	rig_fill(bytes, LARGE, 1);
	if (rig->rank == rig->target) {
		rig_post(ep, fi_send(ep->fid, bytes, LARGE, NULL, ep->peer[0].addr, bytes));
		rig_done(ep, bytes);
	} else {
		rig_post(ep, fi_recv(ep->fid, back, LARGE, NULL, FI_ADDR_UNSPEC, back));
		rig_done(ep, back);
		rig_same(back, bytes, LARGE);
		rig_fill(bytes, LARGE, 2);
		op_run(ep, &op);
		op.kind = OP_READ;
		op.form = FORM_MSG;
		op.flags = FI_FENCE;
		op_run(ep, &op);
		rig_same(back, bytes, LARGE);
		rig_expect(rig, rig->remote, 0, bytes, LARGE);

		rig_equal(rig_counter(ep, "peers_shm"), 1);
		rig_equal(rig_counter(ep, "single_copies"), copied ? 3 : 0);
		rig_equal(rig_counter(ep, copied ? "rma_direct" : "rma_message"), 2);
		rig_equal(rig_counter(ep, copied ? "rendezvous_direct" : "rendezvous_message"), 1);
	}
	rig_barrier(rig);
	free(back);
	free(bytes);
}

static void be_unprivileged(struct rig *rig)
{
	if (!geteuid())
		drop_root();
}

RIG_TEST_ALL(single_copy, is_used_where_allowed, WITH_MESSAGES, .prepare = be_unprivileged)
{
	check_large_transfers(rig, true);
}

static void hide_the_target(struct rig *rig)
{
	be_unprivileged(rig);
	if (rig->rank == rig->target)
		rig_ok(prctl(PR_SET_DUMPABLE, 0, 0, 0, 0));
}

RIG_TEST_ALL(single_copy, yields_to_a_peer_that_is_not_dumpable, WITH_MESSAGES,
	     .prepare = hide_the_target)
{
	check_large_transfers(rig, false);
	make_dumpable();
}

static void forbid(struct rig *rig)
{
	rig_forbid_single_copy();
}

RIG_TEST_ALL(single_copy, yields_to_seccomp, WITH_MESSAGES, .prepare = forbid)
{
	check_large_transfers(rig, false);
}

RIG_TEST_ALL(single_copy, yields_to_seccomp_that_comes_after_the_probe, WITH_MESSAGES)
{
	if (rig->rank == 0) {
		rig_post(&rig->ep, fi_inject(rig->ep.fid, NULL, 0, rig->remote->addr));
	} else {
		rig_post(&rig->ep, fi_recv(rig->ep.fid, NULL, 0, NULL, FI_ADDR_UNSPEC, rig));
		rig_done(&rig->ep, rig);
	}
	rig_barrier(rig);
	rig_forbid_single_copy();
	check_large_transfers(rig, false);
}

RIG_TEST_ALL(single_copy, yields_to_the_setting, WITH_MESSAGES, .env = "FI_WEFT_SINGLE_COPY=off")
{
	check_large_transfers(rig, false);
}

/* Whether the target gets a turn during one copy is up to the scheduler, so this goes on until it has. */
static void copy_until_shared(struct rig *rig, size_t size)
{
	struct rig_remote *to = rig->remote;
	char *out = rig_alloc(size), *in = rig_alloc(size);
	uint64_t writes = 0, reads = 0, round = 0, before;

	rig_wait_for("a shared write and a shared read", !writes || !reads) {
		rig_fill(out, size, ++round);
		before = rig_counter(&rig->ep, "shared_copies");
		rig_post(&rig->ep, fi_write(rig->ep.fid, out, size, NULL, to->addr, to->base + 3,
					    to->key, out));
		rig_done(&rig->ep, out);
		writes += rig_counter(&rig->ep, "shared_copies") - before;

		before = rig_counter(&rig->ep, "shared_copies");
		rig_post(&rig->ep,
			 fi_read(rig->ep.fid, in, size, NULL, to->addr, to->base + 3, to->key, in));
		rig_done(&rig->ep, in);
		reads += rig_counter(&rig->ep, "shared_copies") - before;
		rig_same(in, out, size);
	}
	rig_expect(rig, to, 3 + size - KIB, out + size - KIB, KIB);
	free(in);
	free(out);
}

RIG_TEST(single_copy, is_shared_with_a_neighbour_that_polls, .ep.window_size = 16 * MIB)
{
	copy_until_shared(rig, 16 * MIB - 5);
	/* Two uneven halves; and sharing is tried again after a copy that got no help. */
	copy_until_shared(rig, 600 * KIB + 1);
}

static bool cpu_aliases(void)
{
	/* NOLINTNEXTLINE(cert-env33-c): the command is a constant. */
	return !system("grep -q AuthenticAMD /proc/cpuinfo && grep -qw fsrm /proc/cpuinfo");
}

/* The target lies so far after the source within a page, for a write and then for a read. */
static void copy_with_shift(struct rig *rig, const struct rig_remote *to, char *room, size_t shift)
{
	struct op op = { .kind = OP_WRITE, .to = to, .size = LARGE, .offset = shift };
	uint64_t bounced = rig_counter(&rig->ep, "copies_bounced");
	bool bounces = shift && shift < 32 && cpu_aliases();

	op.source = room;
	op.result = memset(room + MIB + 2 * shift, 0, LARGE);
	rig_fill(op.source, LARGE, shift + 100 * rig->rank);
	op_run(&rig->ep, &op);
	rig_equal(rig_counter(&rig->ep, "copies_bounced") > bounced, bounces);
	rig_expect(rig, to, shift, op.source, LARGE);

	bounced = rig_counter(&rig->ep, "copies_bounced");
	op.kind = OP_READ;
	op_run(&rig->ep, &op);
	rig_equal(rig_counter(&rig->ep, "copies_bounced") > bounced, bounces);
	rig_same(op.result, op.source, LARGE);
}

/* Each rank asks in turn, since the server's jobs count from the other end. */
RIG_TEST_ALL(single_copy, is_right_however_the_buffers_lie_in_their_pages)
{
	const struct rig_remote *to = &rig->ep.peer[!rig->rank];
	const size_t shifts[] = { 0, 1, 16, 31, 32 };
	char *room = aligned_alloc(4 * KIB, 2 * MIB);

	for (int turn = 0; turn < 2; turn++) {
		if (turn == rig->rank)
			op_works(&rig->ep, to);
		for (size_t i = 0; turn == rig->rank && i < RIG_COUNT(shifts); i++)
			copy_with_shift(rig, to, room, shifts[i]);
		rig_barrier(rig);
	}
	free(room);
}
