#include <time.h>
#include <unistd.h>
#include "wait.h"

unsigned int rig_patience = RIG_PATIENCE;

void rig_wait_turn(struct rig_wait *wait)
{
	uint64_t now = rig_now();

	rig_begin(wait->what);
	if (!wait->deadline)
		wait->deadline = now + rig_patience * RIG_SECOND;
	if (now > wait->deadline)
		rig_fail_at(wait->file, wait->line, "waited %u s for %s", rig_patience, wait->what);
}

void rig_nap(void)
{
	usleep(1000);
}

uint64_t rig_now(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return (uint64_t)now.tv_sec * RIG_SECOND + (uint64_t)now.tv_nsec;
}
