/*
 * A component of Open MPI 4 that moves no data. It only says which of Open MPI's own serves a window,
 * because neither is right for all, and parameters can name only one for the whole job:
 *
 * - rdma hangs on a dynamic window between hosts, and MPI_Compare_and_swap crashes within one;
 * - pt2pt refuses MPI_THREAD_MULTIPLE, and never uses RDMA.
 *
 * `weft run` puts rdma below pt2pt, and this raises it for the windows that it gets right. The types
 * follow version 3.0.0 of the osc framework, which Open MPI checks, so no header of it is needed.
 *
 * rdma reads and writes under a lock for an accumulate, and takes no lock for MPI_Compare_and_swap.
 * A mix of the two would lose updates, so this also marks the window as one that needs the lock.
 */
#include <dlfcn.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum {
	FLAVOR_DYNAMIC = 3,
	SOURCE_DEFAULT = 0,
	/* Above pt2pt, and below sm, which takes the memory that Open MPI allocates on one host. */
	PRIORITY = 50,
	DECLINE = -1,
};

struct version {
	int major, minor, release;
};

struct component {
	struct version mca;
	char project[16];
	struct version project_version;
	char framework[32];
	struct version framework_version;
	char name[64];
	struct version version;
	void (*hooks[4])(void);
	int32_t flags;
	char reserved[28];
	uint32_t metadata;
	char reserved_metadata[32];

	int (*init)(bool progress_threads, bool mpi_threads);
	int (*query)(void *window, void **base, size_t size, int unit, void *comm, void *info,
		     int flavor);
	int (*select)(void *window, void **base, size_t size, int unit, void *comm, void *info,
		      int flavor, int *model);
	int (*finalize)(void);
};

/* Values of accumulate_ops. Open MPI has only the first two, and locks for any greater one. */
enum {
	SAME_OP_NO_OP,
	SAME_OP,
	ANY_OP,
};

/* The end of ompi_win_t in every release 4. What comes before it depends on the build. */
struct window_end {
	void *group;
	uint16_t flags, flavor;
	int accumulate_ops;
	void *attributes;
	int index;
	void *error_handler;
	int error_handler_type;
	void *module;
	int32_t order;
};

struct class
{
	void *hooks[4];
	int state[2];
	void *hook_lists[2];
	size_t size;
};

static const struct class *window_class;
static const struct component *rdma;
static int (*comm_group)(void *comm, void **group), (*group_free)(void **group);
static int (*allreduce)(const void *in, void *out, int count, void *type, void *op, void *comm);
static bool (*spans_hosts)(void *group);
static void *int_type, *max_op;
static int threaded;

#define FIND(pointer, symbol) ((pointer) = dlsym(RTLD_DEFAULT, symbol))

/* rdma's atomics give wrong results through a derived type. A value that somebody has set stays. */
static bool forbid_atomics(void)
{
	int (*find)(const char *name, int *index);
	int (*get)(int index, void *storage, int *source, const char **file);
	unsigned long *most;
	int index, source;

	if (!FIND(find, "mca_base_var_find_by_name") || !FIND(get, "mca_base_var_get_value") ||
	    find("osc_rdma_network_max_amo", &index) || get(index, &most, &source, NULL))
		return false;
	if (source == SOURCE_DEFAULT)
		*most = 0;
	return true;
}

/* Open MPI 5 has no pt2pt, and needs no help. */
static int init(bool progress_threads, bool mpi_threads)
{
	threaded = mpi_threads;
	return dlsym(RTLD_DEFAULT, "mca_osc_pt2pt_component") &&
			       FIND(rdma, "mca_osc_rdma_component") &&
			       FIND(window_class, "ompi_win_t_class") &&
			       FIND(comm_group, "PMPI_Comm_group") &&
			       FIND(group_free, "PMPI_Group_free") &&
			       FIND(allreduce, "PMPI_Allreduce") &&
			       FIND(spans_hosts, "ompi_group_have_remote_peers") &&
			       FIND(int_type, "ompi_mpi_int") && FIND(max_op, "ompi_mpi_op_max") &&
			       forbid_atomics() ?
		       0 :
		       DECLINE;
}

static struct window_end *end_of(void *window)
{
	return (struct window_end *)((char *)window + window_class->size) - 1;
}

/* Every rank comes to the same answer. */
static bool suits_rdma(const struct window_end *window, void *comm, int flavor)
{
	int any_threaded = threaded;
	bool remote, as_declared;
	void *group;

	if (comm_group(comm, &group))
		return false;
	remote = spans_hosts(group);
	as_declared = window->group == group && window->flavor == flavor;
	group_free(&group);
	if (!as_declared)
		return false;
	/* Under MPI_THREAD_MULTIPLE, pt2pt's refusal of a dynamic window is better than a hang. */
	if (remote)
		return flavor != FLAVOR_DYNAMIC;
	allreduce(&threaded, &any_threaded, 1, int_type, max_op, comm);
	return any_threaded;
}

static int query(void *window, void **base, size_t size, int unit, void *comm, void *info,
		 int flavor)
{
	return suits_rdma(end_of(window), comm, flavor) &&
			       rdma->query(window, base, size, unit, comm, info, flavor) >= 0 ?
		       PRIORITY :
		       DECLINE;
}

static int select_rdma(void *window, void **base, size_t size, int unit, void *comm, void *info,
		       int flavor, int *model)
{
	if (end_of(window)->accumulate_ops == SAME_OP_NO_OP)
		end_of(window)->accumulate_ops = ANY_OP;
	return rdma->select(window, base, size, unit, comm, info, flavor, model);
}

static int finalize(void)
{
	return 0;
}

struct component mca_osc_weft_component = {
	.mca = { 2, 1, 0 },
	.project = "ompi",
	.project_version = { 4, 1, 0 },
	.framework = "osc",
	.framework_version = { 3, 0, 0 },
	.name = "weft",
	.version = { 0, 1, 0 },
	.init = init,
	.query = query,
	.select = select_rdma,
	.finalize = finalize,
};
