/* The trial of connected endpoints: listening, a rejection, a connection, its use and its end. */
#include <sched.h>
#include "rig/trial.h"

#define CAPS (FI_MSG | FI_ATOMIC)
#define KEY 1

struct side {
	struct rig_ep ep;
	struct fid_eq *eq;
	bool connected, ended;
	int err;
};

static struct side client, server;
static struct fid_pep *passive;
static struct fid_ep *shared_rx;
static char name[RIG_NAME_MAX];
/* A request can outlive the call that made it. */
static uint64_t call_number;
static bool rejects;

static void open_side(struct side *side, struct fi_info *info)
{
	struct rig_ep *ep = &side->ep;

	*side = (struct side){ 0 };
	trial_open_domain(ep, info);
	OPEN(side->eq, fi_eq_open(ep->fabric, &(struct fi_eq_attr){ .wait_obj = FI_WAIT_FD },
				  &side->eq, NULL));
	OPEN(ep->cq, fi_cq_open(ep->domain, &(struct fi_cq_attr){ 0 }, &ep->cq, NULL));
}

static void open_end(struct side *side, struct fi_info *info)
{
	struct rig_ep *ep = &side->ep;

	OPEN(ep->fid, fi_endpoint(ep->domain, info, &ep->fid, NULL));
	INSIST(fi_ep_bind(ep->fid, &side->eq->fid, 0));
	INSIST(fi_ep_bind(ep->fid, &ep->cq->fid, FI_TRANSMIT | FI_RECV));
	if (side == &server)
		INSIST(fi_ep_bind(ep->fid, &shared_rx->fid, 0));
	INSIST(fi_enable(ep->fid));
}

static void close_end(struct side *side)
{
	if (side->ep.fid)
		trial_close(&side->ep.fid->fid);
	side->ep.fid = NULL;
	side->connected = side->ended = false;
	side->err = 0;
}

static void answer(struct fi_info *info, const void *data)
{
	trial.infos[trial.info_count++] = info;
	if (rejects || memcmp(data, &call_number, WORD) != 0) {
		rig_ok(fi_reject(passive, info->handle, "no", 2));
		return;
	}
	close_end(&server);
	open_end(&server, info);
	if (trial_refused("fi_accept", fi_accept(server.ep.fid, "yes", 3)))
		close_end(&server);
}

static void take_event(struct side *side)
{
	struct fi_eq_err_entry error = { 0 };
	union {
		struct fi_eq_cm_entry entry;
		char with_data[sizeof(struct fi_eq_cm_entry) + WORD];
	} event;
	uint32_t kind;
	ssize_t size = fi_eq_read(side->eq, &kind, &event, sizeof(event), 0);

	if (size == -FI_EAGAIN)
		return;
	if (size > 0 && kind == FI_CONNREQ) {
		answer(event.entry.info, event.entry.data);
		return;
	}
	rig_check(!side->ended, "an endpoint had an event after its last");
	if (size == -FI_EAVAIL) {
		rig_true(fi_eq_readerr(side->eq, &error, 0) > 0 && !side->connected);
		side->err = error.err_data_size == 2 ? 0 : -error.err;
	} else {
		rig_true(size > 0 && kind == (side->connected ? FI_SHUTDOWN : FI_CONNECTED));
	}
	side->ended = size < 0 || side->connected;
	side->connected |= size > 0;
}

static void take_events(void)
{
	take_event(&client);
	take_event(&server);
	sched_yield();
}

/* Returns 0 for a connection, and for the rejection that was meant. */
static int call(void)
{
	int err;

	close_end(&client);
	close_end(&server);
	open_end(&client, client.ep.info);
	call_number++;
	err = fi_connect(client.ep.fid, name, &call_number, WORD);
	rig_while(!err && !client.ended && !server.ended && !(client.connected && server.connected))
		take_events();
	if (err || rejects)
		return err ?: client.err;
	return client.ended || server.ended ? -FI_ECONNRESET : 0;
}

static int add_and_send(void)
{
	static const uint64_t one = 1;
	struct fi_cq_err_entry entry;
	ssize_t err = fi_atomic(client.ep.fid, &one, 1, NULL, 0, 0, KEY, FI_UINT64, FI_SUM, NULL);

	if (err)
		return (int)err;
	rig_while(!rig_poll(&client.ep, &entry))
		take_events();
	return entry.err ? -entry.err : (int)fi_inject(client.ep.fid, &one, WORD, 0);
}

static int converse(void)
{
	int err = call();

	hook_step("connected");
	err = err ?: add_and_send();
	if (err)
		return err;
	hook_step("shut down");
	rig_ok(fi_shutdown(client.ep.fid, 0));
	rig_while(!client.ended || !server.ended)
		take_events();
	return 0;
}

void trial_connections(void)
{
	const struct rig_ep_options options = { .caps = CAPS, .connected = true };
	static uint64_t sum, word;
	struct fi_cq_err_entry entry;
	struct fi_info *list;
	struct fid_mr *mr;

	setenv("FI_WEFT_TIMEOUT", "4s", 1);
	hook_step("open");
	list = trial_getinfo(&options, NULL, 0);
	open_side(&client, list);
	open_side(&server, list->next ?: list);
	OPEN(mr, fi_mr_reg(server.ep.domain, &sum, WORD, FI_REMOTE_WRITE, 0, KEY, 0, &mr, NULL));
	OPEN(shared_rx, fi_srx_context(server.ep.domain, NULL, &shared_rx, NULL));
	hook_step("listen");
	OPEN(passive, fi_passive_ep(server.ep.fabric, server.ep.info, &passive, NULL));
	INSIST(fi_pep_bind(passive, &server.eq->fid, 0));
	INSIST(fi_listen(passive));
	rig_ok(fi_getname(&passive->fid, name, &(size_t){ sizeof(name) }));

	hook_step("reject");
	rejects = true;
	INSIST(call());
	hook_step("accept");
	rejects = false;
	sum = word = 0;
	INSIST(fi_recv(shared_rx, &word, WORD, NULL, 0, &word));
	do
		INSIST(converse());
	while (trial_failed("the message", rig_poll(&server.ep, &entry) ? -entry.err : -FI_ENOMSG));
	rig_true(word == 1 && sum >= 1);
}
