#include <sched.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <rdma/fi_cm.h>
#include <rdma/fi_ext_weft.h>
#include "plugin.h"
#include "station.h"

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

static void set_environment(const struct station_wish *wish)
{
	static const char *const ifaces[] = { "FI_WEFT_IFACE", "FI_TCP_IFACE", "FI_NET_IFACE",
					      "FI_UDP_IFACE", "FI_SOCKETS_IFACE" };

	if (!strcasecmp(wish->provider, "weft"))
		plugin_select();
	else
		unsetenv("FI_PROVIDER");
	if (wish->links)
		setenv("FI_WEFT_LINKS", wish->links, true);
	for (size_t i = 0; wish->iface && i < ARRAY_SIZE(ifaces); i++) {
		const char *value = getenv(ifaces[i]) ?: "";

		if (!value[strspn(value, " \t\r\n")])
			setenv(ifaces[i], wish->iface, true);
	}
}

static struct fi_info *find_provider(const struct station_wish *wish)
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
	hints->domain_attr->name = wish->domain ? format_text("%s", wish->domain) : NULL;
	hints->fabric_attr->prov_name = format_text("%s", wish->provider);
	for (size_t i = 0; i < ARRAY_SIZE(dropped) && err == -FI_ENODATA; i++) {
		hints->caps = FI_MSG | (wish->caps & ~dropped[i]);
		err = fi_getinfo(API_VERSION, NULL, NULL, 0, hints, &info);
	}
	fi_freeinfo(hints);
	if (err)
		worker_fail(
			-err,
			"libfabric offers no reliable endpoint of the provider '%s'%s%s%s: %s; %s",
			wish->provider, wish->domain ? " on the domain '" : "", wish->domain ?: "",
			wish->domain ? "'" : "", fi_strerror(-err),
			strcasecmp(wish->provider, "weft") ?
				"`fi_info -t FI_EP_RDM` lists what it has" :
				"`weft check` says why, and `weft info` lists the domains");
	return info;
}

static size_t least(size_t ours, long long theirs)
{
	return theirs > 0 && (size_t)theirs < ours ? (size_t)theirs : ours;
}

static json_t *own_card(const struct station *station)
{
	unsigned char name[NAME_SIZE];
	size_t length = sizeof(name);
	json_t *bytes = json_array();

	MUST(fi_getname(&station->ep->fid, name, &length));
	for (size_t i = 0; i < length; i++)
		json_array_append_new(bytes, json_integer(name[i]));
	return json_pack("{so si sI sI sI}", "name", bytes, "format",
			 (int)station->info->addr_format, "caps", (json_int_t)station->caps,
			 "depth", (json_int_t)station->depth, "largest",
			 (json_int_t)station->largest);
}

static void meet_peer(struct station *station)
{
	unsigned char name[NAME_SIZE + 1] = { 0 };
	json_t *card = own_card(station), *bytes;

	if (station->role != ALONE) {
		worker_tell(card);
		card = worker_hear();
	}
	if (get_number(card, "format") != station->info->addr_format)
		worker_fail(0,
			    "the two sides' addresses differ in format; choose a --domain on each");
	bytes = json_object_get(card, "name");
	for (size_t i = 0; i < json_array_size(bytes) && i < NAME_SIZE; i++)
		name[i] = (unsigned char)json_integer_value(json_array_get(bytes, i));
	if (fi_av_insert(station->av, name, 1, &station->peer, 0, NULL) != 1)
		worker_fail(0, "the provider does not take the other side's address");
	station->caps &= (uint64_t)get_number(card, "caps");
	station->depth = least(station->depth, get_number(card, "depth"));
	station->largest = least(station->largest, get_number(card, "largest"));
	json_decref(card);
}

void station_open(struct station *station, const struct station_wish *wish, enum role role)
{
	struct fi_cq_attr cq = { .format = FI_CQ_FORMAT_CONTEXT, .size = 4 * WINDOW_MAX };
	struct fi_av_attr av = { .count = 1 };
	struct fi_info *info;

	worker_note(json_pack("{ss}", "doing", "opening an endpoint"));
	set_environment(wish);
	info = find_provider(wish);
	*station = (struct station){
		.role = role,
		.info = info,
		.caps = info->caps & (FI_MSG | wish->caps),
		.depth = least(least(WINDOW_MAX, (long long)info->tx_attr->size),
			       (long long)info->rx_attr->size),
		.largest = least(TRANSFER_MAX, (long long)info->ep_attr->max_msg_size),
	};
	av.type = info->domain_attr->av_type;
	MUST(fi_fabric(info->fabric_attr, &station->fabric, NULL));
	MUST(fi_domain(station->fabric, info, &station->domain, NULL));
	MUST(fi_av_open(station->domain, &av, &station->av, NULL));
	MUST(fi_cq_open(station->domain, &cq, &station->cq, NULL));
	MUST(fi_endpoint(station->domain, info, &station->ep, NULL));
	MUST(fi_ep_bind(station->ep, &station->av->fid, 0));
	MUST(fi_ep_bind(station->ep, &station->cq->fid, FI_TRANSMIT | FI_RECV));
	MUST(fi_enable(station->ep));
	meet_peer(station);
}

void station_close(struct station *station)
{
	MUST(fi_close(&station->ep->fid));
	MUST(fi_close(&station->cq->fid));
	MUST(fi_close(&station->av->fid));
	MUST(fi_close(&station->domain->fid));
	MUST(fi_close(&station->fabric->fid));
	fi_freeinfo(station->info);
}

static _Noreturn void fail_with_entry(const struct station *station)
{
	struct fi_cq_err_entry entry = { 0 };
	char buffer[512] = "";

	MUST(fi_cq_readerr(station->cq, &entry, 0));
	worker_fail(
		entry.err, "%s (%s)",
		fi_cq_strerror(station->cq, entry.prov_errno, entry.err_data, buffer, sizeof(buffer)) ?:
			"an operation failed",
		fi_strerror(entry.err));
}

void station_poll(struct station *station)
{
	struct fi_cq_entry entries[COMPLETIONS];
	ssize_t count = fi_cq_read(station->cq, entries, COMPLETIONS);

	if (count > 0) {
		if ((size_t)count > station->pending)
			worker_fail(0, "the provider completed more operations than were posted");
		station->pending -= (size_t)count;
		station->idle_polls = 0;
	} else if (count == -FI_EAVAIL) {
		fail_with_entry(station);
	} else if (count && count != -FI_EAGAIN) {
		must_succeed("fi_cq_read", count);
	} else if (++station->idle_polls == IDLE_POLLS) {
		station->idle_polls = 0;
		sched_yield();
	}
}

void station_drain(struct station *station)
{
	while (station->pending)
		station_poll(station);
}

json_t *station_hear(struct station *station)
{
	json_t *message;

	while (!(message = worker_peek())) {
		for (int i = 0; i < IDLE_POLLS; i++)
			station_poll(station);
	}
	return message;
}

json_t *station_counters(const struct station *station)
{
	json_t *counters = json_object();
	struct fi_weft_domain_ops *ops;
	uint64_t value;

	if (strcmp(station->info->fabric_attr->prov_name, "weft") != 0 ||
	    fi_open_ops(&station->domain->fid, FI_WEFT_DOMAIN_OPS, 0, (void **)&ops, NULL))
		return counters;
	for (size_t i = 0; ops->counter_name(i); i++) {
		if (!ops->counter(station->domain, ops->counter_name(i), &value) && value)
			json_object_set_new(counters, ops->counter_name(i),
					    json_integer((json_int_t)value));
	}
	return counters;
}
