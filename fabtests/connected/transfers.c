/* Messages, RMA and atomics on a connection take the paths that they take on any endpoint. */
#include "rig/cm.h"
#include "rig/pairs.h"

enum {
	SEVERAL = 3
};

static void pass_bytes(struct rig *rig, struct fid_ep *ep, int sender, bool tagged, size_t size)
{
	char *sent = rig_alloc(size + 1), *got = rig_alloc(size + 1);
	const char *path = size < LARGE ? "send_eager" : "send_rendezvous";
	uint64_t before = rig_counter(&rig->ep, path);
	struct fi_cq_err_entry entry;

	rig_note("from %d, %zu bytes, tagged %d", sender, size, tagged);
	rig_fill(sent, size, size + tagged);
	if (rig->rank == sender) {
		rig_post(&rig->ep, tagged ? fi_tsenddata(ep, sent, size, NULL, size, 0, 7, sent) :
					    fi_senddata(ep, sent, size, NULL, size, 0, sent));
		rig_done(&rig->ep, sent);
		rig_equal(rig_counter(&rig->ep, path), before + 1);
	} else {
		rig_ok(tagged ? fi_trecv(ep, got, size + 1, NULL, 0, 7, 0, got) :
				fi_recv(ep, got, size + 1, NULL, 0, got));
		entry = rig_done(&rig->ep, got);
		rig_equal(entry.flags, FI_RECV | FI_REMOTE_CQ_DATA | (tagged ? FI_TAGGED : FI_MSG));
		rig_true(entry.len == size && entry.data == size);
		rig_same(got, sent, size);
	}
	rig_barrier(rig);
	free(sent);
	free(got);
}

RIG_TEST_ALL(transfers, of_messages_go_whole_or_by_rendezvous_both_ways, CLIENT_SERVER)
{
	static const size_t sizes[] = { 0, 1, 5000, LARGE };
	struct fid_ep *ep = cm_establish(rig);
	uint64_t by_nic;

	for (size_t i = 0; i < 4 * RIG_COUNT(sizes); i++)
		pass_bytes(rig, ep, i & 1, i & 2, sizes[i / 4]);
	/* The first fresh buffer is pinned, to learn the cost. The second may be cheaper to copy. */
	by_nic = rig_counter(&rig->ep, "rendezvous_nic");
	rig_equal(by_nic > 0, rig->link == RIG_RC);
	rig_equal(by_nic + rig_counter(&rig->ep, "rendezvous_message"), rig->single_copy ? 0 : 2);
	rig_equal(rig_counter(&rig->ep, "rendezvous_direct"), rig->single_copy ? 2 : 0);
	cm_disconnect(rig, ep);
}

/* The service thread may have served the last access to the bytes that a peek reads. */
static struct fid_ep *join_for_peeking(struct rig *rig)
{
	rig->ep.connection = cm_establish(rig);
	return rig->ep.connection;
}

static void take_path(struct rig_ep *ep, struct op *op, const char *counter)
{
	uint64_t before = rig_counter(ep, counter);

	rig_note("%s, kind %d", counter, op->kind);
	op_run(ep, op);
	rig_equal(rig_counter(ep, counter), before + 1);
}

