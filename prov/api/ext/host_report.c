#include <arpa/inet.h>
#include <stdlib.h>
#include <rdma/fi_ext_weft.h>
#include <weft/base/limits.h>
#include <weft/link/nic.h>
#include <weft/proto/pin_cache_info.h>
#include "json.h"
#include "host_report.h"

#define RC WEFT_LINK_BIT(WEFT_LINK_RC)
#define UD WEFT_LINK_BIT(WEFT_LINK_UD)
#define TCP WEFT_LINK_BIT(WEFT_LINK_TCP)

/* These three print a member that is not its object's first. No text gives null. */
static void add_text(FILE *out, const char *name, const char *text)
{
	fprintf(out, ",\"%s\":", name);
	if (text && *text)
		weft_json_string(out, text);
	else
		fputs("null", out);
}

static void add_number(FILE *out, const char *name, long number)
{
	if (number < 0)
		add_text(out, name, NULL);
	else
		fprintf(out, ",\"%s\":%ld", name, number);
}

static void add_bool(FILE *out, const char *name, bool value)
{
	fprintf(out, ",\"%s\":%s", name, value ? "true" : "false");
}

static void begin_named(FILE *out, bool first, const char *name)
{
	fputs(first ? "{\"name\":" : ",{\"name\":", out);
	weft_json_string(out, name);
}

/* Returns whether all are valid. */
static bool print_settings(FILE *out)
{
	struct weft_setting_view view;
	bool valid = true;

	fputs("\"settings\":[", out);
	for (size_t i = 0; weft_setting_view(i, &view); i++) {
		begin_named(out, !i, view.variable);
		add_text(out, "value", view.value);
		add_bool(out, "given", view.given);
		add_bool(out, "valid", view.valid);
		add_text(out, "takes", view.takes);
		fputc('}', out);
		valid &= view.valid;
	}
	fputc(']', out);
	return valid;
}

/* nic_info is NULL without a verbs port. */
static unsigned int links_of(const struct weft_settings *settings,
			     const struct weft_nic_info *nic_info)
{
	if (!nic_info)
		return settings->links & ~WEFT_VERBS_LINKS;
	if (!nic_info->has_rc || (!settings->max_qps && settings->links & (UD | TCP)))
		return settings->links & ~RC;
	return settings->links;
}

static void add_links(FILE *out, unsigned int links)
{
	const char *comma = "";

	fputs(",\"links\":[", out);
	for (enum weft_link_kind kind = 0; kind < WEFT_LINK_KINDS; kind++) {
		if (links & WEFT_LINK_BIT(kind)) {
			fprintf(out, "%s\"%s\"", comma, weft_link_name(kind));
			comma = ",";
		}
	}
	fputc(']', out);
}

/* NULL if some atomics go to the NIC. */
static const char *why_no_nic_atomics(const struct weft_settings *settings,
				      const struct weft_nic_info *nic_info)
{
	/* The ports may not even have been looked at. */
	if (!(settings->links & RC))
		return "FI_WEFT_LINKS leaves out rc";
	if (!nic_info)
		return "there is no verbs port";
	if (!(links_of(settings, nic_info) & RC))
		return "the rc link is not in use";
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
		add_text(out, "memory", NULL);
		add_text(out, "reason", reason);
	} else if (nic_info->atomics == WEFT_NIC_ATOMICS_GLOB) {
		add_text(out, "memory", "private and shared");
		add_text(out, "reason", "the device's atomics are atomic with the CPU's");
	} else if (settings->atomics == WEFT_ATOMICS_NIC) {
		add_text(out, "memory", "private and shared");
		add_text(out, "reason", "FI_WEFT_ATOMICS is nic");
	} else {
		add_text(out, "memory", "private");
		add_text(out, "reason",
			 "the device's atomics are not atomic with other processes' CPUs");
	}
	fputc('}', out);
}

