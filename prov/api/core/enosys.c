#include <rdma/fi_collective.h>
#include "enosys.h"

int weft_no_bind(struct fid *fid, struct fid *other, uint64_t flags)
{
	return -FI_ENOSYS;
}

int weft_no_control(struct fid *fid, int command, void *argument)
{
	return -FI_ENOSYS;
}

int weft_no_ops_open(struct fid *fid, const char *name, uint64_t flags, void **ops, void *context)
{
	return -FI_ENOSYS;
}

int weft_no_ops_set(struct fid *fid, const char *name, uint64_t flags, void *ops, void *context)
{
	return -FI_ENOSYS;
}

ssize_t weft_no_size_left(struct fid_ep *ep)
{
	return -FI_ENOSYS;
}

int weft_no_getpeer(struct fid_ep *ep, void *address, size_t *size)
{
	return -FI_ENOSYS;
}

int weft_no_connect(struct fid_ep *ep, const void *address, const void *data, size_t length)
{
	return -FI_ENOSYS;
}

int weft_no_listen(struct fid_pep *pep)
{
	return -FI_ENOSYS;
}

int weft_no_accept(struct fid_ep *ep, const void *data, size_t length)
{
	return -FI_ENOSYS;
}

int weft_no_reject(struct fid_pep *pep, struct fid *handle, const void *data, size_t length)
{
	return -FI_ENOSYS;
}

int weft_no_shutdown(struct fid_ep *ep, uint64_t flags)
{
	return -FI_ENOSYS;
}

int weft_no_join(struct fid_ep *ep, const void *address, uint64_t flags, struct fid_mc **group,
		 void *context)
{
	return -FI_ENOSYS;
}

static ssize_t no_barrier(struct fid_ep *ep, fi_addr_t group, void *context)
{
	return -FI_ENOSYS;
}

static ssize_t no_barrier2(struct fid_ep *ep, fi_addr_t group, uint64_t flags, void *context)
{
	return -FI_ENOSYS;
}

static ssize_t no_broadcast(struct fid_ep *ep, void *buffer, size_t count, void *desc,
			    fi_addr_t group, fi_addr_t root, enum fi_datatype datatype,
			    uint64_t flags, void *context)
{
	return -FI_ENOSYS;
}

static ssize_t no_exchange(struct fid_ep *ep, const void *buffer, size_t count, void *desc,
			   void *result, void *result_desc, fi_addr_t group,
			   enum fi_datatype datatype, uint64_t flags, void *context)
{
	return -FI_ENOSYS;
}

static ssize_t no_reduction(struct fid_ep *ep, const void *buffer, size_t count, void *desc,
			    void *result, void *result_desc, fi_addr_t group,
			    enum fi_datatype datatype, enum fi_op op, uint64_t flags, void *context)
{
	return -FI_ENOSYS;
}

static ssize_t no_rooted_exchange(struct fid_ep *ep, const void *buffer, size_t count, void *desc,
				  void *result, void *result_desc, fi_addr_t group, fi_addr_t root,
				  enum fi_datatype datatype, uint64_t flags, void *context)
{
	return -FI_ENOSYS;
}

static ssize_t no_rooted_reduction(struct fid_ep *ep, const void *buffer, size_t count, void *desc,
				   void *result, void *result_desc, fi_addr_t group, fi_addr_t root,
				   enum fi_datatype datatype, enum fi_op op, uint64_t flags,
				   void *context)
{
	return -FI_ENOSYS;
}

static ssize_t no_collective_msg(struct fid_ep *ep, const struct fi_msg_collective *msg,
				 struct fi_ioc *results, void **result_desc, size_t result_count,
				 uint64_t flags)
{
	return -FI_ENOSYS;
}

struct fi_ops_collective weft_no_collectives = {
	.size = sizeof(struct fi_ops_collective),
	.barrier = no_barrier,
	.broadcast = no_broadcast,
	.alltoall = no_exchange,
	.allreduce = no_reduction,
	.allgather = no_exchange,
	.reduce_scatter = no_reduction,
	.reduce = no_rooted_reduction,
	.scatter = no_rooted_exchange,
	.gather = no_rooted_exchange,
	.msg = no_collective_msg,
	.barrier2 = no_barrier2,
};
