#include <weft/base/log.h>
#include <weft/base/map.h>
#include <weft/base/random.h>
#include "self_qp.h"

/* After a trial that has failed on a port that is up. Each may hold up its caller for seconds. */
#define REST_TIME (60 * WEFT_SECOND)

static int post(struct weft_nic *nic, const struct weft_pin *pin,
		const struct weft_loopback_op *ops, size_t count)
{
	const struct weft_pin *own = &nic->loopback.pin;
	struct ibv_send_wr wrs[WEFT_LOOPBACK_BATCH], *bad;
	struct ibv_sge results[WEFT_LOOPBACK_BATCH];

	for (size_t i = 0; i < count; i++) {
		bool last = i + 1 == count;

		nic->scratch->result[i] = nic->loopback.canary;
		results[i] = (struct ibv_sge){ weft_pin_iova(own, &nic->scratch->result[i]),
					       sizeof(uint64_t), own->lkey };
		wrs[i] = (struct ibv_send_wr){
			.wr_id = i,
			.next = last ? NULL : &wrs[i + 1],
			.sg_list = &results[i],
			.num_sge = 1,
			.opcode = ops[i].swap ? IBV_WR_ATOMIC_CMP_AND_SWP :
						IBV_WR_ATOMIC_FETCH_AND_ADD,
			.send_flags = last ? IBV_SEND_SIGNALED : 0,
			.wr.atomic = { .remote_addr = weft_pin_iova(pin, ops[i].word),
				       .compare_add = ops[i].swap ? ops[i].compare : ops[i].operand,
				       .swap = ops[i].operand,
				       .rkey = pin->rkey },
		};
	}
	return ibv_post_send(nic->loopback.qp, wrs, &bad) ? -FI_EIO : 0;
}

/* An atomic is one packet. Its answer has come if that has replaced the canary. */
static void judge_failed(struct weft_nic *nic, struct weft_loopback_op *ops, size_t count)
{
	uint32_t psn = 0, ran;
	bool known = !weft_loopback_stop(nic, &psn) && weft_nic_tells_psn(nic);

	ran = (psn - nic->loopback.psn) & WEFT_PSN_MASK;
	weft_loopback_disconnect(nic);
	for (size_t i = 0; i < count; i++) {
		ops[i].result = nic->scratch->result[i];
		if (ops[i].result != nic->loopback.canary)
			ops[i].status = WEFT_OFFLOAD_DONE;
		else if (!known || ran > count)
			ops[i].status = WEFT_OFFLOAD_UNKNOWN;
		else
			ops[i].status = i < ran ? WEFT_OFFLOAD_UNANSWERED : WEFT_OFFLOAD_NOT_DONE;
	}
}

static int run_batch(struct weft_nic *nic, const struct weft_pin *pin, struct weft_loopback_op *ops,
		     size_t count)
{
	int err = weft_loopback_connect(nic);
	struct ibv_wc wc;

	if (err)
		return err;
	err = post(nic, pin, ops, count) ?: weft_loopback_await(nic, &wc);
	if (err) {
		judge_failed(nic, ops, count);
		return err;
	}
	nic->loopback.psn += (uint32_t)count;
	for (size_t i = 0; i < count; i++) {
		ops[i].result = nic->scratch->result[i];
		ops[i].status = WEFT_OFFLOAD_DONE;
	}
	return 0;
}

static bool none_ran(const struct weft_loopback_op *ops, size_t count)
{
	while (count && ops[count - 1].status == WEFT_OFFLOAD_NOT_DONE)
		count--;
	return !count;
}

/* Every event of the port makes the queue pair stale, so only then does this cost a query. */
static bool is_known_down(struct weft_nic *nic)
{
	return (!nic->loopback.qp || load_relaxed(&nic->loopback.stale)) &&
	       weft_loopback_port_is_down(nic);
}

int weft_nic_loopback(struct weft_nic *nic, const struct weft_pin *pin,
		      struct weft_loopback_op *ops, size_t count)
{
	struct weft_loopback *loopback = &nic->loopback;
	int err = -FI_ENETDOWN;

