/* Mapping a neighbour's region, when it lies in a file that this process can get at. */
#pragma once

#include <sys/types.h>
#include "view.h"

struct weft_window {
	char *base; /* of the region; NULL while it is not mapped */
	struct weft_view *view;
};

/* The owner's side. False unless all of the range is one stretch of one file, mapped shared. */
bool weft_window_locate(const void *base, size_t length, struct weft_file *file);

/* Through the owner's descriptor, or else through a mapping of the same pages here. */
bool weft_window_map(struct weft_window *window, const struct weft_file *file, pid_t owner,
		     size_t length, bool write);
void weft_window_unmap(struct weft_window *window);
