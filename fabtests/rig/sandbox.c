/* What a container's seccomp profile does to a process. */
#include <errno.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>
#include "rig.h"

void rig_forbid_single_copy(void)
{
	struct sock_filter steps[] = {
		BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_process_vm_readv, 2, 0),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_process_vm_writev, 1, 0),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EPERM),
	};
	struct sock_fprog filter = { RIG_COUNT(steps), steps };
	char byte = 0;
	struct iovec own = { &byte, 1 };

	rig_ok(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0));
	rig_ok(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter));
	rig_true(process_vm_readv(getpid(), &own, 1, &own, 1, 0) < 0 && errno == EPERM);
	rig_true(process_vm_writev(getpid(), &own, 1, &own, 1, 0) < 0 && errno == EPERM);
}
