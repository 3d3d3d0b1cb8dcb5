#include "refusal.h"

void weft_rc_note_refusal(struct rc_conn *conn, const struct rc_desc *refused)
{
	const struct rc_desc *next = refused->next;

	weft_count(conn->link->link.set->stats, nic_refusals);
	/* The refusal crossed the path, so the path works. */
	weft_channel_path_ok(conn->conn.channel);
	conn->drain.refused = !(conn->link->nic->quirks & WEFT_QUIRK_BLAMES_EARLIER);
	/* On Soft-RoCE nothing passes a read. */
	if (!conn->drain.refused || refused->kind != RC_DESC_READ || conn->link->is_rxe)
		return;
	while (next && !rc_kind_modifies(next->kind))
		next = next->next;
	if (!next)
		return;
	conn->drain.in_doubt = true;
	conn->doubt = (struct rc_doubt){ .read_psn = refused->psn, .modify_psn = next->psn };
}

/* A PSN that is missing or makes no sense clears nothing. */
bool weft_rc_doubt_is_cleared(struct weft_conn *base)
{
	const struct rc_doubt *doubt = &rc_conn_of(base)->doubt;

	return doubt->resume_psn && ((doubt->resume_psn - doubt->read_psn) & WEFT_PSN_MASK) <=
					    doubt->modify_psn - doubt->read_psn;
}
