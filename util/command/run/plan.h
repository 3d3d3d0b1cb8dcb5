/*
 * What `weft run` makes of a command. Its steps are declared in their order. They change this
 * process's environment, which the job then inherits.
 */
#pragma once

#include "command/command.h"
#include "words.h"

/* The variables that are meant for libfabric, a library or a launcher. */
#define LIBRARY_VARIABLES "FI_* OMPI_* PRTE_* PMIX_* MPIR_* MPICH_* HYDRA_* SHMEM_* SLURM_*"
#define MCA "OMPI_MCA_"
#define KEY_VARIABLE "FI_WEFT_KEY"

enum library {
	OPENMPI4 = 1 << 0,
	OPENMPI5 = 1 << 1,
	MPICH = 1 << 2,
	SANDIA = 1 << 3,
	LIBFABRIC = 1 << 4, /* itself, which every job has */
	OPENMPI = OPENMPI4 | OPENMPI5,
	ANY_LIBRARY = OPENMPI | MPICH | SANDIA | LIBFABRIC,
};

enum launcher {
	LAUNCHER_UNSEEN, /* there is none, or a script hides it */
	LAUNCHER_ORTE,	 /* Open MPI 4's */
	LAUNCHER_PRTE,	 /* Open MPI 5's */
	LAUNCHER_HYDRA,	 /* MPICH's */
	LAUNCHER_SRUN,
};

/* A variable or parameter that the user or the site has set. */
struct choice {
	struct choice *next; /* a weaker one */
	const char *name, *value;
	const char *place; /* such as "on the command line" */
	bool partial;	   /* it may hold for some ranks only */
	bool by_system;	   /* it is in Open MPI's own file, and gives way to all */
};

struct plan {
	struct words command;
	const char *path; /* in which the launcher is looked for */
	/* The words of an env(1) before the launcher that assign, and whether it drops variables. */
	size_t env_first, env_end;
	bool env_drops;

	enum launcher launcher;
	size_t first_option; /* the word after the launcher, or 0 if there are no options */
	const char *launcher_file, *launcher_version; /* or NULL; the second is what it printed */
	unsigned int libraries;			      /* those that it may be */
	const char *ompi_info;			      /* what that printed, or NULL */

	struct choice *choices;
	struct words file_exports; /* what the -x lines of Open MPI's files name */
	struct words variables;	   /* the names of those that the job needs */
	struct words conflicts;	   /* sentences for the user */
};

/* identify.c. A library that is not 0 is taken on trust. */
void plan_identify(struct plan *plan, unsigned int library);
/* Ends the command if there is no such one. */
unsigned int library_named(const char *name);
struct words library_names(unsigned int set);
/* A value of `ompi_info --parsable`, or NULL. */
const char *plan_ompi_info(const struct plan *plan, const char *key);

/* choices.c. Ends the command if the site's file is wrong. */
void plan_find_choices(struct plan *plan, bool with_site_key);
/* The strongest, or NULL. */
const struct choice *plan_choice(const struct plan *plan, const char *name);

/* recipe.c. Ends the command if there is no plugin. */
void plan_select_weft(struct plan *plan);

/* forward.c */
void plan_forward(struct plan *plan);

/* dry_run.c. The key is the one that the user's shell has, or NULL. */
void plan_print(const struct plan *plan, const char *key);

void plan_start(struct plan *plan, char *const *command);
void plan_set(struct plan *plan, const char *name, const char *value);
void plan_free(struct plan *plan);
