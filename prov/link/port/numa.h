/* A device's NUMA node, and memory on it. */
#pragma once

#include <infiniband/verbs.h>

/* Negative if the kernel names none. */
long weft_numa_node(const struct ibv_device *device);
/*
 * Asks that a mapping of weft's own, which has not been touched yet, get its pages from the device's
 * node while that has any. A failure is harmless, and a memory policy of the thread's comes first.
 */
void weft_numa_place(const struct ibv_device *device, const void *mapping, size_t size);
