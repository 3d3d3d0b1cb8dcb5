#include <sched.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <rdma/fi_cm.h>
#include <rdma/fi_ext_weft.h>
#include "plugin.h"
#include "endpoint.h"

enum {
	NAME_SIZE = 256,
	COMPLETIONS = 64,
	/* So seldom that it does not show in a latency, yet two workers can share a CPU. */
	IDLE_POLLS = 2048,
};

void must_succeed(const char *call, ssize_t status)
{
	if (status < 0)
		worker_fail((int)-status, "%.*s: %s", (int)strcspn(call, "("), call,
			    fi_strerror((int)-status));
}

json_t *libfabric_version(void)
{
	return text_value("%u.%u", FI_MAJOR(fi_version()), FI_MINOR(fi_version()));
}

static void set_default(const char *variable, const char *value)
{
	const char *given = getenv(variable) ?: "";

	if (value && !given[strspn(given, " \t\r\n")])
		setenv(variable, value, true);
}

static void set_environment(const struct endpoint_attr *attr)
{
	static const char *const ifaces[] = { "FI_WEFT_IFACE", "FI_TCP_IFACE", "FI_NET_IFACE",
					      "FI_UDP_IFACE", "FI_SOCKETS_IFACE" };

	if (!strcasecmp(attr->provider, "weft"))
		plugin_select();
	else
		unsetenv("FI_PROVIDER");
	if (attr->links)
		setenv("FI_WEFT_LINKS", attr->links, true);
	if (attr->one_rail && attr->domain)
		setenv("FI_WEFT_DEVICES", attr->domain, true);
	set_default("FI_WEFT_TIMEOUT", attr->timeout);
	for (size_t i = 0; i < ARRAY_SIZE(ifaces); i++)
		set_default(ifaces[i], attr->iface);
}

static struct fi_info *find_provider(const struct endpoint_attr *attr)
{
	static const uint64_t dropped[] = { 0, FI_ATOMIC, FI_RMA, FI_ATOMIC | FI_RMA,
					    FI_ATOMIC | FI_RMA | FI_TAGGED };
	struct fi_info *hints = fi_allocinfo(), *info = NULL;
	int err = -FI_ENODATA;

	if (!hints)
		worker_fail(FI_ENOMEM, "out of memory");
	hints->mode = FI_CONTEXT | FI_CONTEXT2;
	hints->ep_attr->type = FI_EP_RDM;
	hints->tx_attr->msg_order = hints->rx_attr->msg_order = FI_ORDER_SAS;
	hints->domain_attr->threading = FI_THREAD_DOMAIN;
	hints->domain_attr->data_progress = FI_PROGRESS_MANUAL;
	hints->domain_attr->mr_mode =
		FI_MR_LOCAL | FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY | FI_MR_ENDPOINT;
	hints->domain_attr->name = attr->domain ? format_text("%s", attr->domain) : NULL;
	hints->fabric_attr->prov_name = format_text("%s", attr->provider);
	for (size_t i = 0; i < ARRAY_SIZE(dropped) && err == -FI_ENODATA; i++) {
		hints->caps = FI_MSG | (attr->caps & ~dropped[i]);
		err = fi_getinfo(API_VERSION, NULL, NULL, 0, hints, &info);
	}
	fi_freeinfo(hints);
	if (err)
		worker_fail(
			-err,
			"libfabric offers no reliable endpoint of the provider '%s'%s%s%s: %s; %s",
			attr->provider, attr->domain ? " on the domain '" : "", attr->domain ?: "",
			attr->domain ? "'" : "", fi_strerror(-err),
			strcasecmp(attr->provider, "weft") ?
				"`fi_info -t FI_EP_RDM` lists what it has" :
				"`weft check` says why, and `weft info` lists the domains");
	return info;
}

static size_t least(size_t ours, long long theirs)
{
	return theirs > 0 && (size_t)theirs < ours ? (size_t)theirs : ours;
}

static json_t *own_details(const struct endpoint *endpoint)
{
	unsigned char name[NAME_SIZE];
	size_t length = sizeof(name);
	json_t *bytes = json_array();

	MUST(fi_getname(&endpoint->ep->fid, name, &length));
	for (size_t i = 0; i < length; i++)
		json_array_append_new(bytes, json_integer(name[i]));
	return json_pack("{so si sI sI sI}", "name", bytes, "format",
			 (int)endpoint->info->addr_format, "caps", (json_int_t)endpoint->caps,
			 "depth", (json_int_t)endpoint->depth, "largest",
			 (json_int_t)endpoint->largest);
}