static void access_the_other(struct rig *rig, struct rig_ep *ep)
{
	const struct rig_remote *to = &rig->ep.peer[!rig->rank];
	bool nic = rig->link == RIG_RC;
	const char *rma = nic ? "rma_nic" : rig->single_copy ? "rma_direct" : "rma_message";
	struct op op = { OP_WRITE,
			 FORM_SINGLE,
			 to,
			 .offset = 4096,
			 .size = LARGE,
			 .source = rig_alloc(LARGE),
			 .result = rig_alloc(LARGE) };
	struct word_op word;

	take_path(ep, op_word(&word, OP_FETCH, to, 0, 5), "atomic_message");
	take_path(ep, op_word(&word, OP_FETCH, to, 0, 2),
		  rig_lends(rig->link) ? "atomic_nic" : "atomic_message");
	rig_equal(word.result, 5);
	op_word(&word, OP_FETCH, to, 0, 1)->op = FI_BXOR;
	take_path(ep, &word.op, "atomic_message");
	rig_equal(peek_word(rig, to, 0), 6);

	rig_fill(op.source, LARGE, rig->rank);
	take_path(ep, &op, rma);
	op.kind = OP_READ;
	take_path(ep, &op, rma);
	rig_same(op.result, op.source, LARGE);
	op.offset = to->size;
	op_fails(ep, &op, FI_EACCES);
	op_works(ep, to);
	free(op.source);
	free(op.result);
}

RIG_TEST_ALL(transfers, of_rma_and_atomics_take_the_best_path_both_ways, CLIENT_SERVER)
{
	struct rig_ep view = cm_view(rig->cm, join_for_peeking(rig));

	for (int initiator = CLIENT; initiator <= SERVER; initiator++) {
		if (rig->rank == initiator)
			access_the_other(rig, &view);
		rig_barrier(rig);
	}
	rig_equal(rig_counter(&rig->ep, rig_peers_counter(rig->link)), 1);
	cm_disconnect(rig, view.fid);
}

/* The two connections share a worker, which has the region at hand from the first. */
RIG_TEST_ALL(transfers, need_the_remote_rights_of_their_own_connection, CLIENT_SERVER)
{
	struct rig_ep open = cm_view(rig->cm, join_for_peeking(rig)), shut;
	struct word_op word;

	if (rig->rank == SERVER) {
		close_fid(rig->cm->pep);
		rig->cm->info->caps = rig->cm->info->rx_attr->caps = rig->cm->info->tx_attr->caps =
			FI_MSG;
		cm_listen(rig->cm);
	}
	cm_publish(rig);
	shut = cm_view(rig->cm, cm_establish(rig));
	for (enum op_kind kind = 0; rig->rank == CLIENT && kind < OP_KINDS; kind++) {
		op_works(&open, rig->remote);
		op_fails(&shut, op_word(&word, kind, rig->remote, 0, 1), FI_EACCES);
	}
	cm_disconnect(rig, shut.fid);
	cm_disconnect(rig, open.fid);
}

RIG_TEST_ALL(transfers, of_every_atomic_match_the_reference, CLIENT_SERVER,
	     .ep.window_size = PAIRS_WINDOW_SIZE)
{
	struct fid_ep *unconnected = rig->ep.fid, *ep = join_for_peeking(rig);

	rig->ep.fid = ep;
	if (rig->rank == CLIENT)
		pairs_try_small(rig);
	rig->ep.fid = unconnected;
	rig_equal(rig_counter(&rig->ep, rig_peers_counter(rig->link)), 1);
	cm_disconnect(rig, ep);
}

RIG_TEST_ALL(transfers, of_atomics_lose_no_update_beside_the_owners_own, CLIENT_SERVER)
{
	enum {
		ADDS = 200
	};
	struct rig_ep view = cm_view(rig->cm, join_for_peeking(rig));
	struct word_op word;

	/* Joining counts peers, and the first operation below adds one. */
	rig_barrier(rig);
	for (int i = 0; i < ADDS; i++) {
		op_run(&rig->ep, op_word(&word, OP_FETCH, rig->remote, 0, 1));
		if (rig->rank == CLIENT)
			op_run(&view, op_word(&word, OP_FETCH, rig->remote, 0, 1));
	}
	rig_barrier(rig);
	if (rig->rank == CLIENT)
		rig_equal(peek_word(rig, rig->remote, 0), 3 * ADDS);
	cm_disconnect(rig, view.fid);
}