static void add_port(FILE *out, const struct weft_resource *resource,
		     const struct weft_nic_info *nic_info)
{
	fprintf(out, ",\"verbs\":{\"port\":%u", resource->port);
	add_text(out, "device", resource->device);
	add_text(out, "link_layer", nic_info->ethernet ? "Ethernet" : "InfiniBand");
	add_number(out, "mtu", nic_info->mtu);
	add_number(out, "lid", nic_info->ethernet ? -1 : (long)nic_info->lid);
	add_number(out, "pkey", nic_info->pkey);
	add_text(out, "gid", nic_info->gid);
	add_number(out, "gid_index", nic_info->gid_index);
	add_text(out, "gid_kind", nic_info->gid_kind);
	add_text(out, "gid_reason", nic_info->gid_reason);
	add_number(out, "numa_node", resource->numa_node);
	add_number(out, "numa_distance", resource->numa_distance);
	add_bool(out, "thread_domains", nic_info->thread_domains);
	fputc('}', out);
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
			"raise `ulimit -l` and the job's rdma.max, or look for its driver's errors in `dmesg`"
		};
		return false;
	}
	weft_nic_query(nic, nic_info);
	weft_nic_put(nic);
	return true;
}

static void print_domain(FILE *out, bool first, struct weft_resource *resource,
			 const struct weft_settings *settings)
{
	const struct weft_name *own = resource->ipv4.family ? &resource->ipv4 : &resource->ipv6;
	struct weft_nic_info found,
		*nic_info = query_nic(resource, settings, &found) ? &found : NULL;
	char address[INET6_ADDRSTRLEN];

	begin_named(out, first, resource->name);
	add_text(out, "interface", resource->iface);
	add_text(out, "address", inet_ntop(own->family, own->ip, address, sizeof(address)));
	add_text(out, "interface_reason", resource->iface_reason);
	add_links(out, links_of(settings, nic_info));
	add_atomics(out, settings, nic_info);
	if (nic_info)
		add_port(out, resource, nic_info);
	else
		add_text(out, "verbs", NULL);
	fputc('}', out);
}

static void print_resources(FILE *out, struct weft_resource *resources, int count,
			    const struct weft_settings *settings)
{
	fputs(",\"domains\":[", out);
	for (int i = 0, printed = 0; i < count; i++) {
		if (!resources[i].obstacle.reason)
			print_domain(out, !printed++, &resources[i], settings);
	}
	fputs("],\"left_out\":[", out);
	for (int i = 0, printed = 0; i < count; i++) {
		if (!resources[i].obstacle.reason)
			continue;
		begin_named(out, !printed++, resources[i].name);
		add_text(out, "device", resources[i].device);
		add_text(out, "reason", resources[i].obstacle.reason);
		add_text(out, "remedy", resources[i].obstacle.remedy);
		fputc('}', out);
	}
	fputc(']', out);
}

static void add_pin_cache(FILE *out, const struct weft_settings *settings)
{
	struct weft_pin_cache_info info;

	weft_pin_cache_query(settings, &info);
	fprintf(out, ",\"pin_cache\":{\"limit\":%jd", (intmax_t)weft_min(info.limit, INT64_MAX));
	add_text(out, "obstacle", info.obstacle);
	fputc('}', out);
}

static int print_report(FILE *out)
{
	struct weft_resource *resources = NULL;
	struct weft_settings settings;
	const char *problem = NULL;
	int count = 0;

	fputc('{', out);
	if (!print_settings(out) || weft_settings_read(&settings))
		problem = "a setting is wrong";
	else
		count = weft_resources_survey(&settings, &resources);
	if (count == -FI_ENODATA)
		problem = settings.iface[0] ?
				  "FI_WEFT_IFACE names no interface that is up and has an address" :
				  "no interface is up and has an address, not even loopback";
	else if (count < 0)
		return count;
	print_resources(out, resources, count, &settings);
	if (!problem)
		add_pin_cache(out, &settings);
	add_text(out, "problem", problem);
	fputc('}', out);
	free(resources);
	return ferror(out) ? -FI_ENOMEM : 0;
}

static int survey(struct fid_fabric *fabric, char **json)
{
	char *text = NULL;
	size_t length;
	FILE *out;
	int err;

	if (!weft_fid_as(fabric, FI_CLASS_FABRIC) || !json)
		return -FI_EINVAL;
	out = open_memstream(&text, &length);
	if (!out)
		return weft_errno();
	err = print_report(out);
	if ((fclose(out) || !text) && !err)
		err = -FI_ENOMEM;
	if (err)
		free(text);
	else
		*json = text;
	return err;
}

static struct fi_weft_fabric_ops report_ops = {
	.size = sizeof(struct fi_weft_fabric_ops),
	.survey = survey,
};

int weft_host_report_ops_open(struct fid *fid, const char *name, uint64_t flags, void **ops,
			      void *context)
{
	return weft_open_extension(FI_WEFT_FABRIC_OPS, &report_ops, name, flags, ops);
}
