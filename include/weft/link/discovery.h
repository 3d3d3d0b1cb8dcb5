/* Discovery: the resources on which a domain can be opened. */
#pragma once

#include <weft/base/name.h>
#include <weft/base/settings.h>

#define WEFT_RESOURCE_NAME_MAX 72

/* Why a verbs port cannot be used, and what a user can do about it. */
struct weft_obstacle {
	const char *reason, *remedy;
};

/* An active verbs port, or an interface where there is none. */
struct weft_resource {
	char name[WEFT_RESOURCE_NAME_MAX];   /* the domain's */
	char device[WEFT_RESOURCE_NAME_MAX]; /* empty without a verbs port */
	uint8_t port;
	char iface[IF_NAMESIZE];
	/* The interface's addresses, with port 0. One of them may be missing: its family is 0. */
	struct weft_name ipv4, ipv6;

	/* For the host report. The texts are constants. */
	const char *iface_reason;
	long numa_node, numa_distance; /* negative where unknown */
	struct weft_obstacle obstacle; /* its reason is NULL unless this is left out */
};

/*
 * Returns their number, with an array to free(), or an error. Verbs ports are listed only if the
 * settings allow a verbs link. Nothing stays open.
 */
int weft_resources_list(const struct weft_settings *settings, struct weft_resource **resources);
/* The same, with the ports that are left out. A device that is left out whole has port 0. */
int weft_resources_survey(const struct weft_settings *settings, struct weft_resource **resources);

/* Whether the name's IP address is one of those of the resource's interface. */
bool weft_resource_has_address(const struct weft_resource *resource, const struct weft_name *name);

/* This host's address on the route to a destination, with port 0. Sends nothing. */
int weft_route_source(const struct weft_name *destination, struct weft_name *source);
