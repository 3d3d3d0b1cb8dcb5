/*
 * How cables.h is built. Soft-RoCE in Linux 6.12 sends and receives only in the first network
 * namespace. So there a port has a twin, with the same name, index and addresses, which bears its
 * device and leads to a switch of its own.
 *
 * A keeper process holds the namespaces open. When it has gone, the kernel removes everything.
 */
#pragma once

#include <net/if.h>
#include <sys/types.h>
#include "cables.h"

#define WIRING_VARIABLE "WEFT_TEST_CABLES"
#define WIRING_FIRST_NAMESPACE (-3)

struct wiring {
	pid_t keeper;
	int lab; /* 1 to 9, so that several can share the VM */
	bool with_verbs;
	int hosts;
	char ports[CABLES_HOSTS_MAX][CABLES_PORTS_MAX + 1];
};

/* One end of a cable, or of its twin. */
struct plug {
	int place; /* a host, CABLES_SWITCH or WIRING_FIRST_NAMESPACE */
	int index;
	char name[IF_NAMESIZE];
};

struct wiring wiring_read(void);
/* 1, or 2 for a port that has a twin. */
int wiring_traffics(const struct wiring *wiring, int host, int port);
/* The end from which packets leave in that direction. */
struct plug wiring_plug(const struct wiring *wiring, int host, int port, enum cable_traffic traffic,
			enum cable_direction direction);
/* Moves the calling thread. Returns a descriptor, with which wiring_return() moves it back. */
int wiring_visit(const struct wiring *wiring, int place);
void wiring_return(int home);

/* These are for a thread that is at the plug's place. */
void plug_set(const struct plug *plug, bool up);
void plug_await(const struct plug *plug, bool running);
