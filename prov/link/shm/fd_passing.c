#include <arpa/inet.h>
#include <inttypes.h>
#include <linux/filter.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <rdma/fi_errno.h>
#include <weft/base/compiler.h>
#include <weft/base/fork.h>
#include <weft/base/limits.h>
#include "fd_passing.h"

union control {
	struct cmsghdr header;
	char bytes[CMSG_SPACE(sizeof(struct ucred)) + CMSG_SPACE(SHM_FDS_MAX * sizeof(int))];
};

/* To the handshake, -FI_EAGAIN would mean that it should ask again. */
static int last_error(void)
{
	return errno == EAGAIN ? -FI_EBUSY : weft_errno();
}

static socklen_t address_of(uint64_t number, struct sockaddr_un *address)
{
	*address = (struct sockaddr_un){ .sun_family = AF_UNIX };
	return (socklen_t)(offsetof(struct sockaddr_un, sun_path) + 1 +
			   (size_t)snprintf(address->sun_path + 1, sizeof(address->sun_path) - 1,
					    "weft-%016" PRIx64, number));
}

/* A filter loads its words in network order. */
static int admit_only(int fd, uint64_t cookie)
{
	struct sock_filter steps[] = {
		BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 0),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, ntohl((uint32_t)cookie), 0, 3),
		BPF_STMT(BPF_LD | BPF_W | BPF_ABS, sizeof(uint32_t)),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, ntohl((uint32_t)(cookie >> 32)), 0, 1),
		BPF_STMT(BPF_RET | BPF_K, sizeof(cookie)),
		BPF_STMT(BPF_RET | BPF_K, 0),
	};
	struct sock_fprog filter = { ARRAY_SIZE(steps), steps };

	return setsockopt(fd, SOL_SOCKET, SO_ATTACH_FILTER, &filter, sizeof(filter));
}

int weft_shm_fd_socket_open(uint64_t number, uint64_t cookie, int *fd)
{
	struct sockaddr_un name;

	*fd = weft_datagram_socket();
	if (*fd < 0 || admit_only(*fd, cookie) ||
	    bind(*fd, (struct sockaddr *)&name, address_of(number, &name)))
		return last_error();
	return 0;
}

int weft_shm_fds_send_to(uint64_t number, const struct shm_fd_msg *msg)
{
	int err, fd = weft_datagram_socket();
	struct sockaddr_un name;

	if (fd < 0)
		return last_error();
	err = connect(fd, (struct sockaddr *)&name, address_of(number, &name)) ?
		      last_error() :
		      weft_shm_fds_send(fd, msg);
	weft_close(fd);
	return err;
}

int weft_shm_fds_send(int fd, const struct shm_fd_msg *msg)
{
	size_t size = (size_t)msg->count * sizeof(int);
	union control control = { 0 };
	struct iovec piece = { (void *)&msg->cookie, sizeof(msg->cookie) };
	struct msghdr message = { .msg_iov = &piece,
				  .msg_iovlen = 1,
				  .msg_control = &control,
				  .msg_controllen = CMSG_SPACE(size) };

	control.header.cmsg_len = CMSG_LEN(size);
	control.header.cmsg_level = SOL_SOCKET;
	control.header.cmsg_type = SCM_RIGHTS;
	memcpy(CMSG_DATA(&control.header), msg->files, size);
	return sendmsg(fd, &message, MSG_NOSIGNAL | MSG_DONTWAIT) < 0 ? last_error() : 0;
}

/* Credentials come before descriptors. */
static pid_t sender_of(const struct msghdr *message)
{
	const struct cmsghdr *first = CMSG_FIRSTHDR(message);
	struct ucred sender = { 0 };

	if (first && first->cmsg_level == SOL_SOCKET && first->cmsg_type == SCM_CREDENTIALS)
		memcpy(&sender, CMSG_DATA(first), sizeof(sender));
	return sender.pid;
}

int weft_shm_fds_recv(int fd, struct shm_fd_msg *msg)
{
	union control control = { 0 };
	uint64_t cookie = 0;
	struct iovec piece = { &cookie, sizeof(cookie) };
	struct msghdr message = { .msg_iov = &piece,
				  .msg_iovlen = 1,
				  .msg_control = &control,
				  .msg_controllen = sizeof(control) };
	int files[sizeof(control) / sizeof(int)], err = -FI_EIO;
	int count = weft_receive_descriptors(fd, &message, files);

	if (count < 0)
		return errno == EAGAIN || errno == ECONNRESET ? -FI_EPERM : last_error();
	if (cookie != msg->cookie) {
		err = -FI_EPERM;
	} else if (message.msg_flags & MSG_CTRUNC) {
		/* The kernel drops the files that this process has no descriptor for. */
		weft_limit_hit(WEFT_LIMIT_DESCRIPTORS);
		err = -FI_EMFILE;
	} else if (count == msg->count) {
		memcpy(msg->files, files, (size_t)count * sizeof(int));
		msg->sender = sender_of(&message);
		return 0;
	}
	while (count--)
		weft_close(files[count]);
	return err;
}

void weft_shm_fds_close(const struct shm_fd_msg *msg)
{
	for (int i = 0; i < msg->count; i++) {
		if (msg->files[i] >= 0)
			weft_close(msg->files[i]);
	}
}
