/* What a process holds, as the allocator and the kernel count it. */
#pragma once
#include <dirent.h>
#include <malloc.h>
#include <rdma/fi_ext_weft.h>
#include "bench.h"

struct usage {
	double heap;   /* bytes in use, with the allocator's overhead */
	double mapped; /* address space outside the heap */
	double resident, pinned;
	double descriptors;
	double queue_pairs; /* only weft tells */
};

/* A further arena would count as 64 MiB of mappings. */
static inline void usage_prepare(void)
{
	mallopt(M_ARENA_MAX, 1);
}

static inline double proc_bytes(const char *path, const char *field)
{
	FILE *file = fopen(path, "r");
	double kibibytes = -1;
	char line[256];

	EXPECT(file, "cannot open %s", path);
	while (fgets(line, sizeof(line), file)) {
		if (!strncmp(line, field, strlen(field)))
			kibibytes = strtod(line + strlen(field), NULL);
	}
	fclose(file);
	EXPECT(kibibytes >= 0, "%s has no %s", path, field);
	return kibibytes * 1024;
}

static inline int count_descriptors(void)
{
	DIR *folder = opendir("/proc/self/fd");
	int count = 0;

	EXPECT(folder, "cannot list the descriptors");
	while (readdir(folder))
		count++;
	closedir(folder);
	return count;
}

static inline uint64_t count_queue_pairs(void)
{
	struct fi_weft_domain_ops *ops;
	uint64_t count = 0;

	if (domain && !strcmp(info->fabric_attr->prov_name, "weft")) {
		CHECK(fi_open_ops(&domain->fid, FI_WEFT_DOMAIN_OPS, 0, (void **)&ops, NULL));
		CHECK(ops->counter(domain, "qp_active", &count));
	}
	return count;
}

static inline struct usage usage_now(void)
{
	struct usage usage = { .descriptors = count_descriptors(),
			       .resident = proc_bytes("/proc/self/smaps_rollup", "Rss:"),
			       .pinned = proc_bytes("/proc/self/status", "VmPin:"),
			       .queue_pairs = (double)count_queue_pairs(),
			       .mapped = proc_bytes("/proc/self/status", "VmSize:") };
	struct mallinfo2 heap = mallinfo2();

	usage.heap = (double)(heap.uordblks + heap.hblkhd);
	usage.mapped -= (double)(heap.arena + heap.hblkhd);
	return usage;
}

/* Prints what each of count things has added. */
static inline void usage_print(const char *what, struct usage before, struct usage after,
			       long count)
{
	double each = 1 / (double)count;

	printf("%s: heap %.0f B, mapped %.0f B, resident %.0f B, pinned %.0f B, descriptors %.2f, "
	       "queue pairs %.2f\n",
	       what, (after.heap - before.heap) * each, (after.mapped - before.mapped) * each,
	       (after.resident - before.resident) * each, (after.pinned - before.pinned) * each,
	       (after.descriptors - before.descriptors) * each,
	       (after.queue_pairs - before.queue_pairs) * each);
}
