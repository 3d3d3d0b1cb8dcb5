/*
 * Being last in libfabric's list is no protection. Open MPI takes the first provider that is not on
 * a list of its own, MPICH the one that offers most, and any program the only one that fits.
 */
#include <string.h>
#include <strings.h>
#include <weft/base/log.h>
#include "api/core/object.h"
#include "check.h"
#include "getinfo.h"
#include "selection.h"

#define SEPARATORS ",;"

static bool in_filter;

/* A list that starts with ^ names what is not wanted. */
static bool names_weft(const char *list)
{
	if (!list || *list == '^')
		return false;
	while (*(list += strspn(list, SEPARATORS))) {
		size_t length = strcspn(list, SEPARATORS);

		if (length == strlen(weft_provider.name) &&
		    !strncasecmp(list, weft_provider.name, length))
			return true;
		list += length;
	}
	return false;
}

bool weft_selection_init(void)
{
	char *filter = NULL;

	fi_param_get_str(NULL, "provider", &filter);
	in_filter = names_weft(filter);
	return in_filter;
}

/* By its name, or by anything else that only weft has. */
static bool asks_for_weft(const struct fi_info *hints)
{
	const struct fi_fabric_attr *fabric = hints->fabric_attr;

	if (fabric && (names_weft(fabric->prov_name) || names_weft(fabric->name) ||
		       weft_fid_as(fabric->fabric, FI_CLASS_FABRIC)))
		return true;
	return weft_fid_as(WEFT_HINT(hints, domain_attr, domain), FI_CLASS_DOMAIN) ||
	       WEFT_HINT(hints, ep_attr, protocol) == FI_PROTO_WEFT;
}

/*
 * A listing may leave out secondary capabilities that it was not asked for. Without this one, those
 * that rank the entries find weft unfit.
 */
static void hide_multi_recv(const struct fi_info *hints, struct fi_info *list)
{
	uint64_t asked = hints ? hints->caps | WEFT_HINT(hints, rx_attr, caps) : 0;

	for (struct fi_info *info = list; info && !(asked & FI_MULTI_RECV); info = info->next) {
		info->caps &= ~FI_MULTI_RECV;
		info->rx_attr->caps &= ~FI_MULTI_RECV;
	}
}

int weft_select(uint32_t api_version, const char *node, const char *service, uint64_t flags,
		const struct fi_info *hints, struct fi_info **info)
{
	int err;

	if (in_filter || (hints && asks_for_weft(hints)))
		return weft_getinfo(api_version, node, service, flags, hints, info);
	if (!weft_info_only_lists(hints)) {
		weft_info(CORE, "neither FI_PROVIDER nor the hints name weft");
		return -FI_ENODATA;
	}
	weft_log_mute(true);
	err = weft_getinfo(api_version, node, service, flags, hints, info);
	weft_log_mute(false);
	if (!err)
		hide_multi_recv(hints, *info);
	return err;
}
