/* Which launcher a command starts, and which library. */
#include <stdlib.h>
#include <unistd.h>
#include <strings.h>
#include "command/output.h"
#include "plan.h"
#include "program.h"

/* These are run with --version, so none may match a user's own script, such as mpirun.sh. */
#define LAUNCHERS                                                                                 \
	"mpirun mpiexec mpirun.openmpi mpiexec.openmpi mpirun.mpich mpiexec.mpich mpiexec.hydra " \
	"orterun prterun oshrun shmemrun"
/* Each costs a run of ldd. */
#define PROGRAMS_MAX 16
#define OSHMEM_CONFLICT \
	"%s uses Open MPI's OpenSHMEM, whose puts, gets and atomics go by UCX and not by weft; build it with Sandia OpenSHMEM"

static const struct {
	const char *name;
	enum library library;
	const char *files; /* of which a program of it loads one */
} libraries[] = {
	{ "openmpi4", OPENMPI4, "libopen-rte.so* libopen-pal.so.[1-4]?" },
	{ "openmpi5", OPENMPI5, "libopen-pal.so.[5-9]? libopen-pal.so.???" },
	{ "mpich", MPICH, "libmpi.so.12 libmpich*" },
	{ "sos", SANDIA, "libsma.so*" },
	{ "libfabric", LIBFABRIC, "libfabric.so*" },
};

unsigned int library_named(const char *name)
{
	for (size_t i = 0; i < ARRAY_SIZE(libraries); i++) {
		if (!strcasecmp(name, libraries[i].name))
			return libraries[i].library;
	}
	give_up(STATUS_USAGE,
		"there is no library '%s'; there are openmpi4, openmpi5, mpich, sos and libfabric",
		name);
}

struct words library_names(unsigned int set)
{
	struct words names = { 0 };

	for (size_t i = 0; i < ARRAY_SIZE(libraries); i++) {
		if (set & libraries[i].library &&
		    (set == LIBFABRIC || libraries[i].library != LIBFABRIC))
			words_add(&names, libraries[i].name);
	}
	return names;
}

static unsigned int linked_libraries(struct plan *plan, const char *file)
{
	struct words loaded = words_split(program_libraries(file), " \t\n");
	unsigned int found = 0;

	words_for_each(word, &loaded) {
		for (size_t i = 0; i < ARRAY_SIZE(libraries); i++)
			found |= matches(word, libraries[i].files) ? libraries[i].library : 0;
		/* Its start-up opens weft through MPI, so the verdict would not tell. */
		if (matches(word, "liboshmem.so*"))
			words_add_once(&plan->conflicts, kept(OSHMEM_CONFLICT, file));
	}
	/* Another MPI, or a static one, can only be told by its name. */
	words_for_each(word, &loaded) {
		if (found == LIBFABRIC && matches(word, "libmpi*"))
			return 0;
	}
	return found;
}

/* Its own word holds also where it is a script around the real one, as Sandia's oshrun is. */
static enum launcher ask_launcher(struct plan *plan, const char *file)
{
	const char *text = program_output((const char *[]){ file, "--version", NULL }, NULL);
	const char *open_mpi = strstr(text, "(Open MPI) ") ?: strstr(text, "(OpenRTE) ");

	plan->launcher_version = text;
	if (open_mpi)
		return strtol(strchr(open_mpi, ')') + 1, NULL, 10) < 5 ? LAUNCHER_ORTE :
									 LAUNCHER_PRTE;
	if (strstr(text, "(PRRTE) "))
		return LAUNCHER_PRTE;
	if (strstr(text, "HYDRA"))
		return LAUNCHER_HYDRA;
	return starts_with(text, "slurm") ? LAUNCHER_SRUN : LAUNCHER_UNSEEN;
}

static bool take_launcher(struct plan *plan, const char *file)
{
	const char *name = basename(file), *real_name = program_real_name(file);

	if (!strcmp(name, "srun") || !strcmp(real_name, "srun"))
		plan->launcher = LAUNCHER_SRUN;
	else if (matches(name, LAUNCHERS) || matches(real_name, LAUNCHERS))
		plan->launcher = ask_launcher(plan, file);
	else
		return false;
	plan->launcher_file = file;
	return true;
}

