/* The TCP connection on which the commands of two hosts agree what to do. */
#pragma once

#include <net/if.h>
#include "command.h"
#include "line.h"

#define OOB_PORT "9338"

struct oob {
	struct line line;
	bool listens;
	bool loopback;		 /* so both sides are on this host */
	char iface[IF_NAMESIZE]; /* that has this side's address; may be empty */
	char host[256];		 /* what the other side calls itself */
};

/* Ends the command if its operand is no HOST[:PORT]. */
void oob_check_address(const struct options *options);
/* Listens or calls, as the options say. Ends the command if the other side does not come. */
void oob_open(struct oob *oob, const struct options *options, const char *command);
/* Sends an object, taking its reference, and returns the other side's. Ends the command if none comes. */
json_t *oob_swap(struct oob *oob, json_t *ours, double timeout);
const char *own_host_name(void);
