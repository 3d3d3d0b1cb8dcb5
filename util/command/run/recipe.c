/* What each library needs to run on weft with right answers. docs/mpi.md gives the reasons at length. */
#include <limits.h>
#include <stdlib.h>
#include <ctype.h>
#include <unistd.h>
#include "command/output.h"
#include "command/plugin.h"
#include "plan.h"

#define CHOOSER_FILE "mca_osc_weft.so"
#define COMPONENT_PATH MCA "mca_base_component_path"
/* The same parameter. Open MPI 5 would pass it on to PMIx under the other name, and PMIx complain. */
#define LONG_COMPONENT_PATH MCA "opal_mca_base_component_path"
#define CVAR "MPIR_CVAR_"
#define UNUSED "the job may not use weft"

/* Of the rows with one name, the first that is for a library of the job counts. */
static const struct row {
	unsigned int libraries;
	const char *name;
	const char *value;   /* NULL leaves it alone */
	const char *risk;    /* of another value; NULL if that is not worth a word */
	const char *aliases; /* patterns, or NULL */
} rows[] = {
	{ LIBFABRIC, "FI_PROVIDER", "weft", UNUSED, NULL },
	{ SANDIA, "SHMEM_OFI_PROVIDER", "weft", UNUSED, "SMA_OFI_PROVIDER S*_OFI_USE_PROVIDER" },

	{ OPENMPI, MCA "opal_common_ofi_provider_include", "weft", UNUSED,
	  MCA "[bm]tl_ofi_provider_include" },
	{ OPENMPI4, MCA "pml", "ob1",
	  "messages may pass weft by, and under cm MPI_Mrecv can hang and MPI_Cancel crash", NULL },
	{ OPENMPI5, MCA "pml", "cm", "messages may pass weft by", NULL },
	{ OPENMPI, MCA "mtl", "ofi", "under pml cm, " UNUSED, NULL },
	{ OPENMPI, MCA "btl", "self,ofi", UNUSED, NULL },
	{ OPENMPI, MCA "btl_ofi_mode", "2", "messages under pml ob1, or windows, cannot use weft",
	  NULL },
	/* The first leaves the choice for each window to util/openmpi/osc_weft.c. */
	{ OPENMPI4, MCA "osc", "^ucx",
	  "windows may pass weft by, and dynamic ones can hang and MPI_Compare_and_swap crash",
	  NULL },
	{ OPENMPI5, MCA "osc", "rdma,sm", "windows may pass weft by", NULL },
	{ OPENMPI4, MCA "osc_rdma_priority", "5",
	  "dynamic windows can hang and MPI_Compare_and_swap crash", NULL },
	{ OPENMPI4, MCA "osc_rdma_acc_use_amo", "0", "accumulates can abort", NULL },
	{ OPENMPI5, MCA "osc_rdma_acc_use_amo", "0",
	  "MPI_MIN and MPI_MAX take negative integers for large ones", NULL },
	/* An accumulate goes in eighths of this, with two round trips for each. */
	{ OPENMPI, MCA "osc_rdma_buffer_size", "262144", NULL, NULL },
	/* Version 5 needs its default. If the job may be of either, osc_weft.c sets it for 4. */
	{ OPENMPI5, MCA "osc_rdma_network_max_amo", NULL, NULL, NULL },
	{ OPENMPI4, MCA "osc_rdma_network_max_amo", "0",
	  "MPI_Get_accumulate can give wrong results", NULL },

	{ MPICH, CVAR "CH4_NETMOD", "ofi", UNUSED, "MPICH_CH4_NETMOD MPIR_PARAM_CH4_NETMOD" },
	{ MPICH, CVAR "NOLOCAL", "1",
	  "messages within a host pass weft by, and so do accumulates if ranks share a host",
	  "MPI*_NOLOCAL MPI*_NO_LOCAL" },
	{ MPICH, CVAR "CH4_OFI_ENABLE_MR_ALLOCATED", "1", "windows cannot use RDMA",
	  "MPI*_CH4_OFI_ENABLE_MR_ALLOCATED" },
	{ MPICH, "FI_WEFT_QUIRKS", "mpich",
	  "accumulates can lose updates or pass weft's atomics by, and MPI_Finalize can abort",
	  NULL },
	{ MPICH, "FI_WEFT_PROGRESS", "auto", NULL, NULL },
};

static const char *plain_word(const char *word)
{
	char *lower = kept("%s", word);

	for (char *letter = lower; *letter; letter++)
		*letter = (char)tolower((unsigned char)*letter);
	return matches(lower, "yes true on enabled")   ? "1" :
	       matches(lower, "no false off disabled") ? "0" :
							 lower;
}

/* As sets, and whichever way yes and no are spelt. */
static bool means_the_same(const char *theirs, const char *ours)
{
	struct words given = words_split(theirs, ", "), wanted = words_split(ours, ",");

	words_for_each(word, &given) {
		if (!words_have(&wanted, plain_word(word)))
			return false;
	}
	return given.count >= wanted.count;
}

