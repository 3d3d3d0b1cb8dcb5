/* Everything that the plugin imports, and how each call fails. For hook.c alone. */
#pragma once

/* How often one place is failed in one step: a loop over lines or polls has no natural end. */
#define EACH 255
#define FEW 2

#define MEMORY "out of memory"
#define DESCRIPTORS "out of file descriptors"

/* Name, result, errno, how often, what weft must say, and which of its uses can fail. */
/* clang-format off */
#define FALLIBLE_CALLS(X) \
	X(malloc, 0, ENOMEM, EACH, MEMORY, NULL) \
	X(calloc, 0, ENOMEM, EACH, MEMORY, NULL) \
	X(realloc, 0, ENOMEM, EACH, MEMORY, NULL) \
	X(reallocarray, 0, ENOMEM, EACH, MEMORY, NULL) \
	X(aligned_alloc, 0, ENOMEM, EACH, MEMORY, NULL) \
	X(strdup, 0, ENOMEM, EACH, MEMORY, NULL) \
	X(fi_dupinfo, 0, ENOMEM, EACH, MEMORY, NULL) \
	X(open_memstream, 0, ENOMEM, EACH, NULL, NULL) \
	X(mmap, -1, ENOMEM, EACH, MEMORY, NULL) \
	X(mremap, -1, ENOMEM, EACH, MEMORY, NULL) \
	X(madvise, -1, ENOMEM, FEW, NULL, NULL) \
	X(pthread_create, EAGAIN, EAGAIN, EACH, "out of threads", NULL) \
	X(socket, -1, EMFILE, EACH, DESCRIPTORS, NULL) \
	X(socketpair, -1, EMFILE, EACH, DESCRIPTORS, NULL) \
	X(accept4, -1, EMFILE, FEW, DESCRIPTORS, NULL) \
	X(epoll_create1, -1, EMFILE, EACH, DESCRIPTORS, NULL) \
	X(eventfd, -1, EMFILE, EACH, DESCRIPTORS, NULL) \
	X(memfd_create, -1, EMFILE, EACH, DESCRIPTORS, NULL) \
	X(shm_open, -1, EMFILE, EACH, DESCRIPTORS, NULL) \
	X(open, -1, EMFILE, EACH, DESCRIPTORS, NULL) \
	X(fopen, 0, EMFILE, EACH, DESCRIPTORS, NULL) \
	X(opendir, 0, EMFILE, EACH, DESCRIPTORS, NULL) \
	X(getifaddrs, -1, EMFILE, EACH, DESCRIPTORS, NULL) \
	X(if_indextoname, 0, EMFILE, EACH, NULL, NULL) \
	X(if_nametoindex, 0, EMFILE, EACH, NULL, NULL) \
	X(getaddrinfo, EAI_MEMORY, ENOMEM, EACH, MEMORY, NULL) \
	X(epoll_ctl, -1, ENOSPC, EACH, "out of epoll watches", adds_a_watch) \
	X(epoll_wait, -1, EINTR, 1, NULL, NULL) \
	X(poll, -1, ENOMEM, FEW, NULL, NULL) \
	X(bind, -1, EADDRINUSE, EACH, NULL, NULL) \
	X(listen, -1, EADDRINUSE, EACH, NULL, NULL) \
	X(connect, -1, EADDRNOTAVAIL, EACH, NULL, NULL) \
	X(getsockname, -1, ENOBUFS, EACH, NULL, NULL) \
	X(getpeername, -1, ENOBUFS, EACH, NULL, NULL) \
	X(getsockopt, -1, ENOBUFS, FEW, NULL, NULL) \
	X(setsockopt, -1, ENOMEM, FEW, NULL, NULL) \
	X(send, -1, ENOBUFS, 6, NULL, NULL) \
	X(sendmsg, -1, ENOBUFS, FEW, NULL, NULL) \
	X(recv, -1, ENOMEM, 6, NULL, has_input) \
	X(recvmsg, -1, ENOMEM, FEW, NULL, NULL) \
	X(ioctl, -1, EINVAL, 1, NULL, NULL) \
	X(fcntl, -1, ENOMEM, EACH, NULL, is_no_unlock) \
	X(fchmod, -1, ENOMEM, EACH, NULL, NULL) \
	X(ftruncate, -1, ENOSPC, EACH, NULL, NULL) \
	X(fallocate, -1, ENOSPC, EACH, "out of room in /dev/shm", NULL) \
	X(stat, -1, ENOMEM, EACH, NULL, NULL) \
	X(fstat, -1, ENOMEM, EACH, NULL, NULL) \
	X(fstatat, -1, ENOMEM, FEW, NULL, NULL) \
	X(readdir, 0, ENOMEM, FEW, NULL, NULL) \
	X(realpath, 0, ENOMEM, EACH, NULL, NULL) \
	X(readlinkat, -1, ENOMEM, FEW, NULL, NULL) \
	X(mincore, -1, EAGAIN, FEW, NULL, NULL) \
	X(fgets, 0, ENOMEM, FEW, NULL, NULL) \
	X(getline, -1, ENOMEM, FEW, NULL, NULL) \
	X(__getdelim, -1, ENOMEM, FEW, NULL, NULL) \
	X(read, -1, EIO, FEW, NULL, NULL) \
	X(pread, -1, ENOMEM, FEW, NULL, NULL) \
	X(write, -1, ENOSPC, EACH, NULL, is_no_complaint) \
	X(getrandom, -1, ENOSYS, EACH, NULL, NULL) \
	X(prctl, -1, EINVAL, EACH, NULL, NULL) \
	X(process_vm_readv, -1, ENOMEM, FEW, NULL, NULL) \
	X(process_vm_writev, -1, ENOMEM, FEW, NULL, NULL) \
	X(ibv_query_port, ENOMEM, ENOMEM, FEW, NULL, NULL)

