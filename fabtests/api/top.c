/* What `weft top` shows of real processes. fabtests/command/top.py has the command's own cases. */
#include <limits.h>
#include <pthread.h>
#include <regex.h>
#include <signal.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <sys/mman.h>
#include "rig/rig.h"

#define LARGE (1 << 20)
#define LARGE_ONE "tag 0x2a, 1048576 bytes, over %s, fi_addr "

static const char *const link_names[] = {
	[RIG_SELF] = "self", [RIG_SHM] = "shm", [RIG_TCP] = "tcp", [RIG_RC] = "rc", [RIG_UD] = "ud",
};

static char shown[TEXT_MAX];

static void run_top(const char *options, pid_t pid)
{
	char command[PATH_MAX + 64];
	FILE *output;

	snprintf(command, sizeof(command), "exec '%s' top --interval 0.5 %s %d 2>&1", WEFT_COMMAND,
		 options, (int)pid);
	output = popen(command, "re"); /* NOLINT(cert-env33-c) */
	rig_true(output);
	shown[fread(shown, 1, sizeof(shown) - 1, output)] = '\0';
	pclose(output);
}

/* Whether a line of the last report matches that regular expression. */
__attribute__((format(printf, 1, 2))) static bool shows(const char *format, ...)
{
	char pattern[256];
	va_list arguments;
	regex_t regex;
	bool found;

	va_start(arguments, format);
	vsnprintf(pattern, sizeof(pattern), format, arguments);
	va_end(arguments);
	rig_ok(regcomp(&regex, pattern, REG_EXTENDED | REG_NOSUB | REG_NEWLINE));
	found = !regexec(&regex, shown, 0, NULL, 0);
	regfree(&regex);
	return found;
}

