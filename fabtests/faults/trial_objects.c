/* The trial of what no link has a part in: every kind of object and every way to wait. */
#include <stdio.h>
#include <rdma/fi_trigger.h>
#include "rig/trial.h"

#define CAPS (FI_MSG | FI_RMA | FI_TRIGGER | FI_RMA_EVENT | FI_SOURCE | FI_SOURCE_ERR)
/* More than any table's first size. */
#define CROWD 70

static struct rig_ep own;
static struct fid_cntr *sent, *gate;
static fi_addr_t self;

static void open_queues(void)
{
	struct fi_cq_attr cq = { .size = 2, .wait_obj = FI_WAIT_FD };
	struct fi_wait_attr wait_attr = { .wait_obj = FI_WAIT_FD };
	struct fi_cntr_attr in_set = { .wait_obj = FI_WAIT_SET };
	struct fi_cntr_attr alone = { .wait_obj = FI_WAIT_UNSPEC };
	struct fi_eq_attr eq_attr = { .flags = FI_WRITE, .wait_obj = FI_WAIT_FD };
	struct fi_eq_entry event = { 0 };
	struct fid_poll *poll_set;
	struct fid_eq *eq;
	ssize_t written;
	int fd;

	hook_step("queues");
	OPEN(eq, fi_eq_open(own.fabric, &eq_attr, &eq, NULL));
	INSIST((written = fi_eq_write(eq, FI_NOTIFY, &event, sizeof(event), 0)) > 0 ? 0 : written);
	OPEN(in_set.wait_set, fi_wait_open(own.fabric, &wait_attr, &in_set.wait_set));
	OPEN(sent, fi_cntr_open(own.domain, &in_set, &sent, NULL));
	OPEN(gate, fi_cntr_open(own.domain, &alone, &gate, NULL));
	OPEN(own.cq, fi_cq_open(own.domain, &cq, &own.cq, NULL));
	INSIST(fi_control(&own.cq->fid, FI_GETWAIT, &fd));
	OPEN(poll_set, fi_poll_open(own.domain, &(struct fi_poll_attr){ 0 }, &poll_set));
	INSIST(fi_poll_add(poll_set, &own.cq->fid, 0));
	rig_ok(fi_poll_del(poll_set, &own.cq->fid, 0));
}

static void open_endpoint(void)
{
	struct fi_av_attr named = { .name = (char[32]){ 0 } };
	struct fid_ep *shared_rx, *alias = NULL;
	struct fid_stx *shared_tx;

	hook_step("endpoint");
	snprintf((char *)named.name, 32, "trial-%d", getpid());
	OPEN(own.av, fi_av_open(own.domain, &named, &own.av, NULL));
	OPEN(shared_tx, fi_stx_context(own.domain, NULL, &shared_tx, NULL));
	OPEN(shared_rx, fi_srx_context(own.domain, NULL, &shared_rx, NULL));
	OPEN(own.fid, fi_endpoint(own.domain, own.info, &own.fid, NULL));
	INSIST(fi_ep_bind(own.fid, &own.av->fid, 0));
	INSIST(fi_ep_bind(own.fid, &shared_tx->fid, 0));
	INSIST(fi_ep_bind(own.fid, &own.cq->fid, FI_TRANSMIT | FI_RECV));
	INSIST(fi_enable(own.fid));
	INSIST(fi_ep_bind(own.fid, &sent->fid, FI_SEND | FI_WRITE));
	OPEN(alias, fi_ep_alias(own.fid, &alias, FI_TRANSMIT));
	self = trial_insert(own.av, own.fid);
}

/* The IDs get their memory with the first insertion, and grow with the table. */
static void insert_with_ids(void)
{
	char name[RIG_NAME_MAX];
	struct fid_av *av;

	hook_step("user IDs");
	rig_ok(fi_getname(&own.fid->fid, name, &(size_t){ sizeof(name) }));
	OPEN(av, fi_av_open(own.domain, &(struct fi_av_attr){ 0 }, &av, NULL));
	for (size_t i = 0; i < CROWD; i++) {
		fi_addr_t index = 0;
		int err = 0;

		INSIST(fi_av_insert(av, name, 1, &index, FI_AV_USER_ID | FI_SYNC_ERR, &err) == 1 ?
			       0 :
			       -err);
		rig_equal(index, i);
	}
}

