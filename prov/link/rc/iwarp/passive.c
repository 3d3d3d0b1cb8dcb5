#include "passive.h"

enum {
	/* Requests that wait in the kernel. A client that finds no room makes a new offer. */
	BACKLOG = 256
};

static int open_listener(struct rc_cm *cm)
{
	int err = weft_rc_cm_bind(cm, NULL, &cm->address, cm->tos, &cm->listener);

	if (err)
		return err;
	weft_rdma_cm_enter();
	err = rdma_listen(cm->listener, BACKLOG) ? weft_verbs_error() : 0;
	weft_rdma_cm_exit();
	if (err)
		weft_rc_cm_destroy(&cm->listener);
	return err;
}

int weft_rc_passive_listen(struct rc_cm *cm, const union weft_sockaddr *address, uint8_t tos)
{
	int err = -EADDRINUSE;

	/* NOLINTNEXTLINE(bugprone-suspicious-memory-comparison,cert-exp42-c,cert-flp37-c): both began as zeros. */
	if (cm->listener && cm->tos == tos && !memcmp(&cm->address, address, sizeof(*address)))
		return 0;
	weft_rc_cm_destroy(&cm->listener);
	cm->address = *address;
	cm->tos = tos;
	for (int i = 0; err == -EADDRINUSE && i < RC_PORT_TRIES; i++)
		err = open_listener(cm);
	return err;
}

int weft_rc_passive_await(struct rc_cm_id *id)
{
	int err = weft_map_put(&id->cm->awaited, id->secret, id);

	if (!err)
		id->state = RC_CM_AWAITED;
	return err;
}

static int accept_request(struct rc_cm_id *id)
{
	struct rdma_conn_param params = weft_rc_cm_params(id);
	int err = weft_rc_cm_admit(id);

	if (err)
		return err;
	if (rdma_accept(id->id, &params))
		return weft_verbs_error();
	id->state = RC_CM_CONNECTING;
	return 0;
}

/* Destroying a request rejects it. */
void weft_rc_passive_request(struct rc_cm *cm, struct rdma_cm_id *request, uint64_t secret)
{
	struct rc_cm_id *id = weft_map_get(&cm->awaited, secret);
	int err;

	if (!id || id->conn->state != RC_JOINED) {
		weft_count(cm->link->link.set->stats, rdma_cm_rejected);
		weft_rc_cm_destroy(&request);
		return;
	}
	weft_map_remove(&cm->awaited, secret);
	id->id = request;
	request->context = id;
	err = accept_request(id);
	if (err)
		weft_rc_cm_end(id, err);
}
