/* Discovery: the resources on which a domain can be opened. */
#pragma once

#include <rdma/fabric.h>
#include <weft/base/name.h>
#include <weft/base/settings.h>

#define WEFT_RESOURCE_NAME_MAX 72
#define WEFT_REFUSAL_MAX 2048

/* The best first. This is also the form on the wire. */
enum weft_network {
	WEFT_INFINIBAND,
	WEFT_ROCE,
	WEFT_IWARP,
};

/* Whether an obstacle is also named on standard error. */
enum weft_telling {
	WEFT_TELL_LOG,
	WEFT_TELL_IF_LAST, /* only if no port is left */
	WEFT_TELL_ALOUD,
	WEFT_TELL_NOBODY, /* the user has asked for it */
};

/* Why a verbs port cannot be used, and what a user can do about it. */
struct weft_obstacle {
	const char *reason, *remedy;
	enum weft_telling telling;
};

/* An active verbs port. What is unknown is 0 or empty. */
struct weft_port_info {
	enum weft_network network;
	uint64_t speed; /* bits a second */
	uint32_t mtu;
	char address[INET6_ADDRSTRLEN]; /* its MAC address, or on InfiniBand its GID */
	uint32_t vendor_id, device_id, version;
	char driver[32], firmware[64];
	struct fi_bus_attr bus;

	struct in6_addr gid;
	uint32_t ifindex;
	uint16_t sm_lid;
	bool link_local, on_named_iface;
};

/* An active verbs port, or an interface where there is none. */
struct weft_resource {
	char name[WEFT_RESOURCE_NAME_MAX];   /* the domain's */
	char device[WEFT_RESOURCE_NAME_MAX]; /* empty without a verbs port */
	struct weft_port_info info;
	uint8_t port;
	/*
	 * MPI libraries spread their ranks over whatever is offered. So a port that is worse than
	 * others, or may not reach them, is offered only to those who ask for it.
	 */
	bool on_request;
	bool apart; /* no path is known between it and the first of those offered */
	char iface[IF_NAMESIZE];
	bool iface_is_own; /* the port's */
	/* The interface's addresses, with port 0. One of them may be missing: its family is 0. */
	struct weft_name ipv4, ipv6;

	size_t place;		       /* in FI_WEFT_DEVICES, from 1; or 0 */
	size_t group;		       /* the same for equal ports that reach each other */
	long numa_node, numa_distance; /* negative where unknown */
	/* For the host report. The texts are constants. */
	const char *iface_reason, *order_reason;
	struct weft_obstacle obstacle; /* its reason is NULL unless this is left out */
};

/*
 * Returns their number, with an array to free() that has the best first, or an error. Verbs ports are
 * listed only if the settings allow a verbs link. Nothing stays open.
 */
int weft_resources_list(const struct weft_settings *settings, struct weft_resource **resources);
/* The same with no trial of the paths between ports, for a program that has not asked for weft. */
int weft_resources_peek(const struct weft_settings *settings, struct weft_resource **resources);
/*
 * The same as the first, and then the ports that are left out. A device that is left out whole has port 0. If
 * FI_WEFT_DEVICES names what is not there, this gives -FI_ENODATA and fills in the refusal.
 */
int weft_resources_survey(const struct weft_settings *settings, struct weft_resource **resources,
			  char refusal[WEFT_REFUSAL_MAX]);
/* As libfabric spells it: InfiniBand or Ethernet. */
static inline const char *weft_link_layer(enum weft_network network)
{
	return network == WEFT_INFINIBAND ? "InfiniBand" : "Ethernet";
}

/* Whether the name's IP address is one of those of the resource's interface. */
bool weft_resource_has_address(const struct weft_resource *resource, const struct weft_name *name);

/* This host's address on the route to a destination, with port 0. Sends nothing. */
int weft_route_source(const struct weft_name *destination, struct weft_name *source);
