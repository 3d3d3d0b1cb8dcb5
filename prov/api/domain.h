/* A domain: one verbs port or network interface, and the memory that its endpoints share. */
#pragma once

#include <rdma/fabric.h>

int weft_domain_open(struct fid_fabric *fabric, struct fi_info *info, struct fid_domain **opened,
		     void *context);
