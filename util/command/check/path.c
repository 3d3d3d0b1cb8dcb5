/*
 * The path between two hosts. Each decides from the same two reports which tests to run, so they run
 * the same ones.
 */
#include <stdlib.h>
#include <string.h>
#include "check.h"
#include "command/output.h"
#include "command/plugin.h"

/* Two sides that met on loopback stay there, unless the user has named an interface. */
static void stay_on_loopback(struct check *check)
{
	const json_t *settings = json_object_get(check->survey, "settings");
	char *error;

	if (get_truth(find_named(settings, "FI_WEFT_IFACE"), "given"))
		return;
	setenv("FI_WEFT_IFACE", check->oob->iface, true);
	json_decref(check->survey);
	check->survey = plugin_survey(check->options->timeout, &error);
	if (!check->survey)
		give_up(STATUS_UNABLE, "%s", error);
}

static json_t *own_details(const struct check *check)
{
	const json_t *settings = json_object_get(check->survey, "settings");

	return json_pack(
		"{so so sO so sb}", "host", text_value("%s", own_host_name()), "met_on",
		text_value("%s", check->oob->iface), "domain", check_domain(check), "rails",
		own_rails(check), "lends_shared",
		!strcmp(get_text(find_named(settings, "FI_WEFT_ATOMICS"), "value"), "nic"));
}

static bool is_reachable(struct check *check, const json_t *details)
{
	const char *address = get_text(get_object(details, "domain"), "address");

	if (check->oob->loopback ||
	    (strncmp(address, "127.", strlen("127.")) != 0 && strcmp(address, "::1") != 0))
		return true;
	find(check, LEVEL_FAILURE, "path",
	     "endpoints on %s listen on %s, which no other host can reach",
	     get_text(details, "host"), address);
	advise(check, "set FI_WEFT_IFACE=%s on %s", get_text(details, "met_on"),
	       get_text(details, "host"));
	return false;
}

static void compare_ports(struct check *check, const json_t *ours, const json_t *theirs)
{
	const char *peer = check->oob->host;

	if (!ours != !theirs) {
		find(check, LEVEL_WARNING, "path",
		     "only %s has a verbs port in use, so RDMA cannot carry the traffic",
		     ours ? own_host_name() : peer);
		advise(check, "if both should have one, run `weft check` on %s",
		       ours ? peer : own_host_name());
	} else if (get_number(ours, "mtu") != get_number(theirs, "mtu")) {
		find(check, LEVEL_WARNING, "mtu",
		     "the verbs port has MTU %lld here and %lld on %s; weft uses the smaller",
		     get_number(ours, "mtu"), get_number(theirs, "mtu"), peer);
		advise(check,
		       "give both ports the same MTU; RoCE reaches 4096 on an interface with 4200 or more");
	}
}

/* A firewall may let calls through one way only, so the first link that works is also called back. */
static void try_links(struct check *check, const json_t *ours, const json_t *theirs, bool one_rail)
{
	static const char *const links[] = { "tcp", "rc", "ud" };
	bool tried = false, called_back = false;

	for (size_t i = 0; i < ARRAY_SIZE(links) && check->oob->line.fd >= 0; i++) {
		struct endpoint_attr attr = { .provider = "weft",
					      .links = links[i],
					      .caps = PROBE_CAPS,
					      .one_rail = one_rail };

		if (!has_text(json_object_get(ours, "links"), links[i]) ||
		    !has_text(json_object_get(theirs, "links"), links[i]))
			continue;
		/* With tcp alone weft would not look at the verbs port, nor take its interface. */
		if (!strcmp(links[i], "tcp"))
			attr.iface = get_text(ours, "interface");
		else if (one_rail)
			attr.domain = get_text(ours, "name");
		tried = true;
		if (check_link(check, &attr, false) && !called_back) {
			called_back = true;
			check_link(check, &attr, true);
		}
	}
	if (!tried && check->oob->line.fd >= 0) {
		find(check, LEVEL_FAILURE, "path", "the two hosts have no link in common");
		advise(check, "unset FI_WEFT_LINKS on both, or add tcp to it");
	}
}

void check_path(struct check *check)
{
	const json_t *near, *far;
	json_t *ours, *theirs;
	bool reachable;

	if (check->oob->loopback)
		stay_on_loopback(check);
	ours = own_details(check);
	theirs = oob_swap(check->oob, json_incref(ours), check->options->timeout);
	near = get_object(ours, "domain");
	far = get_object(theirs, "domain");

	if (get_truth(ours, "lends_shared") != get_truth(theirs, "lends_shared")) {
		find(check, LEVEL_WARNING, "settings",
		     "FI_WEFT_ATOMICS is nic on only one of the hosts");
		advise(check, "set it for the whole job, or not at all");
	}
	reachable = is_reachable(check, ours);
	if (is_reachable(check, theirs) && reachable) {
		find(check, LEVEL_OK, "path", "from %s (%s) here to %s (%s) on %s",
		     get_text(near, "name"), get_text(near, "address"), get_text(far, "name"),
		     get_text(far, "address"), check->oob->host);
		compare_ports(check, get_object(near, "verbs"), get_object(far, "verbs"));
		check_mtu(check, near, far);
		try_links(check, near, far, json_array_size(json_object_get(ours, "rails")) < 2);
	}
	check_rails(check, json_object_get(ours, "rails"), json_object_get(theirs, "rails"));
	json_decref(ours);
	json_decref(theirs);
}