RIG_TEST_ALL(transfers, stay_with_their_own_connection_and_its_counters, CLIENT_SERVER)
{
	struct fid_cntr *counters[SEVERAL];
	struct fid_ep *eps[SEVERAL];
	uint64_t word;

	for (uint64_t i = 0; i < SEVERAL; i++) {
		eps[i] = cm_establish(rig);
		counters[i] = cntr_open(&rig->ep, FI_WAIT_NONE);
		rig_ok(fi_ep_bind(eps[i], &counters[i]->fid, FI_SEND | FI_RECV));
		word = i;
		for (uint64_t sent = 0; rig->rank == CLIENT && sent <= i; sent++)
			rig_post(&rig->ep, fi_inject(eps[i], &word, WORD, 0));
	}
	for (uint64_t i = SEVERAL; i--;) {
		for (uint64_t got = 0; rig->rank == SERVER && got <= i; got++) {
			rig_ok(fi_recv(eps[i], &word, WORD, NULL, 0, &word));
			rig_done(&rig->ep, &word);
			rig_equal(word, i);
		}
		cntr_await(counters[i], i + 1);
		cm_disconnect(rig, eps[i]);
		close_fid(counters[i]);
	}
}

RIG_TEST_ALL(transfers, of_several_connections_meet_in_a_shared_receive_context, CLIENT_SERVER)
{
	struct fid_ep *eps[SEVERAL];
	uint64_t words[SEVERAL + 1];

	if (rig->rank == SERVER)
		rig_ok(fi_srx_context(rig->ep.domain, NULL, &rig->cm->srx, NULL));
	for (size_t i = 0; i < SEVERAL; i++)
		eps[i] = cm_establish(rig);
	for (size_t i = 0; rig->cm->srx && i < RIG_COUNT(words); i++)
		rig_ok(fi_recv(rig->cm->srx, &words[i], WORD, NULL, 0, &words[i]));

	/* The end of one connection leaves the receives to the others, and to later ones. */
	for (uint64_t i = 0; i < RIG_COUNT(words); i++) {
		struct fid_ep *ep = i < SEVERAL ? eps[i] : cm_establish(rig);

		if (rig->cm->srx) {
			rig_done(&rig->ep, &words[i]);
			rig_equal(words[i], i);
			rig_equal(fi_close(&rig->cm->srx->fid), -FI_EBUSY);
		} else {
			rig_post(&rig->ep, fi_inject(ep, &i, WORD, 0));
		}
		cm_disconnect(rig, ep);
	}
}

/* A request brings eager credit, which the later ones take back while it is still unanswered. */
RIG_TEST_ALL(transfers, work_on_more_connections_than_there_is_credit_for, CLIENT_SERVER,
	     .env = "FI_WEFT_UNEXPECTED_LIMIT=64k")
{
	struct fid_ep *eps[12];
	size_t connected = 0;
	struct cm_event event;

	for (size_t i = 0; rig->rank == CLIENT && i < RIG_COUNT(eps); i++)
		eps[i] = cm_connect(rig->cm, &i, sizeof(i));
	rig_barrier(rig);
	while (connected < RIG_COUNT(eps)) {
		rig_check(cm_poll(rig->cm, &event, -1) && !event.err, "%s", event.text);
		if (event.kind == FI_CONNREQ)
			eps[(size_t)event.data[0]] = cm_accept(rig->cm, &event);
		connected += event.kind == FI_CONNECTED;
	}
	for (size_t i = 0; i < 2 * RIG_COUNT(eps); i++) {
		char *bytes = rig->ep.window.memory;

		if (rig->rank == (int)i % 2)
			rig_post(&rig->ep, fi_send(eps[i / 2], bytes, 7000, NULL, 0, bytes));
		else
			rig_ok(fi_recv(eps[i / 2], bytes, 7000, NULL, 0, bytes));
		rig_done(&rig->ep, bytes);
	}
	for (size_t i = 0; i < RIG_COUNT(eps); i++)
		cm_disconnect(rig, eps[i]);
}