static void exchange_addresses(struct endpoint *endpoint)
{
	unsigned char name[NAME_SIZE + 1] = { 0 };
	json_t *details = own_details(endpoint), *bytes;

	if (endpoint->role != ALONE) {
		worker_send(details);
		details = worker_recv();
	}
	if (get_number(details, "format") != endpoint->info->addr_format)
		worker_fail(0,
			    "the two sides' addresses differ in format; choose a --domain on each");
	bytes = json_object_get(details, "name");
	for (size_t i = 0; i < json_array_size(bytes) && i < NAME_SIZE; i++)
		name[i] = (unsigned char)json_integer_value(json_array_get(bytes, i));
	if (fi_av_insert(endpoint->av, name, 1, &endpoint->peer, 0, NULL) != 1)
		worker_fail(0, "the provider does not take the other side's address");
	endpoint->caps &= (uint64_t)get_number(details, "caps");
	endpoint->depth = least(endpoint->depth, get_number(details, "depth"));
	endpoint->largest = least(endpoint->largest, get_number(details, "largest"));
	json_decref(details);
}

void endpoint_open(struct endpoint *endpoint, const struct endpoint_attr *attr, enum role role)
{
	struct fi_cq_attr cq = { .format = FI_CQ_FORMAT_CONTEXT, .size = 4 * WINDOW_MAX };
	struct fi_av_attr av = { .count = 1 };
	struct fi_info *info;

	worker_note(json_pack("{ss}", "doing", "opening an endpoint"));
	set_environment(attr);
	info = find_provider(attr);
	*endpoint = (struct endpoint){
		.role = role,
		.info = info,
		.caps = info->caps & (FI_MSG | attr->caps),
		.depth = least(least(WINDOW_MAX, (long long)info->tx_attr->size),
			       (long long)info->rx_attr->size),
		.largest = least(TRANSFER_MAX, (long long)info->ep_attr->max_msg_size),
	};
	av.type = info->domain_attr->av_type;
	MUST(fi_fabric(info->fabric_attr, &endpoint->fabric, NULL));
	MUST(fi_domain(endpoint->fabric, info, &endpoint->domain, NULL));
	MUST(fi_av_open(endpoint->domain, &av, &endpoint->av, NULL));
	MUST(fi_cq_open(endpoint->domain, &cq, &endpoint->cq, NULL));
	MUST(fi_endpoint(endpoint->domain, info, &endpoint->ep, NULL));
	MUST(fi_ep_bind(endpoint->ep, &endpoint->av->fid, 0));
	MUST(fi_ep_bind(endpoint->ep, &endpoint->cq->fid, FI_TRANSMIT | FI_RECV));
	MUST(fi_enable(endpoint->ep));
	exchange_addresses(endpoint);
}

void endpoint_close(struct endpoint *endpoint)
{
	MUST(fi_close(&endpoint->ep->fid));
	MUST(fi_close(&endpoint->cq->fid));
	MUST(fi_close(&endpoint->av->fid));
	MUST(fi_close(&endpoint->domain->fid));
	MUST(fi_close(&endpoint->fabric->fid));
	fi_freeinfo(endpoint->info);
}

static _Noreturn void fail_with_entry(const struct endpoint *endpoint)
{
	struct fi_cq_err_entry entry = { 0 };
	char buffer[512] = "";

	MUST(fi_cq_readerr(endpoint->cq, &entry, 0));
	worker_fail(
		entry.err, "%s (%s)",
		fi_cq_strerror(endpoint->cq, entry.prov_errno, entry.err_data, buffer, sizeof(buffer)) ?:
			"an operation failed",
		fi_strerror(entry.err));
}

void endpoint_poll(struct endpoint *endpoint)
{
	struct fi_cq_entry entries[COMPLETIONS];
	ssize_t count = fi_cq_read(endpoint->cq, entries, COMPLETIONS);

	if (count > 0) {
		if ((size_t)count > endpoint->pending)
			worker_fail(0, "the provider completed more operations than were posted");
		endpoint->pending -= (size_t)count;
		endpoint->idle_polls = 0;
	} else if (count == -FI_EAVAIL) {
		fail_with_entry(endpoint);
	} else if (count && count != -FI_EAGAIN) {
		must_succeed("fi_cq_read", count);
	} else if (++endpoint->idle_polls == IDLE_POLLS) {
		endpoint->idle_polls = 0;
		sched_yield();
	}
}

void endpoint_drain(struct endpoint *endpoint)
{
	while (endpoint->pending)
		endpoint_poll(endpoint);
}

json_t *endpoint_recv_oob(struct endpoint *endpoint)
{
	json_t *message;

	while (!(message = worker_try_recv())) {
		for (int i = 0; i < IDLE_POLLS; i++)
			endpoint_poll(endpoint);
	}
	return message;
}

json_t *endpoint_counters(const struct endpoint *endpoint)
{
	json_t *counters = json_object();
	struct fi_weft_domain_ops *ops;
	uint64_t value;

	if (strcmp(endpoint->info->fabric_attr->prov_name, "weft") != 0 ||
	    fi_open_ops(&endpoint->domain->fid, FI_WEFT_DOMAIN_OPS, 0, (void **)&ops, NULL))
		return counters;
	for (size_t i = 0; ops->counter_name(i); i++) {
		if (!ops->counter(endpoint->domain, ops->counter_name(i), &value) && value)
			json_object_set_new(counters, ops->counter_name(i),
					    json_integer((json_int_t)value));
	}
	return counters;
}