/* Patterns of the imports that are left alone. */
static const char *const infallible[] = {
	/* They release something, which takes no resource. */
	"free", "free*addr*", "fi_freeinfo", "close", "closedir", "fclose", "munmap", "shm_unlink",
	"shutdown", "pthread_join", "ibv_ack_*", "ibv_free_*",
	/* They only compute. */
	"mem[cms][ehmop][mprtvy]*", "str[cl]*", "strn[cl]*", "strerror", "strrchr", "strs*", "strto*",
	"strverscmp", "explicit_bzero", "*snprintf*", "inet_?to?", "qsort*", "tdelete", "__ctype_*", "nettle_*",
	"*_strerror", "ibv_*_str", "ibv_get_device_name", "fi_tostr_r", "fi_version", "dirfd", "fileno",
	"sig*set", "sigismember", "ferror", "ibv_qp_to_qp_ex",
	/* They cannot fail when their arguments are right. */
	"clock_gettime", "nanosleep", "sched_yield", "eventfd_read", "eventfd_write", "getcpu",
	"getenv", "geteuid", "gethostname", "getpagesize", "getpid", "getrlimit", "getrusage", "fi_param_get",
	"lseek", "pthread_cond*", "pthread_mutex*", "pthread_rwlock_*", "pthread_once", "pthread_self", "pthread_sigmask", "__errno_location",
	"*environ", "sigpending", "sigtimedwait", "dl_iterate_phdr", "pthread_attr_*",
	/* Only iWARP uses them. */
	"rdma_*",
	/* It only asks whether the site has a file of defaults. */
	"access",
	/* Its failure only makes the search for a trigger's place longer. */
	"tsearch",
	/* It only asks whose a process is. */
	"kill",
	/* It only asks for a NUMA node, for short time slices, whether a page is there, or for a userfaultfd. */
	"syscall",
	/* They only tell somebody. */
	"fi_log*", "pwrite", "fprintf", "fput?", "fwrite", "stderr", "pthread_setname_np",
	/* They run as the plugin loads, or belong to the compiler. */
	"ibv_fork_init", "ibv_is_fork_initialized",
	"fi_param_define", "__register_atfork", "__cxa_*", "__gmon_start__", "_ITM_*", "__*san_*",
	"__sanitizer_*", "__stack_chk_*", "__tls_get_addr",
};
/* clang-format on */
