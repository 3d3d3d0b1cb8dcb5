/* A peer on rxe1 that is outside the rig, and may therefore end. It never polls. */
#pragma once

#include "lab.h"

struct victim {
	pid_t pid;
	char name[RIG_NAME_MAX];
	struct rig_remote window;
};

/* Makes it reachable from ep. With a former one, it takes that one's socket address. */
void victim_start(struct victim *victim, struct rig_ep *ep, const struct victim *former);
/* It forks a child that only sleeps, until this process ends. */
void victim_fork(const struct victim *victim);
/* Waits until the signal has had its effect. At SIGTERM it calls exit(), with nothing closed. */
void victim_signal(const struct victim *victim, int signal);
