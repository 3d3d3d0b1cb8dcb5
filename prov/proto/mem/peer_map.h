/* Mapping a neighbour's region, when it lies in a file that this process can get at. */
#pragma once

#include <sys/types.h>
#include "file_map.h"

struct weft_peer_map {
	char *base; /* of the region; NULL while it is not mapped */
	struct weft_file_map *file_map;
};

/* The owner's side. False unless all of the range is one stretch of one file, mapped shared. */
bool weft_peer_map_locate(const void *base, size_t length, struct weft_file *file);

/* Through the owner's descriptor, or else through a mapping of the same pages here. */
bool weft_peer_map_attach(struct weft_peer_map *map, const struct weft_file *file, pid_t owner,
			  size_t length, bool write);
void weft_peer_map_detach(struct weft_peer_map *map);
