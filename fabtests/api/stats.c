/* The counters, through fi_open_ops and FI_WEFT_STATS. */
#include <fcntl.h>
#include <regex.h>
#include <stdio.h>
#include <sys/mman.h>
#include <rdma/fi_ext_weft.h>
#include "rig/rig.h"

#define JSON_STRING "\"([^\"\\[:cntrl:]]|\\\\[\"\\/bfnrt]|\\\\u[0-9a-fA-F]{4})*\""
#define JSON_MEMBER JSON_STRING ":(" JSON_STRING "|0|[1-9][0-9]*)"
#define JSON_OBJECT "^ *\\{" JSON_MEMBER "(," JSON_MEMBER ")*\\} *$"

static const char *const documented[] = {
	"rma_nic",	     "atomic_nic",	  "rma_message",	 "atomic_message",
	"rma_direct",	     "atomic_direct",	  "atomic_loopback",	 "loans",
	"recalls",	     "descriptions",	  "withdrawals",	 "nic_refusals",
	"regions_unpinned",  "transient_pins",	  "peers_self",		 "peers_tcp",
	"peers_rc",	     "peers_lost",	  "reconnects",		 "retransmits",
	"qp_created",	     "qp_destroyed",	  "background_events",	 "peers_shm",
	"rendezvous_direct", "single_copies",	  "windows_mapped",	 "wakeups",
	"peers_ud",	     "datagrams_refused", "datagrams_duplicate", "address_handles",
	"qp_resets",
};

static uint64_t atomics_started(const struct rig_ep *ep)
{
	return rig_counter(ep, "atomic_direct") + rig_counter(ep, "atomic_message") +
	       rig_counter(ep, "atomic_nic");
}

RIG_TEST(stats, are_listed_by_name_and_outlive_their_endpoint)
{
	struct fid_domain *domain = rig->ep.domain;
	struct fi_weft_domain_ops *ops;
	size_t listed = 0;
	uint64_t value;

	rig_true(fi_open_ops(&domain->fid, "other_ops", 0, (void **)&ops, NULL) < 0);
	rig_ok(fi_open_ops(&domain->fid, FI_WEFT_DOMAIN_OPS, 0, (void **)&ops, NULL));
	rig_equal(ops->size, sizeof(*ops));
	rig_equal(ops->counter(domain, "atomic", &value), -FI_ENOENT);
	for (size_t i = 0; ops->counter_name(i); i++) {
		rig_ok(ops->counter(domain, ops->counter_name(i), &value));
		for (size_t known = 0; known < RIG_COUNT(documented); known++)
			listed += !strcmp(ops->counter_name(i), documented[known]);
	}
	rig_equal(listed, RIG_COUNT(documented));

	rig_equal(atomics_started(&rig->ep), 0);
	op_works(&rig->ep, rig->remote);
	rig_close(rig->ep.fid);
	rig_equal(atomics_started(&rig->ep), 2);
	rig_equal(rig_counter(&rig->ep, "qp_destroyed"), rig->link == RIG_RC);
}

static void use_domain(struct rig *rig, struct rig_ep *ep, int times)
{
	struct rig_remote itself;

	rig_ep_open(ep, &rig->options.ep);
	itself = rig_insert_ep(ep, ep);
	for (int i = 0; i < times; i++)
		op_works(ep, &itself);
}

static char lines[TEXT_MAX];

static void name_file(struct rig *rig)
{
	char path[32];

	snprintf(path, sizeof(path), "/proc/self/fd/%d", *(const int *)rig->options.arg);
	setenv("FI_WEFT_STATS", path, 1);
}

static size_t times_in_file(int file, const char *text)
{
	ssize_t length = pread(file, lines, sizeof(lines) - 1, 0);
	size_t times = 0;

	lines[length < 0 ? 0 : length] = '\0';
	for (const char *at = lines; (at = strstr(at, text)); at++)
		times++;
	return times;
}

static void close_one_domain_and_leave_one_open(struct rig *rig)
{
	static struct rig_ep closed, left_open;
	const int *file = rig->options.arg;
	char pid[32];

	use_domain(rig, &closed, 1);
	use_domain(rig, &left_open, 3);
	rig_ep_close(&closed);
	snprintf(pid, sizeof(pid), "\"pid\":%d,", (int)getpid());
	rig_true(times_in_file(*file, pid));
	rig_true(strstr(lines, left_open.info->domain_attr->name));
}

static uint64_t member(const char *line, const char *name)
{
	char key[64];
	const char *found;

	snprintf(key, sizeof(key), "\"%s\":", name);
	found = strstr(line, key);
	cr_assert_not_null(found, "no %s in %s", name, line);
	return strtoull(found + strlen(key), NULL, 10);
}

static void check_line(const char *line, uint64_t operations)
{
	regex_t json;

	cr_assert_not_null(line, "a line is missing");
	cr_assert_eq(regcomp(&json, JSON_OBJECT, REG_EXTENDED | REG_NOSUB), 0);
	cr_assert_eq(regexec(&json, line, 0, NULL, 0), 0, "not JSON: %s", line);
	regfree(&json);
	member(line, "host");
	for (size_t i = 0; i < RIG_COUNT(documented); i++)
		member(line, documented[i]);
	cr_assert_eq(member(line, "atomic_direct"), operations);
	cr_assert_eq(member(line, "rma_direct"), operations);
	cr_assert_eq(member(line, "atomic_message"), 0);
}

