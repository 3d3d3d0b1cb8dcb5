#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>
#include "command/output.h"
#include "child.h"

enum {
	STATUS_NOT_EXECUTABLE = 126,
	STATUS_NOT_FOUND = 127,
	/* Slurm and systemd signal a job's processes one by one, so the witness may get its own later. */
	WITNESS_WAIT_MS = 100,
};

struct watch {
	pid_t child, witness;
	int witness_line;
	bool stop_asked, stopped, ended;
	struct ending ending;
};

static sigset_t ignored;

/* This runs before the constructors of libfabric's libraries, some of which catch signals. */
static void note_ignored_signals(void)
{
	struct sigaction action;

	for (int number = 1; number < NSIG; number++) {
		if (!sigaction(number, NULL, &action) && action.sa_handler == SIG_IGN)
			sigaddset(&ignored, number);
	}
}

__attribute__((section(".preinit_array"),
	       used)) static void (*const at_start)(void) = note_ignored_signals;

static _Noreturn void cannot_start(void)
{
	give_up(STATUS_UNABLE, "cannot start a process: %s; see `ulimit -u` and `ulimit -n`",
		strerror(errno));
}

static int try_command(const char *const *command)
{
	int err;

	for (int number = 1; number < NSIG; number++) {
		if (sigismember(&ignored, number) == 1)
			signal(number, SIG_IGN);
	}
	execvp(command[0], (char *const *)command);
	err = errno;
	complain("cannot run '%s': %s", command[0], strerror(err));
	return err == ENOENT ? STATUS_NOT_FOUND : STATUS_NOT_EXECUTABLE;
}

void become_command(const char *const *command)
{
	_exit(try_command(command));
}

/* Whoever signals processes by name or arguments must not hit the witness too. */
static void lose_name(void)
{
	int fd = open("/proc/self/cmdline", O_RDONLY);
	char part[4096];
	size_t length = 0;

	for (ssize_t more; fd >= 0 && (more = read(fd, part, sizeof(part))) > 0;)
		length += (size_t)more;
	memset(program_invocation_name, 0, length);
	prctl(PR_SET_NAME, "signal-witness");
}

/*
 * A terminal or a batch system signals the whole process group, and a launcher that gets a signal
 * twice ends its job rudely. Only a further member of the group can tell such a signal from one that
 * was sent to this process alone. It is asked for each. It also cleans up after SIGKILL.
 */
static _Noreturn void be_witness(int line, const struct notice *notice)
{
	const struct timespec wait = { .tv_nsec = WITNESS_WAIT_MS * 1000000L };
	unsigned char number;

	lose_name();
	close(notice->listener);
	for (int fd = 0; fd <= STDERR_FILENO; fd++)
		close(fd);
	while (recv(line, &number, 1, 0) == 1) {
		bool had_it;
		sigset_t one;

		sigemptyset(&one);
		sigaddset(&one, number);
		had_it = sigtimedwait(&one, NULL, &wait) == number;
		send(line, &had_it, 1, MSG_NOSIGNAL);
	}
	if (notice->path)
		unlink(notice->path);
	_exit(0);
}

static void start_witness(struct watch *watch, const struct notice *notice)
{
	int ends[2];

	if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) ||
	    (watch->witness = fork()) < 0)
		cannot_start();
	close(ends[!!watch->witness]);
	if (!watch->witness)
		be_witness(ends[1], notice);
	watch->witness_line = ends[0];
}

static bool reached_the_child(const struct watch *watch, unsigned char number)
{
	struct pollfd answer = { .fd = watch->witness_line, .events = POLLIN };
	bool had_it = false;

	if (send(watch->witness_line, &number, 1, MSG_NOSIGNAL) != 1)
		return false;
	/* It may have been stopped with its group, of which only this process was continued. */
	while (!poll(&answer, 1, 5 * WITNESS_WAIT_MS))
		kill(watch->witness, SIGCONT);
	return recv(watch->witness_line, &had_it, 1, 0) == 1 && had_it &&
	       getpgid(watch->child) == getpgrp();
}