static void open_scalable_endpoint(void)
{
	struct fid_ep *scalable, *tx, *rx;
	struct fid_av *av;

	hook_step("scalable endpoint");
	own.info->ep_attr->tx_ctx_cnt = 2;
	own.info->ep_attr->rx_ctx_cnt = 2;
	OPEN(av, fi_av_open(own.domain, &(struct fi_av_attr){ .rx_ctx_bits = 1 }, &av, NULL));
	OPEN(scalable, fi_scalable_ep(own.domain, own.info, &scalable, NULL));
	INSIST(fi_scalable_ep_bind(scalable, &av->fid, 0));
	OPEN(tx, fi_tx_context(scalable, 0, NULL, &tx, NULL));
	OPEN(rx, fi_rx_context(scalable, 1, NULL, &rx, NULL));
	INSIST(fi_ep_bind(tx, &own.cq->fid, FI_TRANSMIT));
	INSIST(fi_enable(tx));
	INSIST(fi_ep_bind(rx, &own.cq->fid, FI_RECV));
	INSIST(fi_enable(rx));
	for (size_t i = 0; i < CROWD; i++)
		rig_equal(trial_insert(av, scalable), i);
}

static int sleep_briefly(void)
{
	int err = fi_cntr_wait(gate, 1, 2);

	rig_check(err, "a wait ended with nothing counted");
	return err == -FI_ETIMEDOUT ? 0 : err;
}

/* The queue has room for two entries, and must grow. */
static void write_with_triggers(void)
{
	static struct fi_triggered_context conditions[CROWD];
	static uint64_t words[CROWD];
	struct fi_op_cntr count = { gate, 1 };
	struct fi_deferred_work work = { .threshold = 1,
					 .triggering_cntr = gate,
					 .op_type = FI_OP_CNTR_ADD,
					 .op.cntr = &count };
	uint64_t value = (uint64_t)getpid();
	struct fid_mr *mr;

	hook_step("triggers");
	OPEN(mr, fi_mr_reg(own.domain, words, sizeof(words), FI_REMOTE_WRITE, 0, 1, 0, &mr, NULL));
	INSIST(fi_mr_bind(mr, &sent->fid, FI_REMOTE_WRITE));
	INSIST(fi_control(&own.domain->fid, FI_QUEUE_WORK, &work));
	rig_ok(fi_control(&own.domain->fid, FI_CANCEL_WORK, &work));
	for (size_t i = 0; i < CROWD; i++) {
		struct fi_rma_iov at = { i * WORD, WORD, 1 };
		struct iovec source = { &value, WORD };
		struct fi_msg_rma write = { &source, NULL, 1, self, &at, 1, &conditions[i], 0 };

		conditions[i] = (struct fi_triggered_context){ FI_TRIGGER_THRESHOLD,
							       { .threshold = { gate, 1 } } };
		INSIST(fi_writemsg(own.fid, &write, FI_COMPLETION | (i < 3 ? FI_TRIGGER : 0)));
	}
	hook_step("firing");
	rig_ok(fi_cntr_add(gate, 1));
	for (size_t i = 0; i < CROWD; i++) {
		struct fi_cq_err_entry entry = rig_next(&own);
		struct fi_triggered_context *condition = entry.op_context;

		rig_check(condition->trigger.threshold.threshold--, "a write ended twice");
		if (!trial_failed("a write", -entry.err))
			rig_equal(words[condition - conditions], value);
	}
}

void trial_objects(void)
{
	const struct rig_ep_options options = { .caps = CAPS, .auth_key = "secret" };

	setenv("FI_WEFT_STATS", "/dev/null", 1);
	hook_step("addresses");
	trial_getinfo(&options, "127.0.0.1", FI_SOURCE);
	trial_getinfo(&options, "127.0.0.1", 0);
	hook_step("domain");
	trial_open_domain(&own, trial_getinfo(&options, NULL, 0));
	open_queues();
	open_endpoint();
	insert_with_ids();
	open_scalable_endpoint();
	hook_step("sleep");
	INSIST(sleep_briefly());
	write_with_triggers();
}
