/*
 * An AV table that the processes of one user on one host open by name. It lives in POSIX shared
 * memory until its last close; what killed processes leave behind is cleared by the next open.
 */
#pragma once

#include <weft/proto/av_table.h>

struct weft_av_shared {
	uint64_t timeout; /* set before the opening: how long a stopped process is waited for */
	struct weft_av_table *av;
	int fd;
	char path[64];
};

/* Names are distinct between scopes. -FI_ENOENT if nobody has it open and create is false. */
int weft_av_shared_open(struct weft_av_shared *shared, const char *scope, const char *name,
			bool create);
void weft_av_shared_close(struct weft_av_shared *shared);
