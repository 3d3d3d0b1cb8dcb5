#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>
#include <rdma/fi_errno.h>
#include "output.h"
#include "job.h"

enum {
	EXIT_MS = 1000,
	FAREWELL_SECONDS = 5,
};

/* A worker of this host's, or the other host's command. */
struct member {
	struct line own, *line;
	pid_t pid;
	bool remote, ended;
};

struct run {
	struct job *job;
	struct member members[2]; /* by role */
	struct line printed;
	bool end_sent; /* to the other host */
};

PRINTF(3) static void fail(struct job *job, int code, const char *format, ...)
{
	if (job->error)
		return;
	job->error = FORMAT_ARGUMENTS(format);
	job->code = code;
}

/* Each worker would repeat what the provider says once in a process. */
static bool is_repeat(const char *text)
{
	static json_t *said;

	if (strncmp(text, "weft: ", strlen("weft: ")) != 0)
		return false;
	said = said ?: json_object();
	return json_object_get(said, text) || json_object_set_new_nocheck(said, text, json_true());
}

static void pass_on_printed(struct run *run)
{
	enum arrival arrival;
	const char *text;

	while ((arrival = line_take_text(&run->printed, &text)) == ARRIVED) {
		if (!is_repeat(text))
			pass_on(text);
	}
	if (arrival != NOTHING_YET)
		line_close(&run->printed);
}

static void lose_host(struct job *job, const char *how)
{
	fail(job, 0, "weft on %s %s", job->oob->host, how);
	line_close(&job->oob->line);
}

static void lose(struct run *run, struct member *member, enum arrival arrival)
{
	int status;

	member->ended = true;
	if (member->remote) {
		lose_host(run->job, arrival == GARBLED ? "sent what is no message of this command" :
							 "has gone");
		return;
	}
	status = worker_reap(member->pid, EXIT_MS);
	member->pid = 0;
	if (WIFSIGNALED(status))
		fail(run->job, 0, "a worker process died: %s", strsignal(WTERMSIG(status)));
	else
		fail(run->job, 0, "a worker process ended early, with status %d",
		     WEXITSTATUS(status));
}

static void take_note(struct job *job, json_t *note)
{
	if (*get_text(note, "doing")) {
		json_decref(job->step);
		job->step = json_incref(note);
	}
	if (job->watch)
		job->watch(job->context, note);
}

/* A send that fails needs no report: the next read finds the cause, or the silence does. */
static void handle(struct run *run, enum role role, json_t *message)
{
	struct member *from = &run->members[role], *to = &run->members[!role];
	json_t *note = get_object(message, "note"), *failure = get_object(message, "failed");
	json_t *result = get_object(message, "done");
	struct job *job = run->job;

	if (failure) {
		from->ended = true;
		fail(job, (int)get_number(failure, "code"), "%s%s%s",
		     from->remote ? job->oob->host : "", from->remote ? " says: " : "",
		     get_text(failure, "error"));
	} else if (result) {
		from->ended = true;
		job->results[role] = json_incref(result);
		if (to->remote) {
			run->end_sent = true;
			line_send(to->line, json_incref(message));
		}
	} else if (note) {
		take_note(job, note);
		if (to->remote)
			line_send(to->line, json_incref(message));
	} else if (!get_object(message, "tell")) {
		lose(run, from, GARBLED);
	} else if (!to->ended) {
		line_send(to->line, json_incref(message));
	}
}

/* Returns whether anything came. */
static bool listen_to(struct run *run, enum role role)
{
	struct member *member = &run->members[role];
	json_t *message = NULL;
	enum arrival arrival = member->ended ? NOTHING_YET : line_take(member->line, &message);

	if (arrival == ARRIVED)
		handle(run, role, message);
	else if (arrival != NOTHING_YET)
		lose(run, member, arrival);
	json_decref(message);
	return arrival != NOTHING_YET;
}

static void watch(struct run *run)
{
	struct job *job = run->job;
	double budget = job->timeout;

	while (!job->error && !(run->members[LEADER].ended && run->members[FOLLOWER].ended)) {
		struct pollfd fds[3];
		bool heard = false;

		pass_on_printed(run);
		fds[2] = (struct pollfd){ .fd = run->printed.fd, .events = POLLIN };
		for (enum role role = LEADER; role <= FOLLOWER; role++) {
			const struct member *member = &run->members[role];

			heard |= listen_to(run, role);
			fds[role] =
				(struct pollfd){ member->ended ? -1 : member->line->fd, POLLIN, 0 };
		}
		if (heard)
			budget = job->timeout;
		else if (!poll_within(fds, ARRAY_SIZE(fds), &budget))
			fail(job, FI_ETIMEDOUT, "nothing moved for %g s while %s", job->timeout,
			     job->step ? get_text(job->step, "doing") : "starting");
	}
}

/* Skips what the other host had under way. */
static void stop_remote(struct run *run, struct member *member)
{
	struct job *job = run->job;
	double deadline =
		seconds_now() + (job->timeout < FAREWELL_SECONDS ? job->timeout : FAREWELL_SECONDS);
	json_t *message;

	if (!run->end_sent)
		line_send(member->line, json_pack("{s{so si}}", "failed", "error",
						  text_value("%s", job->error), "code", job->code));
	while (!member->ended) {
		double left = deadline - seconds_now();

		if (left <= 0 || line_await(member->line, left, &message) != ARRIVED) {
			lose_host(job, "is silent");
			return;
		}
		member->ended = get_object(message, "done") || get_object(message, "failed");
		json_decref(message);
	}
}

static void join(struct run *run, enum role role, int print_fd)
{
	struct job *job = run->job;
	struct member *member = &run->members[role];
	int fd;

	member->own.fd = -1;
	member->line = &member->own;
	if (job->alone && role == FOLLOWER) {
		member->ended = true;
	} else if (job->oob && (role == LEADER) == (job->oob->listens != job->reversed)) {
		member->remote = true;
		member->line = &job->oob->line;
	} else {
		member->pid = worker_spawn(job->body, job->plan, job->alone ? ALONE : role, &fd,
					   print_fd);
		line_open(&member->own, fd, job->timeout);
	}
}

bool job_run(struct job *job)
{
	struct run run = { .job = job };
	int printed[2];

	if (pipe2(printed, O_CLOEXEC))
		give_up(STATUS_UNABLE, "cannot make a pipe: %s", strerror(errno));
	join(&run, LEADER, printed[1]);
	join(&run, FOLLOWER, printed[1]);
	close(printed[1]);
	line_open(&run.printed, printed[0], 0);

	watch(&run);
	/* The other host hears of the cause before its worker can notice that this one has gone. */
	for (enum role role = LEADER; role <= FOLLOWER; role++) {
		if (job->error && run.members[role].remote)
			stop_remote(&run, &run.members[role]);
	}
	for (enum role role = LEADER; role <= FOLLOWER; role++) {
		if (run.members[role].pid)
			worker_reap(run.members[role].pid, job->error ? 0 : EXIT_MS);
		line_close(&run.members[role].own);
	}
	pass_on_printed(&run);
	line_close(&run.printed);
	return !job->error;
}

void job_free(struct job *job)
{
	json_decref(job->results[LEADER]);
	json_decref(job->results[FOLLOWER]);
	json_decref(job->step);
	free(job->error);
}
