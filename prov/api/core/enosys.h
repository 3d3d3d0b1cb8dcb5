/* The calls that an object lacks. Each gives -FI_ENOSYS. */
#pragma once

#include <rdma/fi_cm.h>
#include "compat.h"

int weft_no_bind(struct fid *fid, struct fid *other, uint64_t flags);
int weft_no_control(struct fid *fid, int command, void *argument);
int weft_no_ops_open(struct fid *fid, const char *name, uint64_t flags, void **ops, void *context);
int weft_no_ops_set(struct fid *fid, const char *name, uint64_t flags, void *ops, void *context);

ssize_t weft_no_size_left(struct fid_ep *ep);
int weft_no_getpeer(struct fid_ep *ep, void *address, size_t *size);
int weft_no_connect(struct fid_ep *ep, const void *address, const void *data, size_t length);
int weft_no_listen(struct fid_pep *pep);
int weft_no_accept(struct fid_ep *ep, const void *data, size_t length);
int weft_no_reject(struct fid_pep *pep, struct fid *handle, const void *data, size_t length);
int weft_no_shutdown(struct fid_ep *ep, uint64_t flags);
int weft_no_join(struct fid_ep *ep, const void *address, uint64_t flags, struct fid_mc **group,
		 void *context);

extern struct fi_ops_collective weft_no_collectives;
