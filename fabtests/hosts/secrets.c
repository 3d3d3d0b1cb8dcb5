/* What a plain socket learns by listening on the port that a peer has left. */
#include <signal.h>
#include "rig/cm.h"

static const char request_data[] = "for the server's eyes only";

static int take_port(const void *name)
{
	int fd = bind_socket(name);

	rig_ok(listen(fd, 1));
	return fd;
}

struct heard {
	char bytes[1024];
	size_t length;
};

/* Says a greeting, and echoes whatever follows, until the caller hangs up. NULL echoes that too. */
static struct heard listen_in(int listener, const char *greeting)
{
	int fd = RIG_HERE(accept(listener, NULL, NULL));
	size_t echoed = greeting ? GREETING_SIZE : 0;
	struct heard heard = { 0 };
	ssize_t got;

	if (greeting)
		rig_equal(send(fd, greeting, GREETING_SIZE, 0), GREETING_SIZE);
	while ((got = RIG_HERE(recv(fd, heard.bytes + heard.length,
				    sizeof(heard.bytes) - heard.length, 0))) > 0) {
		heard.length += (size_t)got;
		if (heard.length > echoed)
			send(fd, heard.bytes + echoed, heard.length - echoed, MSG_NOSIGNAL);
		echoed = heard.length > echoed ? heard.length : echoed;
	}
	close(fd);
	close(listener);
	return heard;
}

static void borrow_greeting(const void *name, char greeting[GREETING_SIZE])
{
	int fd = connect_socket(name);

	rig_equal(recv(fd, greeting, GREETING_SIZE, MSG_WAITALL), GREETING_SIZE);
	close(fd);
}

static void check_name_is_kept(const struct heard *heard, const void *name)
{
	struct opaque_name opaque;

	memcpy(&opaque, name, sizeof(opaque));
	rig_true(heard->length > GREETING_SIZE);
	rig_true(!memmem(heard->bytes, heard->length, &opaque.token, WORD));
	rig_true(!memmem(heard->bytes, heard->length, &opaque.incarnation, WORD));
}

static struct heard call_port_of_departed(struct rig *rig, uint32_t format, bool echoes, int err)
{
	struct rig_ep_options options = rig->options.ep;
	char greeting[GREETING_SIZE];
	struct rig_ep departed;
	struct rig_remote to;
	struct word_op write;
	struct heard heard;
	int listener;

	options.addr_format = format;
	rig_ep_open(&departed, &options);
	to = rig_insert_ep(&rig->ep, &departed);
	borrow_greeting(departed.name, greeting);
	rig_ep_close(&departed);
	listener = take_port(departed.name);
	op_post(&rig->ep, op_word(&write, OP_FETCH, &to, 0, 1));
	heard = listen_in(listener, echoes ? NULL : greeting);
	rig_failed(&rig->ep, &write, err);
	return heard;
}

RIG_TEST(secrets, are_not_told_to_an_echo, .ranks = 1)
{
	rig_equal(call_port_of_departed(rig, FI_FORMAT_UNSPEC, true, FI_EIO).length, GREETING_SIZE);
	rig_equal(call_port_of_departed(rig, FI_SOCKADDR_IN, true, FI_EIO).length, GREETING_SIZE);
}

RIG_TEST(secrets, are_not_told_for_a_recorded_greeting, .ranks = 1, .ep.auth_key = "sesame")
{
	struct heard heard = call_port_of_departed(rig, FI_FORMAT_UNSPEC, false, FI_EACCES);

	check_name_is_kept(&heard, rig->ep.name);
	heard = call_port_of_departed(rig, FI_SOCKADDR_IN, false, FI_EACCES);
	check_name_is_kept(&heard, rig->ep.name);
}

static void meet_target(struct rig *rig, void *unused)
{
	op_works(&rig->ep, rig->remote);
}

/* The peer dies while the caller is stopped, so its reconnect finds the port taken. */
RIG_TEST(secrets, are_not_told_in_a_reconnect, .ranks = 3, .env = "FI_WEFT_LINKS=tcp")
{
	char greeting[GREETING_SIZE];
	struct heard heard;
	int listener;

	borrow_greeting(rig_name(rig->target), greeting);
	rig_call(rig, 1, meet_target, &listener, 0);
	rig_stop(rig, 1);
	rig_kill(rig, rig->target);
	listener = take_port(rig_name(rig->target));
	rig_resume(rig, 1);
	heard = listen_in(listener, greeting);
	check_name_is_kept(&heard, rig_name(1));
}

RIG_TEST(secrets, are_not_told_in_a_request, .ranks = 1)
{
	char greeting[GREETING_SIZE];
	struct heard heard;
	struct fid_ep *ep;
	struct cm cm;
	int listener;

	cm_open(&cm, &rig->ep, &rig->options.ep);
	cm_listen(&cm);
	borrow_greeting(cm.name, greeting);
	rig_close(cm.pep);
	listener = take_port(cm.name);
	ep = cm_connect(&cm, request_data, sizeof(request_data));
	heard = listen_in(listener, greeting);
	cm_error(&cm, ep, FI_EACCES, "token");
	rig_true(heard.length > GREETING_SIZE + CM_DATA_MAX);
	rig_true(!memmem(heard.bytes, heard.length, request_data, WORD));
	close_fid(ep);
	cm_close(&cm);
}