static void note_conflict(struct plan *plan, const struct choice *choice, const char *ours,
			  const char *risk)
{
	const char *name = choice->name + (starts_with(choice->name, MCA) ? strlen(MCA) : 0);

	words_add_once(&plan->conflicts, kept("%s=%s %s conflicts with weft's %s, and is kept: %s",
					      name, choice->value, choice->place, ours, risk));
}

static void follow_row(struct plan *plan, const struct row *row)
{
	bool decided = false;

	for (const struct choice *own = plan->choices; own && !decided; own = own->next) {
		if (own->by_system ||
		    (strcmp(own->name, row->name) != 0 && !matches(own->name, row->aliases ?: "")))
			continue;
		if (row->risk && !means_the_same(own->value, row->value))
			note_conflict(plan, own, row->value, row->risk);
		if (getenv(own->name))
			words_add_once(&plan->variables, own->name);
		decided = !own->partial;
	}
	if (!decided)
		plan_set(plan, row->name, row->value);
}

static void follow_rows(struct plan *plan)
{
	const struct choice *atomics = plan_choice(plan, "FI_WEFT_ATOMICS");
	struct words done = { 0 };

	for (const struct row *row = rows; row < rows + ARRAY_SIZE(rows); row++) {
		if (!(row->libraries & plan->libraries) || words_have(&done, row->name))
			continue;
		words_add(&done, row->name);
		if (row->value)
			follow_row(plan, row);
	}
	if (plan->libraries == (MPICH | LIBFABRIC) && atomics &&
	    means_the_same(atomics->value, "nic"))
		note_conflict(plan, atomics, "cpu",
			      "an accumulate that is strided, or very long, can lose updates");
}

static bool has_file(const char *folder, const char *name)
{
	return !access(kept("%s/%s", folder, name), F_OK);
}

/* In libfabric's list, '@' at the start sets an order, and '+' names a file. */
static bool holds_plugin(const char *entry)
{
	entry += *entry == '@';
	return *entry == '+' ? !strcmp(basename(entry), PLUGIN_FILE) && !access(entry + 1, F_OK) :
			       has_file(entry, PLUGIN_FILE);
}

static bool lists_plugin(const char *list)
{
	struct words entries = words_split(list, ":");

	words_for_each(entry, &entries) {
		if (holds_plugin(entry))
			return true;
	}
	return false;
}

/* libfabric may know of a place that this command does not. */
static void demand_plugin(void)
{
	char *error;
	json_t *seen = plugin_as_others_see_it(20, &error);

	if (!*get_text(seen, "plugin"))
		give_up(STATUS_UNABLE,
			"there is no " PLUGIN_FILE
			" beside this program, in FI_PROVIDER_PATH or where libfabric looks");
	json_decref(seen);
}

/* A rank may start in another folder, so every entry becomes absolute. */
static void place_plugin(struct plan *plan, const char *folder)
{
	const char *list = getenv("FI_PROVIDER_PATH") ?: "", *order = *list == '@' ? "@" : "";
	const struct choice *own = plan_choice(plan, "FI_PROVIDER_PATH");
	struct words entries = words_split(list + strlen(order), ":");
	char real[PATH_MAX];

	for (size_t i = 0; i < entries.count; i++) {
		if (*entries.at[i] != '/' && realpath(entries.at[i], real))
			entries.at[i] = kept("%s", real);
	}
	if (!lists_plugin(list))
		words_insert(&entries, 0, folder);
	if (own && strcmp(own->value, list) != 0 && !lists_plugin(own->value))
		note_conflict(plan, own, folder, "the ranks may not find weft");
	plan_set(plan, "FI_PROVIDER_PATH", kept("%s%s", order, words_join(&entries, ":")));
}

/*
 * Without it every window goes by messages, and none can be made under MPI_THREAD_MULTIPLE. Open MPI
 * passes the path to a remote shell in double quotes.
 */
static void place_chooser(struct plan *plan, const char *folder)
{
	const char *folders[] = { folder, plugin_own_folder() };
	const struct choice *own =
		plan_choice(plan, LONG_COMPONENT_PATH) ?: plan_choice(plan, COMPONENT_PATH);
	struct words listed = words_split(own ? own->value : "SYSTEM_DEFAULT:USER_DEFAULT", ":");

	for (size_t i = 0; i < ARRAY_SIZE(folders); i++) {
		if (!folders[i] || strpbrk(folders[i], "\"$`\\:") ||
		    !has_file(folders[i], CHOOSER_FILE))
			continue;
		/* Open MPI stops at a folder that is missing, as the user's mostly is. */
		if (!words_have(&listed, folders[i]))
			words_insert(&listed, own ? 0 : 1, folders[i]);
		plan_set(plan, LONG_COMPONENT_PATH, words_join(&listed, ":"));
		return;
	}
}

void plan_select_weft(struct plan *plan)
{
	const char *folder = plugin_folder();

	if (folder) {
		folder = kept("%s", folder);
		place_plugin(plan, folder);
	} else {
		demand_plugin();
	}
	follow_rows(plan);
	if (plan->libraries & OPENMPI4)
		place_chooser(plan, folder);
}
