/* `weft info`: the provider's survey, laid out. */
#include <stdlib.h>
#include "oob.h"
#include "output.h"
#include "plugin.h"

#define ROW "  %-15s "

static void show_device(const json_t *verbs)
{
	const json_t *quirk;
	size_t i;

	show(ROW "%s port %lld, %s, MTU %lld, partition 0x%04llx", "device",
	     get_text(verbs, "device"), get_number(verbs, "port"), get_text(verbs, "link_layer"),
	     get_number(verbs, "mtu"), get_number(verbs, "pkey"));
	if (get_number(verbs, "speed"))
		show(ROW "%g Gb/s", "speed", (double)get_number(verbs, "speed") / 1e9);
	if (*get_text(verbs, "pci"))
		show(ROW "%s, driver %s, firmware %s", "PCI", get_text(verbs, "pci"),
		     get_text(verbs, "driver"), get_text(verbs, "firmware"));
	show(ROW "%s", "family", get_text(verbs, "family"));
	json_array_foreach(json_object_get(verbs, "quirks"), i, quirk)
		show(ROW "%s", "", json_string_value(quirk));
	if (json_is_integer(json_object_get(verbs, "numa_distance")))
		show(ROW "node %lld, at distance %lld from this CPU", "NUMA",
		     get_number(verbs, "numa_node"), get_number(verbs, "numa_distance"));
	else
		show(ROW "the kernel gives no distance", "NUMA");
	show(ROW "%s", "thread domains",
	     get_truth(verbs, "thread_domains") ? "yes: each endpoint has its own doorbell" :
						  "no: endpoints may share a doorbell");
}

static void show_port(const json_t *verbs)
{
	long long class = get_number(verbs, "traffic_class");

	show(ROW "%s", "offered",
	     get_truth(verbs, "on_request") ?
		     "only to a program that names it, or by FI_WEFT_DEVICES" :
		     "to every program");
	show(ROW "because %s", "", get_text(verbs, "order_reason"));
	show_device(verbs);
	if (json_is_integer(json_object_get(verbs, "lid")))
		show(ROW "%lld", "LID", get_number(verbs, "lid"));
	show(ROW "%s, index %lld (%s)", "GID", get_text(verbs, "gid"),
	     get_number(verbs, "gid_index"), get_text(verbs, "gid_kind"));
	show(ROW "because %s", "", get_text(verbs, "gid_reason"));
	show(ROW "%lld (DSCP %lld), at service level %lld", "traffic class", class, class / 4,
	     get_number(verbs, "service_level"));
	show(ROW "because %s", "", get_text(verbs, "class_reason"));
}

static void show_rails(const json_t *rails)
{
	const json_t *rail;
	size_t i;

	if (!json_array_size(rails))
		show(ROW "none: weft may use no other port of this host", "further rails");
	json_array_foreach(rails, i, rail) {
		show(ROW "%s, %s", i ? "" : "further rails", get_text(rail, "name"),
		     get_truth(rail, "stripes") ? "for large transfers and fail-over" :
						  "only for fail-over");
		show(ROW "because %s", "", get_text(rail, "reason"));
	}
}

static void show_offload(const json_t *offload, const char *title, const char *with,
			 const char *without)
{
	show(ROW "%s", title, get_truth(offload, "nic") ? with : without);
	if (!get_truth(offload, "nic"))
		show(ROW "because %s", "", get_text(offload, "reason"));
}

static void show_domain(const json_t *domain, bool first)
{
	const json_t *atomics = get_object(domain, "atomics"),
		     *nic = json_object_get(atomics, "nic"), *missing;
	char *links = join_texts(json_object_get(domain, "links")), *operations = join_texts(nic);
	size_t i;

	show("%s", "");
	show("domain %s%s", get_text(domain, "name"), first ? " (the default)" : "");
	if (get_object(domain, "verbs")) {
		show_port(get_object(domain, "verbs"));
		show_rails(json_object_get(domain, "rails"));
	}
	show(ROW "%s, %s", "interface", get_text(domain, "interface"), get_text(domain, "address"));
	show(ROW "because %s", "", get_text(domain, "interface_reason"));
	show(ROW "%s", "links", links);
	json_array_foreach(json_object_get(domain, "missing_links"), i, missing)
		show(ROW "no %s, because %s", "", get_text(missing, "name"),
		     get_text(missing, "reason"));
	show_offload(get_object(domain, "rma"), "NIC RMA", "reads and writes of pinned regions",
		     "none; another host's CPU takes part in each access");
	show_offload(get_object(domain, "windows"), "memory windows",
		     "yes: the receiver's NIC reads a large message through one", "none");
	if (json_array_size(nic))
		show(ROW "%s of one 8-byte word, on %s memory", "NIC atomics", operations,
		     get_text(atomics, "memory"));
	else
		show(ROW "none; the target's CPU does all", "NIC atomics");
	show(ROW "because %s", "", get_text(atomics, "reason"));
	free(links);
	free(operations);
}

static void show_setting(const json_t *setting)
{
	const char *name = get_text(setting, "name"), *value = get_text(setting, "value");

	if (!get_truth(setting, "valid"))
		show("  %-25s '%s' is wrong: it takes %s", name, value, get_text(setting, "takes"));
	else if (*get_text(setting, "file"))
		show("  %-25s %s  (set in %s)", name, value, get_text(setting, "file"));
	else
		show("  %-25s %s%s", name, *value ? value : "-",
		     get_truth(setting, "given") ? "  (set)" : "");
}

enum status info_main(const struct options *options)
{
	char *error;
	json_t *survey = plugin_survey(options->timeout, &error), *entry;
	enum status status;
	size_t i;

	if (!survey)
		give_up(STATUS_UNABLE, "%s", error);
	json_object_set_new(survey, "version", json_string(PACKAGE_VERSION));
	json_object_set_new(survey, "host", text_value("%s", own_host_name()));

	show("weft " PACKAGE_VERSION " on %s, in libfabric %s", own_host_name(),
	     get_text(survey, "libfabric"));
	show("plugin %s", get_text(survey, "plugin"));
	json_array_foreach(json_object_get(survey, "domains"), i, entry)
		show_domain(entry, i == 0);
	json_array_foreach(json_object_get(survey, "left_out"), i, entry) {
		show("%s", "");
		show("%s is left out, because %s", get_text(entry, "name"),
		     get_text(entry, "reason"));
		show("  to use it, %s", get_text(entry, "remedy"));
	}
	show("%s", "");
	show("settings");
	json_array_foreach(json_object_get(survey, "settings"), i, entry)
		show_setting(entry);
	show_json(survey);

	status = *get_text(survey, "problem") ? STATUS_PROBLEM : STATUS_FINE;
	if (status)
		complain("there is no domain, because %s", get_text(survey, "problem"));
	json_decref(survey);
	return status;
}
