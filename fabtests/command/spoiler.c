/*
 * Preloaded into the weft command, it spoils what WEFT_TEST_SPOIL names. With "data", transfers lose
 * their last element and atomics get another operand. With "copies", single copies are forbidden, and
 * with "userfaultfd" that call and get_mempolicy are, as in Docker.
 */
#include <dlfcn.h>
#include <errno.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>
#include <rdma/fi_atomic.h>
#include <rdma/fi_rma.h>
#include <rdma/fi_tagged.h>

static const uint64_t wrong_operand = 7;

static struct tables {
	struct fi_ops_fabric fabric;
	struct fi_ops_domain domain;
	struct fi_ops_msg msg;
	struct fi_ops_tagged tagged;
	struct fi_ops_rma rma;
	struct fi_ops_atomic atomic;
} real, spoilt;

static bool spoils(const char *what)
{
	return !strcmp(getenv("WEFT_TEST_SPOIL") ?: "", what);
}

__attribute__((constructor)) static void forbid_userfaultfd(void)
{
	struct sock_filter steps[] = {
		BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_get_mempolicy, 2, 0),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_userfaultfd, 1, 0),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EPERM),
	};
	struct sock_fprog filter = { sizeof(steps) / sizeof(*steps), steps };

	if (spoils("userfaultfd") && !prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0))
		prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter);
}

/* NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name) */
ssize_t process_vm_readv(pid_t pid, const struct iovec *local, unsigned long local_count,
			 const struct iovec *remote, unsigned long remote_count,
			 unsigned long flags)
{
	if (!spoils("copies"))
		return syscall(SYS_process_vm_readv, pid, local, local_count, remote, remote_count,
			       flags);
	errno = EPERM;
	return -1;
}

static ssize_t short_send(struct fid_ep *ep, const void *data, size_t size, void *descriptor,
			  fi_addr_t peer, void *context)
{
	return real.msg.send(ep, data, size - 1, descriptor, peer, context);
}

static ssize_t short_tagged_send(struct fid_ep *ep, const void *data, size_t size, void *descriptor,
				 fi_addr_t peer, uint64_t tag, void *context)
{
	return real.tagged.send(ep, data, size - 1, descriptor, peer, tag, context);
}

static ssize_t short_read(struct fid_ep *ep, void *room, size_t size, void *descriptor,
			  fi_addr_t peer, uint64_t address, uint64_t key, void *context)
{
	return real.rma.read(ep, room, size - 1, descriptor, peer, address, key, context);
}

static ssize_t short_write(struct fid_ep *ep, const struct fi_msg_rma *write, uint64_t flags)
{
	return real.rma.write(ep, write->msg_iov->iov_base, write->msg_iov->iov_len - 1,
			      *write->desc, write->addr, write->rma_iov->addr, write->rma_iov->key,
			      write->context);
}

static ssize_t short_add(struct fid_ep *ep, const struct fi_msg_atomic *add, uint64_t flags)
{
	return real.atomic.write(ep, add->msg_iov->addr, add->msg_iov->count - 1, *add->desc,
				 add->addr, add->rma_iov->addr, add->rma_iov->key, add->datatype,
				 add->op, add->context);
}

static ssize_t wrong_fetch(struct fid_ep *ep, const void *operand, size_t count, void *descriptor,
			   void *result, void *result_descriptor, fi_addr_t peer, uint64_t address,
			   uint64_t key, enum fi_datatype type, enum fi_op op, void *context)
{
	return real.atomic.readwrite(ep, &wrong_operand, count, NULL, result, result_descriptor,
				     peer, address, key, type, op, context);
}

static ssize_t wrong_swap(struct fid_ep *ep, const void *operand, size_t count, void *descriptor,
			  const void *compare, void *compare_descriptor, void *result,
			  void *result_descriptor, fi_addr_t peer, uint64_t address, uint64_t key,
			  enum fi_datatype type, enum fi_op op, void *context)
{
	return real.atomic.compwrite(ep, &wrong_operand, count, NULL, compare, compare_descriptor,
				     result, result_descriptor, peer, address, key, type, op,
				     context);
}

#define TAKE_OVER(pointer, table) \
	(real.table = spoilt.table = *(pointer), (pointer) = &spoilt.table)

static int open_endpoint(struct fid_domain *domain, struct fi_info *info, struct fid_ep **ep,
			 void *context)
{
	int err = real.domain.endpoint(domain, info, ep, context);

	if (err)
		return err;
	TAKE_OVER((*ep)->msg, msg)->send = short_send;
	TAKE_OVER((*ep)->tagged, tagged)->send = short_tagged_send;
	TAKE_OVER((*ep)->rma, rma)->read = short_read;
	spoilt.rma.writemsg = short_write;
	TAKE_OVER((*ep)->atomic, atomic)->writemsg = short_add;
	spoilt.atomic.readwrite = wrong_fetch;
	spoilt.atomic.compwrite = wrong_swap;
	return 0;
}

static int open_domain(struct fid_fabric *fabric, struct fi_info *info, struct fid_domain **domain,
		       void *context)
{
	int err = real.fabric.domain(fabric, info, domain, context);

	if (!err)
		TAKE_OVER((*domain)->ops, domain)->endpoint = open_endpoint;
	return err;
}

int fi_fabric(struct fi_fabric_attr *attr, struct fid_fabric **fabric, void *context)
{
	typeof(fi_fabric) *next = dlvsym(RTLD_NEXT, "fi_fabric", "FABRIC_1.1");
	int err = next(attr, fabric, context);

	if (!err && spoils("data"))
		TAKE_OVER((*fabric)->ops, fabric)->domain = open_domain;
	return err;
}
