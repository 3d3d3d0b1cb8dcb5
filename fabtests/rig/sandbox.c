/* What a container's seccomp profile, or an old kernel, does to a process. */
#include <errno.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>
#include "network.h"
#include "rig.h"

#define PROCMAP_QUERY_REQUEST 0xc0686611

static void install(struct sock_filter *steps, unsigned short count)
{
	struct sock_fprog filter = { count, steps };

	rig_ok(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0));
	rig_ok(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter));
}

void rig_forbid_single_copy(void)
{
	struct sock_filter steps[] = {
		BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_process_vm_readv, 2, 0),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_process_vm_writev, 1, 0),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EPERM),
	};
	char byte = 0;
	struct iovec own = { &byte, 1 };

	install(steps, RIG_COUNT(steps));
	rig_true(process_vm_readv(getpid(), &own, 1, &own, 1, 0) < 0 && errno == EPERM);
	rig_true(process_vm_writev(getpid(), &own, 1, &own, 1, 0) < 0 && errno == EPERM);
}

/* The call fails if its argument of that number has that value. */
static void forbid_if(uint32_t call, uint32_t argument, uint32_t value, uint32_t err)
{
	struct sock_filter steps[] = {
		BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, call, 0, 2),
		BPF_STMT(BPF_LD | BPF_W | BPF_ABS,
			 offsetof(struct seccomp_data, args) + argument * sizeof(uint64_t)),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, value, 1, 0),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | err),
	};

	install(steps, RIG_COUNT(steps));
}

void rig_forbid_mapping_query(void)
{
	forbid_if(SYS_ioctl, 1, PROCMAP_QUERY_REQUEST, ENOTTY);
	rig_true(ioctl(-1, PROCMAP_QUERY_REQUEST, NULL) < 0 && errno == ENOTTY);
}

void rig_forbid_binding_to_devices(void)
{
	forbid_if(SYS_setsockopt, 2, SO_BINDTODEVICE, EPERM);
	rig_true(setsockopt(-1, SOL_SOCKET, SO_BINDTODEVICE, "", 0) < 0 && errno == EPERM);
}

void rig_forbid_ipv6(void)
{
	struct sock_filter steps[] = {
		BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_socket, 0, 2),
		BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, args[0])),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, AF_INET6, 1, 0),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EAFNOSUPPORT),
	};

	install(steps, RIG_COUNT(steps));
	rig_true(socket(AF_INET6, SOCK_STREAM, 0) < 0 && errno == EAFNOSUPPORT);
}

void rig_forbid_io_uring(void)
{
	struct sock_filter steps[] = {
		BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_io_uring_setup, 1, 0),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EPERM),
	};

	install(steps, RIG_COUNT(steps));
	rig_true(syscall(SYS_io_uring_setup, 0, NULL) < 0 && errno == EPERM);
}
