/* The hosts and cables of rig/cables.h, for scripts. */
#include <arpa/inet.h>
#include <inttypes.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>
#include "rig/cables.h"
#include "rig/shared.h"

static const char usage[] =
	"usage: cables tcp|rdma LAYOUT COMMAND...    makes the hosts, for as long as the command runs\n"
	"and under that command:\n"
	"       cables on HOST COMMAND...\n"
	"       cables cut|disable|silence|silence-in|silence-out|restore HOST PORT\n"
	"       cables limit HOST PORT MBIT_PER_SECOND\n"
	"       cables address|number|ip-bytes|rdma-bytes HOST PORT\n"
	"Hosts and ports count from 0, and `all` is every host. fabtests/rig/cables.h explains layouts.\n";

static int number(const char *text)
{
	char *end;
	long value = strtol(text, &end, 10);

	rig_check(*text && !*end && value >= 0 && value <= INT32_MAX, "\"%s\" is no number", text);
	return (int)value;
}

static void run(char **command)
{
	execvp(command[0], command);
	rig_fail("cannot run %s: %m", command[0]);
}

static bool handle(const char *action, int host, int port, const char *rate)
{
	if (!strcmp(action, "limit") && rate)
		cable_limit(host, port, number(rate));
	else if (!strcmp(action, "cut"))
		cable_cut(host, port);
	else if (!strcmp(action, "disable"))
		cable_disable(host, port);
	else if (!strcmp(action, "silence"))
		cable_silence(host, port, CABLE_BOTH);
	else if (!strcmp(action, "silence-in"))
		cable_silence(host, port, CABLE_IN);
	else if (!strcmp(action, "silence-out"))
		cable_silence(host, port, CABLE_OUT);
	else if (!strcmp(action, "restore"))
		cable_restore(host, port);
	else if (!strcmp(action, "address"))
		puts(inet_ntoa(cable_address(host, port)));
	else if (!strcmp(action, "number"))
		printf("%d\n", cable_number(host, port));
	else if (!strcmp(action, "ip-bytes"))
		printf("%" PRIu64 "\n", cable_bytes(host, port, CABLE_IP));
	else if (!strcmp(action, "rdma-bytes"))
		printf("%" PRIu64 "\n", cable_bytes(host, port, CABLE_RDMA));
	else
		return false;
	return true;
}

static int obey(char **words, bool lays)
{
	cables_enter(!strcmp(words[0], "on") ? number(words[1]) : CABLES_SWITCH);
	if (lays || !strcmp(words[0], "on"))
		run(words + 2);
	if (handle(words[0], strcmp(words[1], "all") ? number(words[1]) : EVERY_HOST,
		   number(words[2]), words[3]))
		return EXIT_SUCCESS;
	fputs(usage, stderr);
	return 2;
}

/* A failed check ends its process in silence, so the work is done in a child. */
int main(int argc, char **argv)
{
	bool lays = argc > 1 && (!strcmp(argv[1], "tcp") || !strcmp(argv[1], "rdma"));
	const char *failure = NULL;
	int status = W_EXITCODE(EXIT_FAILURE, 0);
	pid_t child;

	if (argc < 4) {
		fputs(usage, stderr);
		return 2;
	}
	rig_own_report = mmap(NULL, sizeof(*rig_own_report), PROT_READ | PROT_WRITE,
			      MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	if (rig_own_report == MAP_FAILED)
		return EXIT_FAILURE;
	if (lays)
		failure = cables_lay(argv[2], !strcmp(argv[1], "rdma"));
	if (failure) {
		fprintf(stderr, "cables: %s\n", failure);
		return EXIT_FAILURE;
	}
	child = fork();
	if (!child) {
		prctl(PR_SET_PDEATHSIG, SIGKILL);
		exit(obey(argv + 1, lays));
	}
	if (child > 0)
		waitpid(child, &status, 0);
	if (rig_own_report->failing)
		fprintf(stderr, "cables: %s\n", rig_own_report->failure);
	if (lays)
		cables_remove();
	return WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
}