/* The pipe closes with nothing in it when the command has started. */
static void start_child(struct watch *watch, const char *const *command, const sigset_t *mask)
{
	pid_t own = getpid();
	int ends[2];
	char byte;

	if (pipe2(ends, O_CLOEXEC) || (watch->child = fork()) < 0)
		cannot_start();
	if (!watch->child) {
		int status;

		prctl(PR_SET_PDEATHSIG, SIGKILL);
		if (getppid() != own)
			_exit(STATUS_UNABLE);
		sigprocmask(SIG_SETMASK, mask, NULL);
		status = try_command(command);
		_exit(write(ends[1], "", 1) == 1 ? status : STATUS_UNABLE);
	}
	close(ends[1]);
	watch->ending.started = read(ends[0], &byte, 1) != 1;
	close(ends[0]);
}

static void see_to_child(struct watch *watch)
{
	int status;

	while (!watch->ended &&
	       waitpid(watch->child, &status, WNOHANG | WUNTRACED | WCONTINUED) > 0) {
		watch->stopped = WIFSTOPPED(status);
		watch->ended = WIFEXITED(status) || WIFSIGNALED(status);
		watch->ending.status = status;
	}
	/* A shell waits for this process to stop. If the child alone was stopped, nobody would wake it. */
	if (watch->stopped && watch->stop_asked) {
		watch->stop_asked = watch->stopped = false;
		raise(SIGSTOP);
	}
}

static void pass_signal_on(struct watch *watch, int number)
{
	/* The witness may have been stopped with its group. */
	if (number == SIGCONT)
		kill(watch->witness, number);
	if (number == SIGCONT || !reached_the_child(watch, (unsigned char)number))
		kill(watch->child, number);
	if (number == SIGTSTP || number == SIGTTIN || number == SIGTTOU || number == SIGCONT)
		watch->stop_asked = number != SIGCONT;
	if (number == SIGHUP || number == SIGINT || number == SIGQUIT || number == SIGTERM)
		watch->ending.interrupted = true;
}

struct ending child_run(const char *const *command, struct notice *notice)
{
	struct watch watch = { 0 };
	sigset_t all, before;
	int signals;

	sigfillset(&all);
	sigprocmask(SIG_SETMASK, &all, &before);
	signals = signalfd(-1, &all, SFD_CLOEXEC | SFD_NONBLOCK);
	if (signals < 0)
		cannot_start();
	start_child(&watch, command, &before);
	start_witness(&watch, notice);
	/* A pipe that the job closes must not stay open here. */
	close(STDIN_FILENO);
	close(STDOUT_FILENO);
	while (!watch.ended) {
		struct pollfd events[] = { { signals, POLLIN, 0 },
					   { notice->listener, POLLIN, 0 } };
		struct signalfd_siginfo taken;

		poll(events, ARRAY_SIZE(events), -1);
		if (events[1].revents)
			notice_take_call(notice);
		while (read(signals, &taken, sizeof(taken)) == sizeof(taken)) {
			if (taken.ssi_signo != SIGCHLD)
				pass_signal_on(&watch, (int)taken.ssi_signo);
		}
		see_to_child(&watch);
	}
	kill(watch.witness, SIGKILL);
	waitpid(watch.witness, NULL, 0);
	return watch.ending;
}

void end_as(int status)
{
	sigset_t one;

	if (WIFEXITED(status))
		_exit(WEXITSTATUS(status));
	/* A core file of this process would replace the job's. */
	prctl(PR_SET_DUMPABLE, 0);
	signal(WTERMSIG(status), SIG_DFL);
	sigemptyset(&one);
	sigaddset(&one, WTERMSIG(status));
	sigprocmask(SIG_UNBLOCK, &one, NULL);
	raise(WTERMSIG(status));
	_exit(128 + WTERMSIG(status));
}
