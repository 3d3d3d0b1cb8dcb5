/*
 * Reads weft's counters between cases, which FI_WEFT_STATS cannot. MPI does not hand out its
 * domains, so this program stands in for fi_fabric() and notes those that are opened. They last
 * until MPI_Finalize.
 */
#include <dlfcn.h>
#include <stdio.h>
#include <string.h>
#include <rdma/fabric.h>
#include <rdma/fi_domain.h>
#include <rdma/fi_errno.h>
#include <rdma/fi_ext_weft.h>
#include "harness.h"

#define DOMAINS_MAX 8
#define COUNTERS_MAX 128

static struct fi_ops_fabric own_ops, noting_ops;
static struct fi_weft_domain_ops *weft;
static struct fid_domain *domains[DOMAINS_MAX];
static size_t domain_count;
static long at_restart[COUNTERS_MAX];

static int open_and_note(struct fid_fabric *fabric, struct fi_info *info,
			 struct fid_domain **domain, void *context)
{
	int err = domain_count < DOMAINS_MAX ? own_ops.domain(fabric, info, domain, context) :
					       -FI_ENOSPC;

	if (err)
		return err;
	domains[domain_count++] = *domain;
	return fi_open_ops(&(*domain)->fid, FI_WEFT_DOMAIN_OPS, 0, (void **)&weft, NULL);
}

int fi_fabric(struct fi_fabric_attr *attr, struct fid_fabric **fabric, void *context)
{
	/* Open MPI loads libfabric late and privately, out of the reach of RTLD_NEXT. */
	void *library = dlopen("libfabric.so.1", RTLD_NOW | RTLD_NOLOAD);
	typeof(fi_fabric) *open_fabric = library ? dlsym(library, "fi_fabric") : NULL;
	int err = open_fabric ? open_fabric(attr, fabric, context) : -FI_ENOSYS;

	if (library)
		dlclose(library);
	if (err || strcmp(attr->prov_name, "weft") != 0)
		return err;
	own_ops = noting_ops = *(*fabric)->ops;
	noting_ops.domain = open_and_note;
	(*fabric)->ops = &noting_ops;
	return 0;
}

static const char *name_of(size_t index)
{
	return weft && index < COUNTERS_MAX ? weft->counter_name(index) : NULL;
}

static long total(const char *name)
{
	long sum = 0;

	for (size_t i = 0; i < domain_count; i++) {
		uint64_t value;

		check(!weft->counter(domains[i], name, &value), "weft has no counter %s", name);
		sum += value;
	}
	return sum;
}

void counters_restart(void)
{
	check(domain_count, "the library has opened no domain of weft");
	for (size_t i = 0; name_of(i); i++)
		at_restart[i] = total(name_of(i));
}

long counted(const char *name)
{
	for (size_t i = 0; name_of(i); i++)
		if (!strcmp(name, name_of(i)))
			return total(name) - at_restart[i];
	fail(__FILE__, __LINE__, "weft has no counter %s", name);
}

void counters_print(void)
{
	printf("# rank %d:", job.rank);
	for (size_t i = 0; name_of(i); i++)
		if (counted(name_of(i)))
			printf(" %s=%ld", name_of(i), counted(name_of(i)));
	printf("\n");
	fflush(stdout);
}

void expect_link(void)
{
	check_equal(total("peers_shm") > 0, job.link == LINK_SHM);
	check_equal(total("peers_tcp") > 0, job.link == LINK_TCP);
	check_equal(total("peers_rc") > 0, job.link == LINK_RC);
	check_equal(total("peers_ud") > 0, job.link == LINK_UD);
}

void expect_eager(long count)
{
	expect_counted("send_eager", count);
}

void expect_rendezvous(long count)
{
	static const char *const fetched[] = { [LINK_SHM] = "rendezvous_direct",
					       [LINK_TCP] = "rendezvous_message",
					       [LINK_UD] = "rendezvous_message" };

	expect_counted("send_rendezvous", count);
	if (job.link != LINK_RC) {
		expect_counted(fetched[job.link], count);
		return;
	}
	/* The first fresh buffer is pinned, to learn the cost. Later ones may be cheaper to copy. */
	expect_counted("rendezvous_nic", 1);
	check_equal(counted("rendezvous_nic") + counted("rendezvous_message"), count);
}

/* On rc, accesses go as messages until the region is described, so only some reach the NIC. */
static void expect_small(const char *message, const char *nic, long count)
{
	check(counted(message) + counted(nic) >= count, "%s and %s rose by less than %ld", message,
	      nic, count);
	check_equal(counted(nic) > 0, job.link == LINK_RC);
}

void expect_rma(long count)
{
	expect_small("rma_message", "rma_nic", count);
}

void expect_large_rma(long count)
{
	static const char *const path[] = { [LINK_SHM] = "single_copies",
					    [LINK_TCP] = "rma_message",
					    [LINK_RC] = "rma_nic",
					    [LINK_UD] = "rma_message" };

	expect_counted(path[job.link], count);
}

void expect_atomics(long count)
{
	expect_small("atomic_message", "atomic_nic", count);
}

void expect_compare_swaps(long count)
{
#if OMPI_MAJOR_VERSION >= 5
	/* Within a host it reads and writes the word under a lock of its own. */
	if (job.one_host) {
		expect_rma(count);
		return;
	}
#endif
	expect_atomics(count);
}
