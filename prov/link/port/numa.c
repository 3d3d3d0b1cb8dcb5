#include <errno.h>
#include <limits.h>
#include <linux/mempolicy.h>
#include <sys/syscall.h>
#include <unistd.h>
#include <rdma/fi_errno.h>
#include <weft/base/log.h>
#include "link/host/sysfs.h"
#include "numa.h"

enum {
	NODES_MAX = 1024, /* Linux's own limit */
	WORD_BITS = sizeof(long) * CHAR_BIT,
};

long weft_numa_node(const struct ibv_device *device)
{
	return weft_sysfs_number(0, "%s/device/numa_node", device->ibdev_path);
}

void weft_numa_place(const struct ibv_device *device, const void *mapping, size_t size)
{
	unsigned long nodes[NODES_MAX / WORD_BITS] = { 0 };
	long node = weft_numa_node(device);
	int policy;

	if (node < 0 || node >= NODES_MAX ||
	    syscall(SYS_get_mempolicy, &policy, NULL, 0UL, NULL, 0UL) || policy != MPOL_DEFAULT)
		return;
	nodes[node / WORD_BITS] = 1UL << node % WORD_BITS;
	/* The kernel reads one bit fewer than it is told. */
	if (syscall(SYS_mbind, mapping, size, (long)MPOL_PREFERRED, nodes, NODES_MAX + 1UL, 0UL))
		weft_info(DOMAIN, "buffers are not placed on node %ld: %s", node,
			  fi_strerror(errno));
}
