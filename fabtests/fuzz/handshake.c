/* Between the handshake and its signatures: a peer that has the key, and says what it likes. */
#include <string.h>
#include "link/listener/cm_io.h"
#include "fuzz.h"

enum {
	REMEMBERED = 1024
};

static struct weft_cm_msg sent[REMEMBERED];
static size_t sent_count;

WRAP(weft_cm_io_send);

static int send_and_record(struct weft_cm_io *io, struct weft_cm_msg *msg)
{
	int err = __real_weft_cm_io_send(io, msg);

	sent[sent_count++ % REMEMBERED] = *msg;
	return err;
}

int __wrap_weft_cm_io_send(struct weft_cm_io *io, struct weft_cm_msg *msg)
{
	size_t length = offsetof(struct weft_cm_msg, signature);
	struct weft_cm_msg changed = *msg;
	enum passage passage = tamper(AT_CM_MSG, msg->kind, &changed, &length, length);
	struct weft_private_data data;
	int err = 0;

	if (io->send_data) {
		data = *io->send_data;
		length = sizeof(data);
		tamper(AT_PRIVATE_DATA, 0, &data, &length, length);
		io->send_data = &data;
	}
	if (passage == PASS_TWICE)
		send_and_record(io, &changed);
	if (passage != PASS_NEVER)
		err = send_and_record(io, &changed);
	io->send_data = NULL;
	return err;
}

static bool was_sent(const struct weft_cm_msg *msg)
{
	for (size_t age = 1; age <= weft_min(sent_count, REMEMBERED); age++) {
		if (!memcmp(&sent[(sent_count - age) % REMEMBERED], msg,
			    offsetof(struct weft_cm_msg, signature)))
			return true;
	}
	return false;
}

WRAP(weft_cm_io_recv);
int __wrap_weft_cm_io_recv(struct weft_cm_io *io)
{
	int err = __real_weft_cm_io_recv(io);

	require(err || was_sent(&io->msg), "a message that nobody has signed is not received");
	return err;
}
