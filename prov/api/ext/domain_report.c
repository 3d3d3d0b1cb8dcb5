#include <arpa/inet.h>
#include <weft/base/limits.h>
#include <weft/link/rails.h>
#include "domain_report.h"
#include "json.h"

#define UD WEFT_LINK_BIT(WEFT_LINK_UD)
#define TCP WEFT_LINK_BIT(WEFT_LINK_TCP)

/* NULL if the domain has the link. Here and below, nic_info is NULL without a verbs port. */
static const char *why_not(enum weft_link_kind kind, const struct weft_settings *settings,
			   const struct weft_nic_info *nic_info)
{
	if (!(settings->links & WEFT_LINK_BIT(kind)))
		return "FI_WEFT_LINKS leaves it out";
	if (!(WEFT_VERBS_LINKS & WEFT_LINK_BIT(kind)))
		return NULL;
	if (!nic_info)
		return "there is no verbs port";
	if (kind == WEFT_LINK_UD)
		return nic_info->has_ud ? NULL : "iWARP has no datagrams";
	if (!nic_info->has_rc)
		return "the device has no reliable connections";
	if (!settings->max_qps && settings->links & (nic_info->has_ud ? UD | TCP : TCP))
		return "FI_WEFT_MAX_QPS is 0";
	return NULL;
}

static void add_links(FILE *out, const struct weft_settings *settings,
		      const struct weft_nic_info *nic_info)
{
	unsigned int printed = 0;

	fputs(",\"links\":[", out);
	for (enum weft_link_kind kind = 0; kind < WEFT_LINK_KINDS; kind++) {
		if (!why_not(kind, settings, nic_info))
			fprintf(out, "%s\"%s\"", printed++ ? "," : "", weft_link_name(kind));
	}
	fputs("],\"missing_links\":[", out);
	printed = 0;
	for (enum weft_link_kind kind = 0; WEFT_ALL_LINKS & WEFT_LINK_BIT(kind); kind++) {
		const char *reason = why_not(kind, settings, nic_info);

		if (!reason)
			continue;
		weft_json_begin_named(out, !printed++, weft_link_name(kind));
		weft_json_add_text(out, "reason", reason);
		fputc('}', out);
	}
	fputc(']', out);
}

/* These three give NULL if the NIC does it. */
static const char *why_no_nic_rma(const struct weft_settings *settings,
				  const struct weft_nic_info *nic_info)
{
	/* The ports may not even have been looked at. */
	if (!(settings->links & WEFT_LINK_BIT(WEFT_LINK_RC)))
		return "FI_WEFT_LINKS leaves out rc";
	if (!nic_info)
		return "there is no verbs port";
	return why_not(WEFT_LINK_RC, settings, nic_info) ? "the rc link is not in use" : NULL;
}

static const char *why_no_windows(const struct weft_settings *settings,
				  const struct weft_nic_info *nic_info)
{
	const char *reason = why_no_nic_rma(settings, nic_info);

	if (reason || !nic_info || nic_info->has_windows)
		return reason;
	return nic_info->claims_windows ? "the device's memory windows fail their trial" :
					  "the device has no memory windows of type 2B";
}

static const char *why_no_nic_atomics(const struct weft_settings *settings,
				      const struct weft_nic_info *nic_info)
{
	const char *reason = why_no_nic_rma(settings, nic_info);

	if (reason || !nic_info)
		return reason;
	if (settings->atomics == WEFT_ATOMICS_CPU)
		return "FI_WEFT_ATOMICS is cpu";
	if (!nic_info->claims_atomics)
		return "the device has no atomics";
	return nic_info->atomics == WEFT_NIC_ATOMICS_NONE ?
		       "the device's loopback fails its trial" :
		       NULL;
}

static void add_atomics(FILE *out, const struct weft_settings *settings,
			const struct weft_nic_info *nic_info)
{
	const char *reason = why_no_nic_atomics(settings, nic_info);

	fprintf(out, ",\"atomics\":{\"nic\":[%s]",
		reason ? "" : "\"add\",\"compare-swap\",\"read\"");
	if (!nic_info || reason) {
		weft_json_add_text(out, "memory", NULL);
		weft_json_add_text(out, "reason", reason);
	} else if (nic_info->atomics == WEFT_NIC_ATOMICS_GLOB) {
		weft_json_add_text(out, "memory", "private and shared");
		weft_json_add_text(out, "reason", "the device's atomics are atomic with the CPU's");
	} else if (settings->atomics == WEFT_ATOMICS_NIC) {
		weft_json_add_text(out, "memory", "private and shared");
		weft_json_add_text(out, "reason", "FI_WEFT_ATOMICS is nic");
	} else {
		weft_json_add_text(out, "memory", "private");
		weft_json_add_text(
			out, "reason",
			"the device's atomics are not atomic with other processes' CPUs");
	}
	fputc('}', out);
}

static void add_offload(FILE *out, const char *name, const char *obstacle)
{
	fprintf(out, ",\"%s\":{\"nic\":%s", name, obstacle ? "false" : "true");
	weft_json_add_text(out, "reason", obstacle);
	fputc('}', out);
}

