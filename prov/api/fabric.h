/* The fabric. There is one, and it only counts what is open on it. */
#pragma once

#include <rdma/fabric.h>

int weft_fabric_open(struct fi_fabric_attr *attr, struct fid_fabric **opened, void *context);
