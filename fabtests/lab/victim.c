#include <signal.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>
#include "api/extras.h"
#include "victim.h"

/* The child stops its parent, which tells that it has come out of fork(). */
static void fork_sleeper(pid_t rank)
{
	pid_t pid = fork();

	rig_true(pid >= 0);
	if (pid)
		return;
	kill(getppid(), SIGSTOP);
	while (!kill(rank, 0))
		usleep(100000);
	_exit(EXIT_SUCCESS);
}

static void serve(int report, uint32_t addr_format, const struct victim *former)
{
	/* Static, so that what is left open at the exit is no leak. */
	static struct rig_ep ep;
	static struct fid_ep *successor;
	struct victim victim = { .pid = getpid() };
	sigset_t orders;

	prctl(PR_SET_PDEATHSIG, SIGKILL);
	sigemptyset(&orders);
	sigaddset(&orders, SIGTERM);
	sigaddset(&orders, SIGUSR1);
	sigprocmask(SIG_BLOCK, &orders, NULL);
	rig_ep_open(&ep, &(struct rig_ep_options){
				 .domain = 1, .addr_format = addr_format, .window_size = 4096 });
	memcpy(victim.name, former ? former->name : ep.name, sizeof(victim.name));
	if (former) {
		successor = endpoint_open(&ep, ep.cq);
		rig_ok(fi_setname(&successor->fid, victim.name, ep.name_size));
		rig_ok(fi_enable(successor));
	}
	victim.window = rig_region_describe(&ep.window);
	rig_equal(write(report, &victim, sizeof(victim)), sizeof(victim));
	for (int order; (order = sigwaitinfo(&orders, NULL)) != SIGTERM;) {
		if (order == SIGUSR1)
			fork_sleeper(getppid());
	}
	exit(EXIT_SUCCESS);
}

void victim_start(struct victim *victim, struct rig_ep *ep, const struct victim *former)
{
	int ends[2];
	pid_t pid;

	rig_ok(pipe(ends));
	pid = fork();
	rig_true(pid >= 0);
	if (!pid)
		serve(ends[1], ep->info->addr_format, former);
	close(ends[1]);
	rig_equal(read(ends[0], victim, sizeof(*victim)), sizeof(*victim));
	close(ends[0]);
	victim->window.addr = former ? former->window.addr : rig_insert(ep, victim->name);
}

void victim_fork(const struct victim *victim)
{
	victim_signal(victim, SIGUSR1);
	victim_signal(victim, SIGCONT);
}

void victim_signal(const struct victim *victim, int signal)
{
	int status;

	rig_ok(kill(victim->pid, signal));
	rig_equal(waitpid(victim->pid, &status, WUNTRACED | WCONTINUED), victim->pid);
	rig_true(signal != SIGTERM || !status);
}
