/*
 * Device contexts that a forked child does not keep. The kernel ends a context's queue pairs when
 * its last descriptor and its last mapping have gone. Until then the NIC would answer for a process
 * that has died.
 */
#pragma once

#include <infiniband/verbs.h>
#include <weft/base/list.h>

struct weft_verbs_context {
	struct weft_list node;
	struct ibv_context *context;
	/* The mappings of the device that were there before it was opened. */
	struct weft_device_mapping *foreign;
	size_t foreign_count;
};

/* Gives NULL and sets errno on failure. */
struct ibv_context *weft_verbs_open(struct weft_verbs_context *record, struct ibv_device *device);
void weft_verbs_close(struct weft_verbs_context *record);
