/* Plain sockets beside weft's, and network namespaces. */
#pragma once

#include <netinet/in.h>
#include "wait.h"

/* The first bytes of a handshake. */
#define GREETING_SIZE 24

/* As include/weft/base/name.h has it. */
struct opaque_name {
	uint16_t magic, family, port, other_port;
	uint8_t ip[16];
	uint64_t incarnation, token;
};

/* These take a name in either form. */
struct sockaddr_in address_in(const void *name);
int connect_socket(const void *name);
/* Waits until the address is free, and returns a socket that is bound to it. */
int bind_socket(const void *name);

bool is_tcp_connection(int fd);
/* This process's TCP connections. */
size_t count_sockets(void);
/* Resets one of them, chosen by the number. False if there is none. */
bool reset_a_socket(uint64_t choice);
/* From here on, those that have carried little hold far less than 256 KiB each way. */
void narrow_sockets(void);

/* As Linux before 5.7 does to a user. */
void rig_forbid_binding_to_devices(void);
/* As RestrictAddressFamilies of systemd may. */
void rig_forbid_ipv6(void);

/* Enters a user namespace, as its root. */
void become_root(void);
/* Enters a network namespace that has only loopback. */
void become_host(void);
void set_loopback(bool up);
__attribute__((format(printf, 1, 2))) void shell(const char *format, ...);
__attribute__((format(printf, 2, 3))) void write_file(const char *path, const char *format, ...);
