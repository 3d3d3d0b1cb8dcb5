/* The clocks of latches that are refused. */
#include <signal.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <rdma/fi_errno.h>
#include <weft/base/clock.h>
#include "proto/atomic/latch.h"
#include "unit.h"

#define TIMEOUT (50 * WEFT_MILLISECOND)
/* More than have a record of their own. */
#define LATCHES 40

TestSuite(latch, .timeout = UNIT_TIMEOUT);

static uint32_t nth_latch(size_t index)
{
	return weft_latch_of_file(0, (uint64_t)getpid() * 65536 + index * 64);
}

static pid_t stop_a_holder(uint32_t latch)
{
	pid_t child = fork();
	int status;

	if (!child) {
		prctl(PR_SET_PDEATHSIG, SIGKILL);
		_exit(weft_latch_take(latch, NULL, 0, TIMEOUT) || raise(SIGSTOP));
	}
	cr_assert_eq(waitpid(child, &status, WUNTRACED), child);
	cr_assert(WIFSTOPPED(status));
	return child;
}

Test(latch, times_out_while_others_are_refused_by_turns)
{
	pid_t holders[LATCHES];
	uint64_t timed_out = 0;

	for (size_t i = 0; i < LATCHES; i++)
		holders[i] = stop_a_holder(nth_latch(i));
	for (size_t i = 0; timed_out != (UINT64_C(1) << LATCHES) - 1; i = (i + 1) % LATCHES) {
		int err = weft_latch_take(nth_latch(i), NULL, 0, TIMEOUT);

		cr_assert(err == -FI_EAGAIN || err == -FI_ETIMEDOUT);
		timed_out |= (uint64_t)(err == -FI_ETIMEDOUT) << i;
	}
	for (size_t i = 0; i < LATCHES; i++) {
		cr_assert_eq(kill(holders[i], SIGKILL), 0);
		cr_assert_eq(waitpid(holders[i], NULL, 0), holders[i]);
	}
}
