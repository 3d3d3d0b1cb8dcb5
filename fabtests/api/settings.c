/* Settings, as people type them. */
#include "rig/rig.h"

RIG_TEST(settings, are_declared_to_libfabric, ALONE)
{
	static const char *const names[] = {
		"FI_WEFT_LINKS", "FI_WEFT_IFACE", "FI_WEFT_ATOMICS",	 "FI_WEFT_PROGRESS",
		"FI_WEFT_KEY",	 "FI_WEFT_STATS", "FI_WEFT_SINGLE_COPY",
	};
	struct fi_param *params;
	int count;

	rig_ok(fi_getparams(&params, &count));
	for (size_t i = 0; i < RIG_COUNT(names); i++) {
		int at = 0;

		while (at < count && strcmp(params[at].name, names[i]) != 0)
			at++;
		rig_check(at < count, "%s is not declared", names[i]);
	}
	fi_freeparams(params);
}

RIG_TEST(settings, that_are_wrong_are_named_and_give_no_domain, ALONE)
{
	/* One case each, since a process complains of a setting only once. */
	static const char *const wrong[][2] = {
		{ "FI_WEFT_LINKS", "self,carrier-pigeon" },
		{ "FI_WEFT_ATOMICS", "cpu\n\033[2Jnic" },
		{ "FI_WEFT_PROGRESS", "sometimes" },
		{ "FI_WEFT_SINGLE_COPY", "twice" },
		{ "FI_WEFT_IFACE", "nowhere0" },
		{ "FI_WEFT_SERVICE_LEVEL", "16" },
		{ "FI_WEFT_GID_INDEX", "1st" },
	};
	static char printed[TEXT_MAX];

	for (size_t i = 0; i < RIG_COUNT(wrong); i++) {
		rig_note("%s, case %zu", wrong[i][0], i);
		setenv(wrong[i][0], wrong[i][1], 1);
		rig_equal(getinfo_printing(NULL, printed), -FI_ENODATA);
		rig_true(strstr(printed, wrong[i][0]));
		rig_true(!strchr(printed, '\033'));
		unsetenv(wrong[i][0]);
	}
	rig_ok(getinfo_printing(NULL, printed));
}

RIG_TEST(settings, that_are_unknown_are_named_and_ignored, ALONE)
{
	static char printed[TEXT_MAX];

	setenv("FI_WEFT_ATOMIC", "gpu", 1);
	rig_ok(getinfo_printing(NULL, printed));
	rig_true(strstr(printed, "FI_WEFT_ATOMIC is not a setting"));
}

static void type_oddly(struct rig *rig)
{
	static const char *const links[] = {
		[RIG_SHM] = "Self,  SHM",
		[RIG_TCP] = " SELF , Tcp ",
		[RIG_RC] = " Rc ,SELF ",
		[RIG_UD] = "self , uD",
	};

	setenv("FI_WEFT_LINKS", links[rig->link], 1);
	setenv("FI_WEFT_SINGLE_COPY", " OFF ", 1);
	setenv("FI_WEFT_ATOMICS", " Cpu\t", 1);
	setenv("FI_WEFT_PROGRESS", "", 1);
	if (!rig_on_verbs(rig->link))
		setenv("FI_WEFT_IFACE", " lo ", 1);
}

RIG_TEST(settings, ignore_case_and_spaces, .ranks = 2, .prepare = type_oddly)
{
	op_works(&rig->ep, rig->remote);
	rig_equal(rig_counter(&rig->ep, rig_peers_counter(rig->link)), 1);
	rig_equal(rig_counter(&rig->ep, "atomic_message"), 2);
}
