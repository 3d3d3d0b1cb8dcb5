#include <string.h>
#include <rdma/fi_ext_weft.h>
#include "stats.h"

static int read_counter(struct fid_domain *domain, const char *name, uint64_t *value)
{
	struct weft_stats stats;

	if (!weft_fid_as(domain, FI_CLASS_DOMAIN) || !name || !value)
		return -FI_EINVAL;
	for (size_t i = 0; weft_stat_name(i); i++) {
		if (strcmp(name, weft_stat_name(i)) == 0) {
			weft_md_stats(weft_domain(domain)->md, &stats);
			*value = load_relaxed(&stats.value[i]);
			return 0;
		}
	}
	return -FI_ENOENT;
}

static struct fi_weft_domain_ops counter_ops = {
	.size = sizeof(struct fi_weft_domain_ops),
	.counter = read_counter,
	.counter_name = weft_stat_name,
};

int weft_stats_ops_open(struct fid *fid, const char *name, uint64_t flags, void **ops,
			void *context)
{
	return weft_open_extension(FI_WEFT_DOMAIN_OPS, &counter_ops, name, flags, ops);
}