Test(stats, go_to_a_file_when_a_domain_closes_or_else_at_exit)
{
	int file = memfd_create("stats", 0);
	char *rest = lines;

	cr_assert_geq(file, 0);
	rig_run(&(struct rig_options){ ALONE, .prepare = name_file, .arg = &file },
		close_one_domain_and_leave_one_open);
	cr_assert_eq(times_in_file(file, "unfinished"), 0);
	check_line(strsep(&rest, "\n"), 2);
	check_line(strsep(&rest, "\n"), 6);
	cr_assert(rest && !*rest, "the file does not end after two lines");
	close(file);
}

static void work_on(struct rig *rig, void *unused)
{
	struct rig_remote itself = rig_insert_ep(&rig->ep, &rig->ep);

	op_works(&rig->ep, &itself);
}

/* Both lines are written early and then again. The file is emptied under them in between. */
static void kill_one_of_two(struct rig *rig)
{
	int file = *(const int *)rig->options.arg;

	rig_await_asleep(times_in_file(file, "\"unfinished\":1}") == 2);
	rig_ok(ftruncate(file, 0));
	for (int round = 1; round <= 2; round++) {
		for (int rank = 0; rank < 2; rank++)
			rig_call(rig, rank, work_on, NULL, 0);
		rig_await_asleep(times_in_file(file, round == 1 ? "\"atomic_direct\":2," :
								  "\"atomic_direct\":4,") == 2);
	}
	rig_kill(rig, 1);
}

Test(stats, outlast_a_kill_and_have_one_line_for_each_domain)
{
	int file = memfd_create("stats", 0);
	char *rest = lines;

	cr_assert_geq(file, 0);
	rig_run_initiator(&(struct rig_options){ .ranks = 2,
						 .env = "FI_WEFT_LINKS=self",
						 .prepare = name_file,
						 .arg = &file },
			  kill_one_of_two);
	cr_assert_eq(times_in_file(file, "unfinished"), 1, "%s", lines);
	check_line(strsep(&rest, "\n"), 4);
	check_line(strsep(&rest, "\n"), 4);
	cr_assert(rest && !*rest, "the file does not end after two lines");
	close(file);
}

static void overwrite_what_was_not_locked(struct rig *rig)
{
	static struct rig_ep ep;
	int file = *(const int *)rig->options.arg;
	char spaces[4096];

	rig_ep_open(&ep, &rig->options.ep);
	rig_await_asleep(times_in_file(file, "unfinished"));
	rig_equal(strchr(lines + 1, '{') - lines, sizeof(spaces));
	rig_equal(strlen(lines) % sizeof(spaces), 0);
	memset(spaces, ' ', sizeof(spaces));
	rig_equal(pwrite(file, spaces, sizeof(spaces), sizeof(spaces)), sizeof(spaces));
	rig_await_asleep(times_in_file(file, "unfinished"));
	rig_ep_close(&ep);
}

/* On NFS, two hosts that append without the lock may take the same place. */
Test(stats, keep_to_a_page_and_come_back_if_overwritten_while_the_lock_is_kept_from_them)
{
	int file = memfd_create("stats", 0);

	cr_assert_eq(write(file, "{}\n", 3), 3);
	cr_assert_eq(
		fcntl(file, F_SETLK, &(struct flock){ .l_type = F_WRLCK, .l_start = 1L << 40 }), 0);
	rig_run(&(struct rig_options){ ALONE, .env = "FI_WEFT_LINKS=self", .prepare = name_file,
				       .arg = &file },
		overwrite_what_was_not_locked);
	cr_assert_eq(times_in_file(file, "\"host\""), 1, "%s", lines);
	cr_assert_eq(times_in_file(file, "unfinished"), 0, "%s", lines);
	close(file);
}

static void exit_now(struct rig *rig)
{
	op_works(&rig->ep, &rig->ep.peer[0]);
	rig_exit(rig);
}

/* On ud, a death is noticed only once something waits for that peer. */
RIG_TEST_ALL(stats, count_a_peer_as_failed_only_if_it_did_not_say_that_it_ends, .ranks = 4,
	     .env = SHORT_TIMEOUT)
{
	struct word_op word;

	if (rig->rank == 1)
		exit_now(rig);
	if (rig->rank)
		return;
	op_works(&rig->ep, &rig->ep.peer[2]);
	op_works(&rig->ep, &rig->ep.peer[3]);
	rig_remote_ep_close(rig, 2);
	rig_await(rig_counter(&rig->ep, "peers_lost") == 2);
	rig_equal(rig_counter(&rig->ep, "peers_failed"), 0);
	rig_kill(rig, 3);
	op_post(&rig->ep, op_word(&word, OP_READ, &rig->ep.peer[3], 0, 1));
	rig_next(&rig->ep);
	rig_await(rig_counter(&rig->ep, "peers_failed"));
}
