/*
 * Hosts with several ports, and faults of their cables. Each host is a network namespace, and each
 * port has a cable to a switch. In the VM a port is also a Soft-RoCE device, which only its host
 * sees. What is done to a cable is done to both its RDMA and its TCP.
 *
 * A layout has a word for each host, and in it a character for each port:
 *
 *	a to h	a port on that switch, which has a subnet of its own
 *	A to H	a port in the same subnet as a to h, but on another switch
 *	0 to 7	an interface on that switch that never has a verbs device
 *
 * So "ab ab" is two hosts with two rails, "ab0 cba0" has ports that differ in number and order and a
 * management network, and in "ab aB" the second ports only seem to reach each other.
 *
 * A test gives a layout as its cables option. Rank r is then on host r % hosts, with weft's default
 * settings. The program fabtests/lab/cables offers the same to scripts.
 */
#pragma once

#include <netinet/in.h>
#include "check.h"

#define CABLES_HOSTS_MAX 8
#define CABLES_PORTS_MAX 9
/* In place of a host: that port of each host, as if the cable joined them directly. */
#define EVERY_HOST (-1)
/* For cables_enter(): no host, but a place from which the cables can be handled. */
#define CABLES_SWITCH (-2)

enum cable_direction {
	CABLE_OUT = 1, /* from the host to the switch */
	CABLE_IN = 2,
	CABLE_BOTH = CABLE_OUT | CABLE_IN,
};

enum cable_traffic {
	CABLE_IP,
	CABLE_RDMA,
};

/* Returns NULL, or what went wrong. Descendants find the hosts by WEFT_TEST_CABLES. */
const char *cables_lay(const char *layout, bool with_verbs);
/* Once no process is left on the hosts. */
void cables_remove(void);
/* Moves the process, which must have only one thread. All that follows is for such processes. */
void cables_enter(int host);

int cables_hosts(void);
int cables_ports(int host);

/* The port loses its carrier: its host gets an event, and other hosts meet silence. */
void cable_cut(int host, int port);
/* As `ip link set down` does, which also takes away the port's routes and GIDs. */
void cable_disable(int host, int port);
/* Packets vanish, and nobody is told. This ends a limit in that direction. */
void cable_silence(int host, int port, enum cable_direction direction);
/* In each direction, and without loss. */
void cable_limit(int host, int port, unsigned int mbit_per_second);
/* By a millisecond in each direction. Only in the VM. */
void cable_delay(int host, int port);
/* Undoes all five, and returns once the port carries packets. */
void cable_restore(int host, int port);
/* Cuts and restores that often. The caller polls its endpoints meanwhile. */
void cable_flap(int host, int port, int times, unsigned int down_ms, unsigned int up_ms);
/* Runs `ip ARGUMENTS dev PORT`, as in "address add 10.9.9.9/24". The GIDs follow. */
void cable_ip(int host, int port, const char *arguments);

/* The bytes that the port has sent and received, with their headers. */
uint64_t cable_bytes(int host, int port, enum cable_traffic traffic);
struct in_addr cable_address(int host, int port);
/* The port's interface is called port%d, and its device rxe%d, with this number. */
int cable_number(int host, int port);
