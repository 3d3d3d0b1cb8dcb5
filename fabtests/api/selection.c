/* Who gets weft from fi_getinfo, when FI_PROVIDER does not confine libfabric to it. */
#include "rig/rig.h"

/* Leaves out the providers that are slow to start, and asks for none. */
#define ASK_FOR_NONE .env = "FI_PROVIDER=^verbs,efa,psm2,psm3,opx,ucx,usnic"

/* Frees the hints. Returns the caps of weft's first entry, or 0 if there is none. */
static uint64_t weft_caps(struct fi_info *hints)
{
	struct fi_info *list = NULL, *info;
	uint64_t caps;

	fi_getinfo(RIG_API_VERSION, NULL, NULL, 0, hints, &list);
	for (info = list; info && strcmp(info->fabric_attr->prov_name, RIG_PROVIDER) != 0;)
		info = info->next;
	caps = info ? info->caps : 0;
	fi_freeinfo(list);
	fi_freeinfo(hints);
	return caps;
}

static struct fi_info *hints_naming(const char *provider)
{
	struct fi_info *hints = fi_allocinfo();

	hints->caps = FI_TAGGED;
	hints->ep_attr->type = FI_EP_RDM;
	hints->fabric_attr->prov_name = provider ? strdup(provider) : NULL;
	return hints;
}

RIG_TEST(selection, gives_weft_only_to_hints_that_name_it, ALONE, ASK_FOR_NONE)
{
	struct fi_info *hints = hints_naming(NULL);

	rig_equal(weft_caps(fi_allocinfo()), 0);
	rig_equal(weft_caps(hints_naming(NULL)), 0);
	rig_equal(weft_caps(hints_naming("^tcp")), 0);
	rig_true(weft_caps(hints_naming("weft")));
	rig_true(weft_caps(hints_naming("WEFT;^ofi_rxm")));
	hints->fabric_attr->name = strdup("weft");
	rig_true(weft_caps(hints));
}

RIG_TEST(selection, gives_weft_to_any_hints_once_the_variable_names_it, ALONE,
	 .env = "FI_PROVIDER=tcp,Weft")
{
	rig_true(weft_caps(hints_naming(NULL)));
	rig_true(weft_caps(NULL) & FI_MULTI_RECV);
}

/* MPICH ranks the entries of a listing, and passes over those without FI_MULTI_RECV. */
RIG_TEST(selection, lists_weft_as_fi_info_asks_but_with_no_claim_to_be_best, ALONE, ASK_FOR_NONE)
{
	struct fi_info *hints = fi_allocinfo();

	rig_equal(weft_caps(NULL) & (FI_MSG | FI_MULTI_RECV), FI_MSG);
	hints->mode = UINT64_MAX;
	hints->caps = FI_MSG | FI_MULTI_RECV;
	rig_true(weft_caps(hints) & FI_MULTI_RECV);
}

RIG_TEST(selection, keeps_wrong_settings_from_those_that_do_not_ask, ALONE, ASK_FOR_NONE)
{
	static const char *const wrong[] = { "FI_WEFT_NONSENSE", "FI_WEFT_IFACE", "FI_WEFT_LINKS" };
	struct fi_info *plain = hints_naming(NULL), *named = hints_naming("weft");
	static char printed[TEXT_MAX];

	for (size_t i = 0; i < RIG_COUNT(wrong); i++) {
		rig_note("%s", wrong[i]);
		setenv(wrong[i], "nowhere0", 1);
		rig_ok(getinfo_printing(NULL, printed));
		rig_check(!strstr(printed, "weft"), "a listing prints: %s", printed);
		rig_ok(getinfo_printing(plain, printed));
		rig_check(!strstr(printed, "weft"), "plain hints print: %s", printed);
		getinfo_printing(named, printed);
		rig_true(strstr(printed, wrong[i]));
	}
	fi_freeinfo(named);
	fi_freeinfo(plain);
}