	for (size_t i = 0; i < count; i++)
		ops[i].status = WEFT_OFFLOAD_NOT_DONE;
	weft_lock(&loopback->lock);
	if (!is_known_down(nic))
		err = run_batch(nic, pin, ops, count);
	/* It may be only that queue pair which has failed. */
	if (err && none_ran(ops, count) && !is_known_down(nic))
		err = run_batch(nic, pin, ops, count);
	loopback->failed |= err != 0;
	weft_unlock(&loopback->lock);
	if (err)
		weft_warn(EP_DATA, "%s: the loopback failed: %s", nic->name, fi_strerror(-err));
	return err;
}

/* The values also catch a device that works in another byte order. */
static int probe(struct weft_nic *nic)
{
	uint64_t *word = &nic->scratch->test_word;
	struct weft_loopback_op add = { .word = word, .operand = 0x102 };
	struct weft_loopback_op swap = {
		.word = word, .swap = true, .compare = 0x201, .operand = 7
	};
	struct weft_pin *pin = &nic->loopback.pin;
	int err = weft_random_id(&nic->loopback.canary);

	*word = 0xff;
	if (!err && !pin->handle)
		err = weft_nic_pin(nic, word, sizeof(*word) + sizeof(nic->scratch->result),
				   WEFT_PIN_REMOTE_ATOMIC, pin);
	if (!err)
		err = run_batch(nic, pin, &add, 1);
	if (!err)
		err = run_batch(nic, pin, &swap, 1);
	if (!err && (add.result != 0xff || swap.result != 0x201 || *word != 7))
		err = -FI_EIO;
	return err;
}

enum weft_nic_atomics weft_nic_atomics(struct weft_nic *nic)
{
	struct weft_loopback *loopback = &nic->loopback;
	bool coherent = nic->attr.atomic_cap == IBV_ATOMIC_GLOB, works;

	if (nic->attr.atomic_cap == IBV_ATOMIC_NONE)
		return WEFT_NIC_ATOMICS_NONE;

	weft_lock(&loopback->lock);
	if (!loopback->probed) {
		int err = probe(nic);

		/* A port that is down shows nothing. */
		loopback->probed = !err || !weft_loopback_port_is_down(nic);
		loopback->works = !err;
		if (coherent)
			weft_loopback_disconnect(nic);
		if (err)
			weft_warn(DOMAIN, "%s has no working loopback (%s): atomics go as messages",
				  nic->name, fi_strerror(-err));
	}
	works = loopback->works;
	weft_unlock(&loopback->lock);
	if (!works)
		return WEFT_NIC_ATOMICS_NONE;
	return coherent ? WEFT_NIC_ATOMICS_GLOB : WEFT_NIC_ATOMICS_HCA;
}

bool weft_nic_may_have_atomics(struct weft_nic *nic)
{
	bool may;

	if (weft_nic_atomics(nic) != WEFT_NIC_ATOMICS_NONE)
		return true;
	weft_lock(&nic->loopback.lock);
	may = !nic->loopback.probed || nic->loopback.works;
	weft_unlock(&nic->loopback.lock);
	return may && nic->attr.atomic_cap != IBV_ATOMIC_NONE;
}

uint32_t weft_nic_port_id(const struct weft_nic *nic)
{
	return (uint32_t)(weft_hash(nic->attr.node_guid) >> 32) + nic->port.number;
}

bool weft_nic_loopback_is_sound(struct weft_nic *nic)
{
	struct weft_loopback *loopback = &nic->loopback;
	bool sound;

	weft_lock(&loopback->lock);
	if (loopback->failed && weft_now() >= loopback->next_probe && !is_known_down(nic)) {
		loopback->failed = probe(nic);
		if (loopback->failed && !is_known_down(nic))
			loopback->next_probe = weft_now() + REST_TIME;
	}
	sound = !loopback->failed;
	weft_unlock(&loopback->lock);
	return sound;
}
