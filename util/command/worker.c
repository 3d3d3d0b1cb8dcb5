#include <errno.h>
#include <signal.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>
#include "output.h"
#include "worker.h"

enum {
	/* Other providers remove their files in /dev/shm when they are asked to end. */
	CLEAN_UP_MS = 500,
	KILL_MS = 2000,
	NAP_MS = 2,
};

static const int endings[] = { SIGHUP, SIGINT, SIGPIPE, SIGTERM };
static volatile pid_t running[WORKERS_MAX];
static struct line parent;

static bool ends_within(pid_t pid, int milliseconds, int *status)
{
	for (; !waitpid(pid, status, WNOHANG); milliseconds -= NAP_MS) {
		if (milliseconds <= 0)
			return false;
		poll(NULL, 0, NAP_MS);
	}
	return true;
}

/* One that is stuck in a driver is left behind. */
static int end_worker(pid_t pid, int grace_ms)
{
	int status = 0;

	if (ends_within(pid, grace_ms, &status))
		return status;
	kill(pid, SIGTERM);
	kill(pid, SIGCONT);
	if (ends_within(pid, CLEAN_UP_MS, &status))
		return status;
	kill(pid, SIGKILL);
	ends_within(pid, KILL_MS, &status);
	return status;
}

static void end_all(int number)
{
	progress_clear();
	for (int i = 0; i < WORKERS_MAX; i++) {
		if (running[i])
			end_worker(running[i], 0);
	}
	signal(number, SIG_DFL);
	raise(number);
}

static void set_endings(void (*handler)(int))
{
	struct sigaction action = { .sa_handler = handler }, before;

	sigfillset(&action.sa_mask);
	for (size_t i = 0; i < ARRAY_SIZE(endings); i++) {
		if (!sigaction(endings[i], NULL, &before) && before.sa_handler != SIG_IGN)
			sigaction(endings[i], &action, NULL);
	}
}

void workers_start(void)
{
	/* Debian's libfabric loads a library that catches crashes, and leaves a file behind. */
	static const int defaults[] = { SIGABRT, SIGBUS, SIGILL, SIGSEGV, SIGCHLD };

	for (size_t i = 0; i < ARRAY_SIZE(defaults); i++)
		signal(defaults[i], SIG_DFL);
	set_endings(end_all);
}

/* The handler must not see a pid that is not a running worker's. */
static sigset_t hold_signals(void)
{
	sigset_t held, before;

	sigemptyset(&held);
	for (size_t i = 0; i < ARRAY_SIZE(endings); i++)
		sigaddset(&held, endings[i]);
	sigprocmask(SIG_BLOCK, &held, &before);
	return before;
}

static void replace_running(pid_t old, pid_t new)
{
	for (int i = 0; i < WORKERS_MAX; i++) {
		if (running[i] == old) {
			running[i] = new;
			return;
		}
	}
}

static void send_as(const char *kind, json_t *content)
{
	if (!line_send(&parent, json_pack("{so}", kind, content)))
		_exit(STATUS_UNABLE);
}

pid_t worker_spawn(worker_body *body, const void *plan, enum role role, int *line_fd, int print_fd)
{
	sigset_t before = hold_signals();
	pid_t own = getpid(), pid;
	int ends[2];

	if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) || (pid = fork()) < 0)
		give_up(STATUS_UNABLE,
			"cannot start a process: %s; see `ulimit -u` and `ulimit -n`",
			strerror(errno));
	if (pid) {
		replace_running(0, pid);
		sigprocmask(SIG_SETMASK, &before, NULL);
		close(ends[1]);
		*line_fd = ends[0];
		return pid;
	}

	set_endings(SIG_DFL);
	sigprocmask(SIG_SETMASK, &before, NULL);
	prctl(PR_SET_PDEATHSIG, SIGKILL);
	if (getppid() != own)
		_exit(STATUS_UNABLE);
	close(ends[0]);
	dup2(print_fd, STDOUT_FILENO);
	dup2(print_fd, STDERR_FILENO);
	line_open(&parent, ends[1], 0);
	send_as("done", body(plan, role));
	_exit(STATUS_FINE);
}

int worker_reap(pid_t pid, int grace_ms)
{
	sigset_t before = hold_signals();
	int status = end_worker(pid, grace_ms);

	replace_running(pid, 0);
	sigprocmask(SIG_SETMASK, &before, NULL);
	return status;
}

void worker_send(json_t *message)
{
	send_as("tell", message);
}

void worker_note(json_t *note)
{
	send_as("note", note);
}

json_t *worker_try_recv(void)
{
	json_t *envelope, *message;
	enum arrival arrival = line_take(&parent, &envelope);

	if (arrival == NOTHING_YET)
		return NULL;
	if (arrival != ARRIVED)
		_exit(STATUS_UNABLE);
	message = json_incref(get_object(envelope, "tell"));
	json_decref(envelope);
	return message;
}

json_t *worker_recv(void)
{
	json_t *message;

	while (!(message = worker_try_recv()))
		poll(&(struct pollfd){ .fd = parent.fd, .events = POLLIN }, 1, -1);
	return message;
}

void worker_fail(int code, const char *format, ...)
{
	send_as("failed", json_pack("{so si}", "error", text_value("%s", FORMAT_ARGUMENTS(format)),
				    "code", code));
	/* If it ended now, the other worker could be the first to report: the loss, not its cause. */
	for (;;)
		pause();
}