static void drop_variables(struct plan *plan, const char *patterns)
{
	struct words names = { 0 };

	for (char **entry = environ; *entry; entry++)
		words_add(&names, name_in(*entry));
	words_for_each(name, &names) {
		if (matches(name, patterns) && matches(name, LIBRARY_VARIABLES))
			unsetenv(name);
	}
	plan->env_drops = true;
}

/* Does to this process what env(1) will do to the launcher. Returns the word after its own. */
static size_t follow_env(struct plan *plan, size_t at)
{
	const char **words = plan->command.at;

	for (; words[at] && *words[at] == '-'; at++) {
		if (matches(words[at], "- -i --ignore-environment"))
			drop_variables(plan, "*");
		else if (matches(words[at], "-u --unset") && words[at + 1])
			drop_variables(plan, words[++at]);
		else if (matches(words[at], "-u?* --unset=*"))
			drop_variables(plan, value_in(words[at]) ?: words[at] + strlen("-u"));
		else if (matches(words[at], "-C --chdir") && words[at + 1])
			at++;
	}
	for (plan->env_first = at; words[at] && value_in(words[at]); at++) {
		if (starts_with(words[at], "PATH="))
			plan->path = value_in(words[at]);
		else if (matches(words[at], LIBRARY_VARIABLES))
			setenv(name_in(words[at]), value_in(words[at]), true);
	}
	return plan->env_end = at;
}

/*
 * Wrappers such as timeout have their own arguments, so every word that is a program is looked at.
 * A program that links a library ends the search for a launcher: what follows is its arguments.
 */
static unsigned int examine_words(struct plan *plan)
{
	struct words seen = { 0 };
	unsigned int found = 0;

	for (size_t at = 0, next; at < plan->command.count && seen.count < PROGRAMS_MAX;
	     at = next) {
		const char *word = plan->command.at[at];
		const char *file = program_find(word, plan->path) ?: program_find(word, ".");
		bool seeking = !plan->launcher_file && !(found & ~LIBFABRIC);

		next = at + 1;
		if (!file)
			continue;
		if (seeking && !strcmp(basename(word), "env")) {
			next = follow_env(plan, next);
		} else if (seeking && take_launcher(plan, file)) {
			plan->first_option = next;
			found = 0;
		} else if (!words_have(&seen, file)) {
			words_add(&seen, file);
			found |= linked_libraries(plan, file);
			/* A script may pass its arguments on to a launcher. */
			if (seeking && !plan->first_option && !found)
				plan->first_option = next;
		}
	}
	return found;
}

/* The path keeps it from loading every component. */
static void ask_ompi_info(struct plan *plan)
{
	bool own = plan->launcher == LAUNCHER_ORTE || plan->launcher == LAUNCHER_PRTE;
	const char *file = own ? program_beside(plan->launcher_file, "ompi_info") : NULL;

	file = file ?: program_find("ompi_info", plan->path);
	if (file)
		plan->ompi_info = program_output(
			(const char *[]){ file, "--parsable", "--path", "all", NULL },
			MCA "mca_base_component_path=/dev/null");
}

const char *plan_ompi_info(const struct plan *plan, const char *key)
{
	struct words lines = words_split(plan->ompi_info, "\n");

	words_for_each(line, &lines) {
		if (starts_with(line, key) && line[strlen(key)] == ':')
			return line + strlen(key) + 1;
	}
	return NULL;
}

void plan_identify(struct plan *plan, unsigned int library)
{
	unsigned int found = examine_words(plan);

	if (plan->launcher == LAUNCHER_ORTE)
		found |= OPENMPI4;
	else if (plan->launcher == LAUNCHER_PRTE)
		found |= OPENMPI5;
	else if (plan->launcher == LAUNCHER_HYDRA && !(found & ~LIBFABRIC))
		found |= MPICH;
	plan->libraries = (library ?: found ?: ANY_LIBRARY) | LIBFABRIC;
	if (plan->libraries & OPENMPI)
		ask_ompi_info(plan);
}
