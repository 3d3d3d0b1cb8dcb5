#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>
#include <rdma/fi_errno.h>
#include "output.h"
#include "trial.h"

enum {
	EXIT_MS = 1000,
	FAREWELL_SECONDS = 5,
};

/* A worker of this host's, or the other host's command. */
struct party {
	struct line own, *line;
	pid_t pid;
	bool remote, ended;
};

struct run {
	struct trial *trial;
	struct party parties[2]; /* by role */
	struct line printed;
	bool end_sent; /* to the other host */
};

PRINTF(3) static void fail(struct trial *trial, int code, const char *format, ...)
{
	if (trial->error)
		return;
	trial->error = FORMAT_ARGUMENTS(format);
	trial->code = code;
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

static void lose_host(struct trial *trial, const char *how)
{
	fail(trial, 0, "weft on %s %s", trial->meeting->host, how);
	line_close(&trial->meeting->line);
}

static void lose(struct run *run, struct party *party, enum arrival arrival)
{
	int status;

	party->ended = true;
	if (party->remote) {
		lose_host(run->trial, arrival == GARBLED ?
					      "sent what is no message of this command" :
					      "has gone");
		return;
	}
	status = worker_reap(party->pid, EXIT_MS);
	party->pid = 0;
	if (WIFSIGNALED(status))
		fail(run->trial, 0, "a worker process died: %s", strsignal(WTERMSIG(status)));
	else
		fail(run->trial, 0, "a worker process ended early, with status %d",
		     WEXITSTATUS(status));
}

static void take_note(struct trial *trial, json_t *note)
{
	if (*get_text(note, "doing")) {
		json_decref(trial->step);
		trial->step = json_incref(note);
	}
	if (trial->watch)
		trial->watch(trial->context, note);
}

/* A send that fails needs no report: the next read finds the cause, or the silence does. */
static void handle(struct run *run, enum role role, json_t *message)
{
	struct party *from = &run->parties[role], *to = &run->parties[!role];
	json_t *note = get_object(message, "note"), *failure = get_object(message, "failed");
	json_t *result = get_object(message, "done");
	struct trial *trial = run->trial;

	if (failure) {
		from->ended = true;
		fail(trial, (int)get_number(failure, "code"), "%s%s%s",
		     from->remote ? trial->meeting->host : "", from->remote ? " says: " : "",
		     get_text(failure, "error"));
	} else if (result) {
		from->ended = true;
		trial->results[role] = json_incref(result);
		if (to->remote) {
			run->end_sent = true;
			line_send(to->line, json_incref(message));
		}
	} else if (note) {
		take_note(trial, note);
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
	struct party *party = &run->parties[role];
	json_t *message = NULL;
	enum arrival arrival = party->ended ? NOTHING_YET : line_take(party->line, &message);

	if (arrival == ARRIVED)
		handle(run, role, message);
	else if (arrival != NOTHING_YET)
		lose(run, party, arrival);
	json_decref(message);
	return arrival != NOTHING_YET;
}

static void watch(struct run *run)
{
	struct trial *trial = run->trial;
	double budget = trial->timeout;

	while (!trial->error && !(run->parties[LEADER].ended && run->parties[FOLLOWER].ended)) {
		struct pollfd fds[3];
		bool heard = false;

		pass_on_printed(run);
		fds[2] = (struct pollfd){ .fd = run->printed.fd, .events = POLLIN };
		for (enum role role = LEADER; role <= FOLLOWER; role++) {
			const struct party *party = &run->parties[role];

			heard |= listen_to(run, role);
			fds[role] =
				(struct pollfd){ party->ended ? -1 : party->line->fd, POLLIN, 0 };
		}
		if (heard)
			budget = trial->timeout;
		else if (!poll_within(fds, ARRAY_SIZE(fds), &budget))
			fail(trial, FI_ETIMEDOUT, "nothing moved for %g s while %s", trial->timeout,
			     trial->step ? get_text(trial->step, "doing") : "starting");
	}
}

/* Skips what the other host had under way. */
static void part_from(struct run *run, struct party *party)
{
	struct trial *trial = run->trial;
	double deadline = seconds_now() +
			  (trial->timeout < FAREWELL_SECONDS ? trial->timeout : FAREWELL_SECONDS);
	json_t *message;

	if (!run->end_sent)
		line_send(party->line,
			  json_pack("{s{so si}}", "failed", "error", text_value("%s", trial->error),
				    "code", trial->code));
	while (!party->ended) {
		double left = deadline - seconds_now();

		if (left <= 0 || line_await(party->line, left, &message) != ARRIVED) {
			lose_host(trial, "is silent");
			return;
		}
		party->ended = get_object(message, "done") || get_object(message, "failed");
		json_decref(message);
	}
}

static void join(struct run *run, enum role role, int print_fd)
{
	struct trial *trial = run->trial;
	struct party *party = &run->parties[role];
	int fd;

	party->own.fd = -1;
	party->line = &party->own;
	if (trial->alone && role == FOLLOWER) {
		party->ended = true;
	} else if (trial->meeting &&
		   (role == LEADER) == (trial->meeting->listens != trial->reversed)) {
		party->remote = true;
		party->line = &trial->meeting->line;
	} else {
		party->pid = worker_spawn(trial->body, trial->plan, trial->alone ? ALONE : role,
					  &fd, print_fd);
		line_open(&party->own, fd, trial->timeout);
	}
}

bool trial_run(struct trial *trial)
{
	struct run run = { .trial = trial };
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
		if (trial->error && run.parties[role].remote)
			part_from(&run, &run.parties[role]);
	}
	for (enum role role = LEADER; role <= FOLLOWER; role++) {
		if (run.parties[role].pid)
			worker_reap(run.parties[role].pid, trial->error ? 0 : EXIT_MS);
		line_close(&run.parties[role].own);
	}
	pass_on_printed(&run);
	line_close(&run.printed);
	return !trial->error;
}

void trial_free(struct trial *trial)
{
	json_decref(trial->results[LEADER]);
	json_decref(trial->results[FOLLOWER]);
	json_decref(trial->step);
	free(trial->error);
}
