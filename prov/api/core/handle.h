/*
 * What fi_info's handle may name: a passive endpoint, or a request for a connection. Infos outlive
 * both and pass between fabrics, so a handle is looked up here before it is followed.
 *
 * Locking: one lock for the process, which also guards every request's fields. It comes before an
 * event queue's.
 */
#pragma once

#include "object.h"

void weft_handles_lock(void);
void weft_handles_unlock(void);

/* Under that lock. */
int weft_handle_add(struct fid *fid);
void weft_handle_remove(struct fid *fid);
/* NULL unless it is a live one of that class. */
void *weft_handle_find(const struct fid *fid, size_t fclass);
