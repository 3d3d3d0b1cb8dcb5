/* What the tests of names, networks and handshakes share. */
#pragma once

#include <netinet/in.h>
#include "api/process.h"
#include "connected/desk.h"

#define SOURCE_CAPS (DIRECTED_CAPS | FI_SOURCE)
#define GREETING_SIZE 24

/* As docs/wire.md has it. */
struct opaque_name {
	uint16_t magic, family, port, zero;
	uint8_t ip[16];
	uint64_t incarnation, token;
};

/* Opens an endpoint, and no window, from what fi_getinfo() makes of the arguments. */
void open_at(struct rig_ep *ep, const char *node, const char *service, uint64_t flags);
void close_at(struct rig_ep *ep);
/* Of a name in either form. */
struct sockaddr_in address_in(const void *name);
/* A plain socket, connected to the name's address. */
int call_socket(const void *name);

void send_word(struct rig_ep *ep, fi_addr_t to, uint64_t word);
/* By a receive that is directed at the sender, who must also be the entry's source. */
void receive_word(struct rig_ep *ep, fi_addr_t from, uint64_t word);

/* Enters a user namespace, as its root. */
void become_root(void);
/* Enters a network namespace that has only loopback. */
void become_host(void);
__attribute__((format(printf, 1, 2))) void shell(const char *format, ...);
