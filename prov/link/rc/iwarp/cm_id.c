#include <weft/base/log.h>
#include "cm_id.h"

/* The kernel looks the queue pair's number up on the id's device, so that has to be the link's. */
static int bind_id(struct rc_link *link, struct rdma_cm_id *id, union weft_sockaddr *address,
		   uint8_t tos)
{
	if (rdma_bind_addr(id, &address->any))
		return weft_verbs_alloc_error(WEFT_LIMIT_DEVICE);
	if (!id->verbs || strcmp(ibv_get_device_name(id->verbs->device),
				 ibv_get_device_name(link->nic->context->device)) != 0)
		return -FI_ENODEV;
	if (tos && rdma_set_option(id, RDMA_OPTION_ID, RDMA_OPTION_ID_TOS, &tos, sizeof(tos)))
		return weft_verbs_error();
	return 0;
}

int weft_rc_cm_bind(struct rc_cm *cm, void *context, union weft_sockaddr *address, uint8_t tos,
		    struct rdma_cm_id **bound)
{
	struct rdma_cm_id *id = NULL;
	int err;

	weft_rdma_cm_enter();
	if (rdma_create_id(cm->events.channel, &id, context, RDMA_PS_TCP))
		err = weft_verbs_alloc_error(WEFT_LIMIT_MEMORY);
	else
		err = bind_id(cm->link, id, address, tos);
	weft_rdma_cm_exit();
	if (err)
		weft_rc_cm_destroy(&id);
	*bound = id;
	return err;
}

void weft_rc_cm_destroy(struct rdma_cm_id **id)
{
	if (!*id)
		return;
	weft_rdma_cm_enter();
	rdma_destroy_id(*id);
	weft_rdma_cm_exit();
	*id = NULL;
}

/* Both sides ask for one depth both ways, so it holds whether MPA negotiates it or not. */
struct rdma_conn_param weft_rc_cm_params(const struct rc_cm_id *id)
{
	return (struct rdma_conn_param){
		.private_data = &id->peer_secret,
		.private_data_len = sizeof(id->peer_secret),
		.responder_resources = id->read_depth,
		.initiator_depth = id->read_depth,
		.qp_num = id->qp->qp_num,
	};
}

uint64_t weft_rc_cm_shown_secret(const struct rdma_conn_param *params)
{
	uint64_t secret = 0;

	if (params->private_data && params->private_data_len >= sizeof(secret))
		memcpy(&secret, params->private_data, sizeof(secret));
	return secret;
}

int weft_rc_cm_admit(struct rc_cm_id *id)
{
	return weft_map_put(&id->cm->link->by_qpn, id->qp->qp_num, id->conn);
}

void weft_rc_cm_end(struct rc_cm_id *id, int err)
{
	struct rc_link *link = id->cm->link;

	if (err && id->conn && id->state != RC_CM_ENDED)
		weft_info(EP_CTRL, "rdma_cm made no connection: %s", fi_strerror(-err));
	id->state = RC_CM_ENDED;
	if (id->conn) {
		atomic_fetch_or(&id->conn->events, RC_EVENT_FAILED);
		atomic_store(&link->has_events, true);
		weft_progress_tick_soon(link->link.set);
	}
}
