/* Whether each MPI library in PATH would use weft. This asks them, and starts no job. */
#include <limits.h>
#include <stdlib.h>
#include <unistd.h>
#include "command/job.h"
#include "command/output.h"
#include "command/run/plan.h"
#include "command/run/program.h"
#include "check.h"

static const char *word_after(const char *text, const char *label)
{
	const char *at = strstr(text ?: "", label);
	struct words words = words_split(at ? at + strlen(label) : "", " \t\n");

	return words.count ? words.at[0] : "";
}

/* It is built in, or a file. */
static bool has_component(const struct plan *plan, const char *framework)
{
	const char *ompi_info = program_beside(plan->launcher_file, "ompi_info");
	const char *file =
		kept("%s/mca_%s_ofi.so", plan_ompi_info(plan, "path:pkglibdir") ?: "", framework);

	if (!access(file, F_OK))
		return !strstr(program_libraries(file), "not found");
	return ompi_info &&
	       strstr(program_output((const char *[]){ ompi_info, "--parsable", NULL }, NULL),
		      kept("mca:%s:ofi:", framework));
}

/* These return what keeps the library from weft for good, or NULL. */
static const char *open_mpi_lack(const struct plan *plan)
{
	if (!plan->ompi_info)
		return "it has no ompi_info, which would show whether it has libfabric";
	if (!has_component(plan, "btl") ||
	    (plan->launcher == LAUNCHER_PRTE && !has_component(plan, "mtl")))
		return "it was built without libfabric";
	return NULL;
}

static const char *mpich_lack(const struct plan *plan, const char **device)
{
	const char *file = program_beside(plan->launcher_file, "mpichversion");
	const char *text = file ? program_output((const char *[]){ file, NULL }, NULL) : "";

	text = strstr(text, "Device:");
	if (!text)
		return "it has no mpichversion, which would show whether it has libfabric";
	text += strlen("Device:") + strspn(text + strlen("Device:"), " \t");
	*device = kept("%.*s", (int)strcspn(text, "\n"), text);
	if (!strstr(*device, "ofi"))
		return kept("it was built without libfabric, for %s", *device);
	return strstr(program_libraries(file), "libfabric.so") ?
		       NULL :
		       "it has a copy of libfabric built in, and does not load the shared one";
}

static bool shuts_out(const struct choice *choice, const char *component)
{
	struct words items = words_split(choice ? choice->value : "", "^, ");

	return choice && items.count && words_have(&items, component) == (*choice->value == '^');
}

/* What keeps a job that is started without `weft run` from weft, or NULL. */
static const char *plain_obstacle(const struct plan *plan, const char *device)
{
	const struct choice *mtl = plan_choice(plan, MCA "mtl"),
			    *btl = plan_choice(plan, MCA "btl");
	const struct choice *provider = plan_choice(plan, "FI_PROVIDER");

	if (plan->libraries & OPENMPI && shuts_out(mtl, "ofi") && shuts_out(btl, "ofi"))
		return kept("mtl=%s %s keeps it from libfabric", mtl->value, mtl->place);
	if (device && !starts_with(device, "ch4:ofi") && !plan_choice(plan, "MPIR_CVAR_CH4_NETMOD"))
		return kept("it takes the first of %s", device);
	if (!provider || !strstr(provider->value, "weft") || *provider->value == '^' ||
	    strcmp(provider->place, "in the environment") != 0)
		return "FI_PROVIDER does not name weft";
	return NULL;
}

/* In a worker, because a plan changes the environment. */
static json_t *examine(const void *launcher, enum role role)
{
	const char *lack, *name, *device = NULL;
	json_t *conflicts = json_array();
	struct plan plan;

	plan_start(&plan, (char *[]){ (char *)launcher, NULL });
	plan_identify(&plan, 0);
	if (plan.launcher == LAUNCHER_HYDRA) {
		name = kept("MPICH %s", word_after(plan.launcher_version, "Version:"));
		lack = mpich_lack(&plan, &device);
	} else if (plan.launcher == LAUNCHER_ORTE || plan.launcher == LAUNCHER_PRTE) {
		name = kept("Open MPI %s", word_after(plan.launcher_version, ") "));
		lack = open_mpi_lack(&plan);
	} else {
		return json_object();
	}
	plan_find_choices(&plan, false);
	plan_select_weft(&plan);
	words_for_each(conflict, &plan.conflicts)
		json_array_append_new(conflicts, text_value("%s", conflict));
	return json_pack("{so so so so}", "name", text_value("%s", name), "lack",
			 text_value("%s", lack ?: ""), "obstacle",
			 text_value("%s", plain_obstacle(&plan, device) ?: ""), "conflicts",
			 conflicts);
}

static void report(struct check *check, const char *launcher, const json_t *result)
{
	const json_t *conflicts = json_object_get(result, "conflicts"), *conflict;
	const char *name = kept("%s (%s)", get_text(result, "name"), launcher),
		   *obstacle = get_text(result, "obstacle");
	size_t i;

	if (!conflicts) {
		find(check, LEVEL_NOTE, "mpi", "%s does not say that it is Open MPI's or MPICH's",
		     launcher);
		advise(check,
		       "`weft run` sets what those need, and tells if a job did not use weft");
	} else if (*get_text(result, "lack")) {
		find(check, LEVEL_WARNING, "mpi", "%s would not use weft, because %s", name,
		     get_text(result, "lack"));
		advise(check,
		       "use a build that is configured with --with-ofi, or with --with-device=ch4:ofi and --with-libfabric");
	} else if (json_array_size(conflicts)) {
		json_array_foreach(conflicts, i, conflict) {
			find(check, LEVEL_WARNING, "mpi", "for %s under `weft run`, %s", name,
			     json_string_value(conflict));
			advise(check, "remove that setting");
		}
	} else {
		find(check, LEVEL_OK, "mpi",
		     "%s would use weft under `weft run`; without that it %s%s", name,
		     *obstacle ? "would not, because " : "may choose another transport", obstacle);
	}
}

static void check_launcher(struct check *check, const char *launcher)
{
	struct job job = {
		.body = examine, .plan = launcher, .timeout = check->options->timeout, .alone = true
	};

	progress_show("asking %s", launcher);
	if (job_run(&job))
		report(check, launcher, job.results[LEADER]);
	else
		find(check, LEVEL_NOTE, "mpi", "%s could not be examined: %s", launcher, job.error);
	job_free(&job);
}

/* Debian gives each library's launcher a suffix. */
void check_mpi(struct check *check)
{
	static const char *const names[] = { "mpirun", "mpiexec", "mpirun.openmpi",
					     "mpirun.mpich" };
	struct words folders = words_split(getenv("PATH"), ":"), seen = { 0 };
	char real[PATH_MAX];

	words_for_each(folder, &folders) {
		for (size_t i = 0; i < ARRAY_SIZE(names); i++) {
			const char *launcher = program_find(names[i], folder);

			if (!launcher || !realpath(launcher, real) || words_have(&seen, real))
				continue;
			words_add(&seen, kept("%s", real));
			check_launcher(check, launcher);
		}
	}
	if (!seen.count)
		find(check, LEVEL_OK, "mpi", "there is no mpirun or mpiexec in PATH");
}