static void add_device(FILE *out, const struct weft_resource *resource,
		       const struct weft_nic_info *nic_info)
{
	const struct fi_pci_attr *pci = &resource->info.bus.attr.pci;
	char address[32] = "";

	if (resource->info.bus.bus_type == FI_BUS_PCI)
		snprintf(address, sizeof(address), "%04x:%02x:%02x.%x", pci->domain_id, pci->bus_id,
			 pci->device_id, pci->function_id);
	weft_json_add_text(out, "device", resource->device);
	weft_json_add_text(out, "family", nic_info->family);
	weft_json_add_text(out, "driver", resource->info.driver);
	weft_json_add_text(out, "firmware", resource->info.firmware);
	weft_json_add_text(out, "pci", address);
	weft_json_add_number(out, "numa_node", resource->numa_node);
	weft_json_add_number(out, "numa_distance", resource->numa_distance);
	weft_json_add_bool(out, "thread_domains", nic_info->thread_domains);
	fputs(",\"quirks\":[", out);
	for (size_t i = 0; nic_info->quirks[i]; i++) {
		fputs(i ? "," : "", out);
		weft_json_string(out, nic_info->quirks[i]);
	}
	fputc(']', out);
}

static void add_port(FILE *out, const struct weft_resource *resource,
		     const struct weft_nic_info *nic_info)
{
	const struct weft_port_info *port = &resource->info;

	fprintf(out, ",\"verbs\":{\"port\":%u", resource->port);
	add_device(out, resource, nic_info);
	weft_json_add_text(out, "order_reason", resource->order_reason);
	weft_json_add_bool(out, "on_request", resource->on_request);
	weft_json_add_bool(out, "apart", resource->apart);
	weft_json_add_text(out, "link_layer", weft_link_layer(port->network));
	weft_json_add_number(out, "speed", port->speed ? (long)port->speed : -1);
	weft_json_add_number(out, "mtu", port->mtu);
	weft_json_add_number(out, "lid",
			     port->network == WEFT_INFINIBAND ? (long)nic_info->lid : -1);
	weft_json_add_number(out, "pkey", nic_info->pkey);
	weft_json_add_text(out, "gid", nic_info->gid);
	weft_json_add_number(out, "gid_index", nic_info->gid_index);
	weft_json_add_text(out, "gid_kind", nic_info->gid_kind);
	weft_json_add_text(out, "gid_reason", nic_info->gid_reason);
	weft_json_add_number(out, "service_level", nic_info->service_level);
	weft_json_add_number(out, "traffic_class", nic_info->traffic_class);
	weft_json_add_text(out, "class_reason", nic_info->class_reason);
	fputc('}', out);
}

/* The further ones. Pieces go only over rc, so there may be an obstacle to all of them. */
static void add_rails(FILE *out, const struct weft_resource *resources, size_t count, size_t own,
		      const char *obstacle)
{
	struct weft_rail rails[WEFT_RAILS_MAX];
	unsigned int chosen = weft_rails_choose(resources, count, own, rails);

	if (!obstacle && !weft_memlock_allows_striping())
		obstacle = "`ulimit -l` is below 64 MiB";
	fputs(",\"rails\":[", out);
	for (unsigned int i = WEFT_HOME_RAIL + 1; i < chosen; i++) {
		weft_json_begin_named(out, i == WEFT_HOME_RAIL + 1, rails[i].resource.name);
		weft_json_add_bool(out, "stripes", rails[i].stripes && !obstacle);
		weft_json_add_text(out, "reason", obstacle ?: rails[i].reason);
		fputc('}', out);
	}
	fputc(']', out);
}

/* A port that fails here is still a domain, but one without verbs. */
static bool query_nic(struct weft_resource *resource, const struct weft_settings *settings,
		      struct weft_nic_info *nic_info)
{
	struct weft_nic *nic;

	if (!resource->device[0])
		return false;
	if (weft_nic_get(resource, settings, &nic)) {
		resource->obstacle = (struct weft_obstacle){
			"it is active, but gives no protection domain or pins no page",
			"raise `ulimit -l` and the job's rdma.max, or look for its driver's errors in `dmesg`",
			WEFT_TELL_LOG
		};
		return false;
	}
	weft_nic_query(nic, nic_info);
	weft_nic_put(nic);
	return true;
}

void weft_report_domain(FILE *out, bool first, struct weft_resource *resources, size_t count,
			size_t index, const struct weft_settings *settings)
{
	struct weft_resource *resource = &resources[index];
	const struct weft_name *own = resource->ipv4.family ? &resource->ipv4 : &resource->ipv6;
	struct weft_nic_info found,
		*nic_info = query_nic(resource, settings, &found) ? &found : NULL;
	char address[INET6_ADDRSTRLEN];

	weft_json_begin_named(out, first, resource->name);
	weft_json_add_text(out, "interface", resource->iface);
	weft_json_add_text(out, "address",
			   inet_ntop(own->family, own->ip, address, sizeof(address)));
	weft_json_add_text(out, "interface_reason", resource->iface_reason);
	add_links(out, settings, nic_info);
	add_offload(out, "rma", why_no_nic_rma(settings, nic_info));
	add_offload(out, "windows", why_no_windows(settings, nic_info));
	add_atomics(out, settings, nic_info);
	add_rails(out, resources, count, index, why_no_nic_rma(settings, nic_info));
	if (nic_info)
		add_port(out, resource, nic_info);
	else
		weft_json_add_text(out, "verbs", NULL);
	fputc('}', out);
}
