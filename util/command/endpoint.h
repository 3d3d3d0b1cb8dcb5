/* A worker's endpoint, on any provider, with one peer. Whatever fails here ends the worker. */
#pragma once

#include <rdma/fi_endpoint.h>
#include <rdma/fi_errno.h>
#include "worker.h"

#define API_VERSION FI_VERSION(1, 17)

struct endpoint_attr {
	const char *provider;
	const char *domain;  /* or NULL, like the two below */
	const char *links;   /* for FI_WEFT_LINKS */
	const char *iface;   /* for the providers whose own variable is not set */
	uint64_t caps;	     /* those that the provider lacks are dropped */
	bool one_rail;	     /* the domain uses no port but its own */
	const char *timeout; /* for FI_WEFT_TIMEOUT, if that is not set */
};

struct endpoint {
	enum role role;
	struct fi_info *info;
	struct fid_fabric *fabric;
	struct fid_domain *domain;
	struct fid_av *av;
	struct fid_cq *cq;
	struct fid_ep *ep;
	fi_addr_t peer;

	/* What both sides can do. */
	uint64_t caps;
	size_t depth, largest;

	size_t pending; /* completions that are awaited */
	unsigned int idle_polls;
};

/* Also exchanges names with the other worker. One that is alone is its own peer. */
void endpoint_open(struct endpoint *endpoint, const struct endpoint_attr *attr, enum role role);
void endpoint_close(struct endpoint *endpoint);

void endpoint_poll(struct endpoint *endpoint);
/* Polls until nothing is pending. */
void endpoint_drain(struct endpoint *endpoint);
/* Polls until the other worker tells something. */
json_t *endpoint_recv_oob(struct endpoint *endpoint);

/* Those of weft's counters that are not 0, by name; none on another provider. */
json_t *endpoint_counters(const struct endpoint *endpoint);
json_t *libfabric_version(void);

void must_succeed(const char *call, ssize_t status);
#define MUST(call) must_succeed(#call, call)

/* Tries an operation until the provider takes it. */
#define POST(endpoint, call)                            \
	do {                                            \
		ssize_t posted;                         \
		while ((posted = (call)) == -FI_EAGAIN) \
			endpoint_poll(endpoint);        \
		if (posted)                             \
			must_succeed(#call, posted);    \
	} while (0)