#define check_shows(...) \
	rig_check(shows(__VA_ARGS__), "no line has %s in:\n%s", #__VA_ARGS__, shown)
#define await_shown(pid, ...)                                                              \
	rig_wait_for("top to show " #__VA_ARGS__, (run_top("", pid), !shows(__VA_ARGS__))) \
	continue

/* The receiver has a large and a small message that it never asks for, and then stops. */
RIG_TEST(top, shows_what_waits_and_why_even_in_a_stopped_process, .ranks = 3,
	 .ep.caps = ALL_CLASSES | FI_DIRECTED_RECV)
{
	static const uint64_t one = 1;
	static char large[LARGE];
	static uint64_t old, word;
	const char *link = link_names[rig->link];
	struct rig_remote *to = &rig->ep.peer[1];
	/* ud takes a peer that acknowledges nothing for a broken connection. */
	const char *or_down = rig->link == RIG_UD ? "|reconnecting" : "";
	char both[16];

	rig_stop(rig, 2);
	rig_ok(fi_tsend(rig->ep.fid, &one, 8, NULL, rig->ep.peer[2].addr, 7, &word));
	rig_ok(fi_trecv(rig->ep.fid, &word, 8, NULL, to->addr, 0xabc, 0xf000, &word));
	for (int i = 0; i < 2; i++)
		rig_ok(fi_recv(rig->ep.fid, &word, 8, NULL, FI_ADDR_UNSPEC, &word));
	for (int i = 0; i < 3; i++)
		rig_ok(fi_tsend(rig->ep.fid, large, LARGE, NULL, to->addr, 0x2a + i, large));
	rig_wait_for("the messages", rig_remote_counter(rig, 1, "unexpected") < 3)
		fi_cq_read(rig->ep.cq, NULL, 0);
	await_shown(rig_pid(rig, 1),
		    "peer's message .*:[0-9]+ +no matching receive +oldest of 3, " LARGE_ONE "0$",
		    link);

	rig_stop(rig, 1);
	rig_ok(fi_fetch_atomic(rig->ep.fid, &one, 1, NULL, &old, NULL, to->addr, to->base, to->key,
			       FI_UINT64, FI_MAX, &old));
	run_top("", rig_pid(rig, 1));
	check_shows("^ *%d .* stopped +%s ", rig_pid(rig, 1), link);
	check_shows("peer's message .* no matching receive +oldest of 3,");

	await_shown(getpid(), " atomic .* (no reply%s) +8 bytes, over %s, fi_addr 1$", or_down,
		    link);
	check_shows(
		" send .*:[0-9]+ +(rendezvous waits for the receiver%s) +oldest of 3, " LARGE_ONE
		"1$",
		or_down, link);
	check_shows(
		" receive .*:[0-9]+ +no matching send +tag 0xabc, 8 bytes, fi_addr 1, ignores 0xf000$");
	check_shows(" send .*:[0-9]+ +connecting +tag 0x7, 8 bytes, fi_addr 2$");
	check_shows("^2 untagged receives wait for any peer");

	snprintf(both, sizeof(both), "%d", (int)getpid());
	run_top(both, rig_pid(rig, 1));
	check_shows(" atomic +pid %d \\(stopped\\) +(no reply%s) ", rig_pid(rig, 1), or_down);
	check_shows("^ *pid +rank .*\n *%d .* stopped ", rig_pid(rig, 1));
	rig_resume(rig, 1);
	rig_resume(rig, 2);
}

RIG_TEST(top, shows_sends_that_lack_credit_until_they_are_received, .ep.caps = FI_MSG, .ranks = 2,
	 .env = "FI_WEFT_UNEXPECTED_LIMIT=64K")
{
	static const char bytes[200];

	rig_while(rig_counter(&rig->ep, "sends_held") < 5)
		rig_post(&rig->ep, fi_inject(rig->ep.fid, bytes, sizeof(bytes), rig->remote->addr));
	await_shown(getpid(), " send .* no credit .* over %s, fi_addr 1", link_names[rig->link]);
	rig_remote_ep_close(rig, rig->target);
	rig_wait_for("the wait to end", (run_top("", getpid()), shows("no credit")))
		while (rig_poll(&rig->ep, &(struct fi_cq_err_entry){ 0 }))
			;
}

/* The first such member after that text of the last report. */
static double member_after(const char *text, const char *name)
{
	const char *at = strstr(shown, text);

	at = at ? strstr(at, name) : NULL;
	return at ? strtod(at + strlen(name), NULL) : -1;
}

/* Small operations take the fast path, on which a link counts in other ways. */
RIG_TEST(top, counts_the_bytes_of_each_link, .ep.caps = ALL_CLASSES, .shared_window = true)
{
	static char bytes[LARGE / 4];
	const struct rig_remote *to = rig->remote;
	const double out = sizeof(bytes) + 100 * 2000, in = 2 * sizeof(bytes);
	char link[32];

	snprintf(link, sizeof(link), "\"link\": \"%s\"", link_names[rig->link]);
	op_works(&rig->ep, to);
	for (int i = 0; i <= 100; i++) {
		rig_post(&rig->ep, fi_write(rig->ep.fid, bytes, i ? 2000 : sizeof(bytes), NULL,
					    to->addr, to->base, to->key, rig));
		rig_done(&rig->ep, rig);
	}
	for (int i = 0; i < 2; i++) {
		rig_post(&rig->ep, fi_read(rig->ep.fid, bytes, sizeof(bytes), NULL, to->addr,
					   to->base, to->key, rig));
		rig_done(&rig->ep, rig);
	}
	rig_wait_for("top to count them", member_after(link, "\"received\":") < in)
		run_top("--json", getpid());
	rig_check(member_after(link, "\"sent\":") >= out &&
			  member_after(link, "\"operations\":") >= 103,
		  "%s", shown);
	/* ud counts what it resends. */
	rig_check(rig->link == RIG_UD || (member_after(link, "\"sent\":") < out * 1.2 &&
					  member_after(link, "\"received\":") < in * 1.2),
		  "%s", shown);
	check_shows("\"rail\": %s%s", rig_on_verbs(rig->link) ? "\"" : "null",
		    rig_on_verbs(rig->link) ? rig->ep.info->domain_attr->name : "");
	rig_equal(member_after("\"path\": \"nic\"", "\"operations\":"),
		  rig_counter(&rig->ep, "atomic_nic"));
	rig_equal(member_after("\"path\": \"message\"", "\"operations\":"),
		  rig_counter(&rig->ep, "atomic_message"));
}

static char *trap;
static atomic_bool trapped, released;

static void stay_in_the_call(int signal)
{
	trapped = true;
	while (!released)
		usleep(1000);
	mprotect(trap, 1, PROT_READ);
}

static void *inject_from_the_trap(void *argument)
{
	struct rig *rig = argument;

	rig_ok(fi_inject_write(rig->ep.fid, trap, 8, rig->remote->addr, rig->remote->base,
			       rig->remote->key));
	return NULL;
}

/* weft copies an inject under the worker's lock. */
RIG_TEST(top, shows_a_process_that_is_stuck_in_a_call)
{
	pthread_t thread;

	op_works(&rig->ep, rig->remote);
	trap = mmap(NULL, 1, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	rig_ok(sigaction(SIGSEGV, &(struct sigaction){ .sa_handler = stay_in_the_call }, NULL));
	rig_ok(pthread_create(&thread, NULL, inject_from_the_trap, rig));
	rig_wait_for("top to show it", !shows(" call +- +the endpoint's lock stays held"))
		run_top("", getpid());
	rig_true(trapped);
	check_shows("^(direct|message|nic) +0 +[12]$");
	released = true;
	rig_ok(pthread_join(thread, NULL));
	op_flush(&rig->ep, rig->remote);
}

static _Atomic uint64_t copies;

/* All but a few instructions of this run under the worker's lock. */
static void *copy_and_copy(void *argument)
{
	static char bytes[16 * LARGE];
	struct rig *rig = argument;
	const struct rig_remote to = rig_insert_ep(&rig->ep, &rig->ep);

	for (; !released; copies++) {
		rig_post(&rig->ep, fi_write(rig->ep.fid, bytes, sizeof(bytes), NULL, to.addr,
					    to.base, to.key, rig));
		rig_done(&rig->ep, rig);
	}
	return NULL;
}

RIG_TEST(top, follows_a_process_that_hardly_ever_leaves_its_calls, .ranks = 1,
	 .env = "FI_WEFT_LINKS=self", .ep.window_size = 16 * LARGE)
{
	pthread_t thread;

	rig_ok(pthread_create(&thread, NULL, copy_and_copy, rig));
	for (int round = 0; round < 2; round++) {
		double made = (double)copies + 1;

		rig_wait_for("top to count them",
			     member_after("\"self\"", "\"operations\":") < made)
			run_top("--json", getpid());
	}
	released = true;
	rig_ok(pthread_join(thread, NULL));
}

static void *poll_and_poll(void *cq)
{
	while (!released) {
		fi_cq_read(cq, NULL, 0);
		usleep(1000);
	}
	return NULL;
}

RIG_TEST(top, tells_a_program_that_polls_parked_endpoints_from_an_idle_one, .ranks = 1,
	 .env = "FI_WEFT_LINKS=self")
{
	struct fid_ep *others[5];
	pthread_t thread;

	for (size_t i = 0; i < RIG_COUNT(others); i++) {
		rig_ok(fi_endpoint(rig->ep.domain, rig->ep.info, &others[i], NULL));
		rig_ok(fi_ep_bind(others[i], &rig->ep.av->fid, 0));
		rig_ok(fi_ep_bind(others[i], &rig->ep.cq->fid, FI_TRANSMIT | FI_RECV));
		rig_ok(fi_enable(others[i]));
	}
	rig_wait_for("all to be parked", rig_counter(&rig->ep, "parks") <= RIG_COUNT(others))
		fi_cq_read(rig->ep.cq, NULL, 0);
	await_shown(getpid(), " idle [0-9.]+s ");
	rig_ok(pthread_create(&thread, NULL, poll_and_poll, rig->ep.cq));
	await_shown(getpid(), " active ");
	released = true;
	rig_ok(pthread_join(thread, NULL));
	for (size_t i = 0; i < RIG_COUNT(others); i++)
		rig_close(others[i]);
}

RIG_TEST(top, shows_a_forked_child_only_with_its_own_domains, ALONE, .env = "FI_WEFT_LINKS=self")
{
	static struct rig_ep parents, own;
	pid_t child;

	rig_ep_open(&parents, &rig->options.ep);
	child = fork();
	if (!child) {
		run_top("", getpid());
		check_shows("is no process of this user that has a domain");
		rig_domain_open(&own, fi_dupinfo(parents.info));
		await_shown(getpid(), "^1 process");
		run_top("", getppid());
		check_shows("^1 process");
		_exit(0);
	}
	await_child(child);
	rig_ep_close(&parents);
	run_top("", getpid());
	check_shows("is no process of this user that has a domain");
}
