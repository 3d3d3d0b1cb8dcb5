#include <weft/base/alloc.h>
#include "link/verbs/qp.h"
#include "conn.h"
#include "connector.h"
#include "link/rc/credit.h"
#include "qp_life.h"
#include "link/rc/iwarp/cm.h"
#include "link/rc/iwarp/fin.h"
#include "link/rc/iwarp/sink.h"
#include "link/rc/sq.h"

enum {
	OFFLOAD_MAX = 1 << 30,
	/* There only completions tell a slow connection from a dead one. */
	IWARP_OFFLOAD_MAX = 1 << 20,
};

int weft_rc_create(struct weft_link *base, struct weft_conn **created)
{
	struct rc_link *link = rc_link_of(base);
	struct rc_conn *conn = weft_alloc_lines(sizeof(*conn));

	if (!conn)
		return -FI_ENOMEM;
	*conn = (struct rc_conn){ .conn.atomics = link->nic->attr.atomic_cap != IBV_ATOMIC_NONE,
				  .link = link,
				  .idle_round = link->keepalive.idle_round };
	weft_list_add_tail(&link->conns, &conn->node);
	link->conn_count++;
	weft_list_init(&conn->deferred_node);
	weft_list_init(&conn->windows);
	*created = &conn->conn;
	return 0;
}

static uint32_t own_max_offload(const struct rc_link *link)
{
	return (uint32_t)weft_min(link->nic->port.max_message,
				  rc_is_iwarp(link) ? IWARP_OFFLOAD_MAX : OFFLOAD_MAX);
}

static uint32_t own_fragment_size(const struct rc_link *link)
{
	return link->buffer_size - RC_BUFFER_SURPLUS;
}

static bool is_valid(const struct rc_address *theirs)
{
	return theirs->window && theirs->window <= RC_WINDOW_MAX &&
	       theirs->max_offload >= RC_FRAGMENT_MAX && theirs->fragment_size >= RC_FRAGMENT_MIN;
}

int weft_rc_prepare(struct weft_conn *base, void *address, const void *offered)
{
	struct rc_conn *conn = rc_conn_of(base);
	struct rc_link *link = conn->link;
	struct rc_address ours;
	int err;

	if (atomic_load(&link->nic->failed))
		return -FI_ENODEV;
	err = weft_rc_credits_admit(conn);
	if (err)
		return err;
	err = conn->qp ? 0 : weft_rc_take_qp(conn);
	if (!err)
		err = weft_rc_credits_open(conn);
	if (err)
		return err;
	weft_qp_update_address(link->nic, &conn->address);
	ours = (struct rc_address){
		.qp = conn->address,
		.page_iova = link->nic->probe_pin.iova,
		.page_rkey = link->nic->probe_pin.rkey,
		.window = conn->credits.window,
		.max_offload = own_max_offload(link),
		.fragment_size = (uint16_t)own_fragment_size(link),
		.blames_earlier = !!(link->nic->quirks & WEFT_QUIRK_BLAMES_EARLIER),
	};
	err = rc_is_iwarp(link) ? weft_rc_cm_prepare(conn, offered, &ours.qp) : 0;
	memcpy(address, &ours, sizeof(ours));
	return err;
}

int weft_rc_join(struct weft_conn *base, const void *address)
{
	struct rc_conn *conn = rc_conn_of(base);
	struct rc_address theirs;
	int err;

	memcpy(&theirs, address, sizeof(theirs));
	if (!is_valid(&theirs))
		return -FI_EINVAL;
	err = rc_is_iwarp(conn->link) ? weft_rc_cm_join(conn, &theirs.qp) :
					weft_rc_connect(conn, &theirs.qp);
	if (err == -FI_EAGAIN)
		return err;
	if (err) {
		weft_rc_quiesce(base);
		return err;
	}
	conn->state = RC_JOINED;
	weft_qp_note_joined(conn->link->nic, conn->qp);
	conn->probe_result = WEFT_PROBE_NO_ANSWER;
	conn->mtu = weft_mtu_bytes((enum ibv_mtu)weft_min(conn->address.mtu, theirs.qp.mtu));
	conn->fragment_size =
		(uint32_t)weft_min(theirs.fragment_size, own_fragment_size(conn->link));
	weft_rc_credits_join(conn, theirs.window);
	conn->page_iova = theirs.page_iova;
	conn->page_rkey = theirs.page_rkey;

	base->ops = &conn->link->conn_ops;
	base->blames_earlier = theirs.blames_earlier;
	base->max_offload = weft_min(theirs.max_offload, own_max_offload(conn->link));
	return 0;
}

int weft_rc_start(struct weft_conn *base, int *fd)
{
	struct rc_conn *conn = rc_conn_of(base);

	if (conn->state != RC_JOINED)
		return -FI_EIO;
	conn->state = RC_STARTED;
	/* An answer may be owed for what came before the start. */
	rc_defer(conn);
	weft_rc_keepalive_arm(conn->link);
	return 0;
}

bool weft_rc_drained(struct weft_conn *base)
{
	struct rc_conn *conn = rc_conn_of(base);

	if (conn->state == RC_STARTED && conn->unsignalled)
		weft_rc_post_nop(conn, RC_DESC_CONTROL);
	return !conn->posted.first && !conn->held.first && !conn->backlog && !rc_fin_waits(conn) &&
	       !rc_iwarp_awaits_disconnect(conn);
}

void weft_rc_destroy(struct weft_conn *base)
{
	struct rc_conn *conn = rc_conn_of(base);

	weft_rc_credits_leave(conn);
	weft_rc_sinks_close(conn);
	weft_list_remove(&conn->node);
	conn->link->conn_count--;
	weft_list_remove(&conn->deferred_node);
	free(conn);
}

void weft_rc_break_all(struct rc_link *link, const char *cause)
{
	struct rc_conn *conn;

	weft_list_for_each(conn, &link->conns, node)
		weft_rc_break(conn, cause);
}
