/* fi_getopt and fi_setopt. They work before and after fi_enable. */
#pragma once

#include <rdma/fabric.h>

int weft_option_get(struct fid *fid, int level, int name, void *value, size_t *size);
int weft_option_set(struct fid *fid, int level, int name, const void *value, size_t size);
