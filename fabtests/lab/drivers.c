/* Other drivers' faults, as interposer/drivers.c and interposer/fork.c play them. */
#include <sys/resource.h>
#include <sys/wait.h>
#include "rig/lab.h"

#define ON(driver, settings) .env = "WEFT_LAB_DRIVER=" driver " " settings, .ep.window_size = 4096
#define ONLY_UD "FI_WEFT_LINKS=self,ud"

/* The refusal is reported for the first add, although the NIC has applied all of them. */
static void refuse_behind_silent_adds(struct rig *rig)
{
	enum {
		ADDS = 4
	};
	const struct rig_remote *to = rig->remote;
	bool tells_psn = rig->options.arg;
	struct rig_remote closed;
	uint64_t one = 1, refused;

	if (rig->rank)
		return;
	closed = rig_remote_open(rig, rig->target, (struct rig_region_options){ .size = 4096 });
	lab_borrow(lab_word(rig, 0));
	lab_borrow((struct lab_word){ &rig->ep, &closed, 0 });
	interposer_hold_completions(true);
	rig_remote_close(rig, &closed);
	for (int i = 0; i < ADDS; i++)
		rig_post(&rig->ep, fi_inject_atomic(rig->ep.fid, &one, 1, to->addr, to->base,
						    to->key, FI_UINT64, FI_SUM));
	lab_post_add_one((struct lab_word){ &rig->ep, &closed, 0 }, &refused);
	interposer_hold_completions(false);
	for (int i = 0; i < ADDS && !tells_psn; i++)
		rig_failed(&rig->ep, NULL, FI_EIO);
	rig_failed(&rig->ep, &refused, tells_psn ? FI_EKEYREJECTED : FI_EIO);
	rig_equal(lab_fetch(lab_word(rig, 0), FI_SUM, 0), ADDS);
	rig_equal(rig_counter(&rig->ep, "nic_refusals"), 1);
}

RIG_TEST_CASE(drivers, no_add_is_repeated_on_the_word_of_an_unknown_one, refuse_behind_silent_adds,
	      ON("irdma", "WEFT_LAB_VENDOR=unknown " SHORT_TIMEOUT))
RIG_TEST_CASE(drivers, no_add_is_repeated_on_the_word_of_bnxt_re, refuse_behind_silent_adds,
	      ON("bnxt_re", SHORT_TIMEOUT), .arg = "it tells its PSN")

RIG_TEST_ALL(drivers, a_region_closes_only_after_irdma_has_heard_of_it,
	     ON("irdma", "FI_WEFT_TIMEOUT=1h"))
{
	enum {
		BASE,
		CLOSING,
		CLOSED,
		KEY = 77
	};
	struct rig_remote to = *rig->remote;
	struct rig_region region;
	uint64_t fetched;

	if (rig->rank) {
		rig_region_open(&region, &rig->ep, (struct rig_region_options){ 4096, .key = KEY });
		rig->board[BASE] = region.base;
		rig_barrier(rig);
		rig_barrier(rig);
		rig->board[CLOSING] = true;
		rig_region_close(&region);
		rig->board[CLOSED] = true;
		return;
	}
	rig_barrier(rig);
	to.base = rig->board[BASE];
	to.key = KEY;
	lab_borrow((struct lab_word){ &rig->ep, &to, 0 });
	interposer_hold_completions(true);
	rig_barrier(rig);
	rig_await(rig->board[CLOSING]);
	/* Time for a close that does not wait. */
	usleep(100000);
	lab_post_add_one((struct lab_word){ &rig->ep, &to, 0 }, &fetched);
	rig_true(!rig->board[CLOSED]);
	interposer_hold_completions(false);
	rig_done(&rig->ep, &fetched);
	rig_await(rig->board[CLOSED]);
	rig_equal(rig_counter(&rig->ep, "nic_refusals"), 0);
}

RIG_TEST(drivers, rc_keeps_no_queue_pair_of_bnxt_re_for_reuse, ON("bnxt_re", "FI_WEFT_TIMEOUT=1h"))
{
	uint32_t fetched;

	lab_read(lab_word(rig, 0));
	rig_equal(interposer_break_peers(), 1);
	lab_post_add_one32(lab_word(rig, 0), &fetched);
	rig_done(&rig->ep, &fetched);
	rig_equal(rig_counter(&rig->ep, "qp_destroyed"), 1);
}

static void break_datagrams(struct rig *rig, void *unused)
{
	rig_equal(interposer_break_datagrams(), 1);
}

static void replace_each_datagram_queue_pair(struct rig *rig)
{
	uint64_t fetched[8];

	if (rig->rank)
		return;
	rig_equal(lab_read(lab_word(rig, 0)), 0);
	/* This side, the other, and both. */
	for (uint64_t round = 1; round <= 3; round++) {
		uint64_t reconnects = rig_counter(&rig->ep, "reconnects");

		if (round & 2)
			rig_call(rig, rig->target, break_datagrams, NULL, 0);
		for (size_t i = 0; i < RIG_COUNT(fetched); i++) {
			if (round & 1 && i == RIG_COUNT(fetched) / 2)
				break_datagrams(rig, NULL);
			lab_post_add_one(lab_word(rig, 0), &fetched[i]);
		}
		rig_drain(&rig->ep, RIG_COUNT(fetched));
		lab_expect_each_once(fetched, RIG_COUNT(fetched), (round - 1) * RIG_COUNT(fetched));
		rig_true(rig_counter(&rig->ep, "reconnects") > reconnects);
	}
	rig_equal(rig_counter(&rig->ep, "qp_resets"), 2);
	rig_equal(rig_remote_counter(rig, rig->target, "qp_resets"), 2);
	rig_equal(rig_counter(&rig->ep, "peers_lost"), 0);
}

/* With that timeout, nothing is mended by waiting. */
RIG_TEST_CASE(drivers, ud_replaces_a_queue_pair_that_refuses_to_start_again,
	      replace_each_datagram_queue_pair,
	      ON("irdma", "WEFT_LAB_VENDOR=unknown FI_WEFT_TIMEOUT=1h " ONLY_UD))
RIG_TEST_CASE(drivers, ud_resets_no_queue_pair_of_bnxt_re, replace_each_datagram_queue_pair,
	      ON("bnxt_re", "FI_WEFT_TIMEOUT=1h " ONLY_UD))

/* The reset fails, then the start of a new queue pair, and then a reset of that works. */
RIG_TEST(drivers, ud_tells_its_peers_of_a_queue_pair_that_started_late,
	 .env = "FI_WEFT_TIMEOUT=1h " ONLY_UD, .ep.window_size = 4096)
{
	lab_write(lab_word(rig, 0), 1);
	interposer_refuse_inits(2);
	break_datagrams(rig, NULL);
	rig_equal(lab_read(lab_word(rig, 0)), 1);
	rig_true(rig_counter(&rig->ep, "reconnects") > 0);
}

RIG_TEST(drivers, with_only_relaxed_keys_peers_write_by_messages, ON("mlx5-relaxed", ""))
{
	struct rig_remote readable = rig_remote_open(
		rig, rig->target,
		(struct rig_region_options){ .size = 4096, .access = FI_REMOTE_READ });

	op_works(&rig->ep, rig->remote);
	op_works(&rig->ep, rig->remote);
	rig_equal(rig_counter(&rig->ep, "peers_rc"), 1);
	rig_equal(rig_counter(&rig->ep, "rma_nic") + rig_counter(&rig->ep, "atomic_nic"), 0);
	for (int i = 0; i < 2; i++)
		rig_equal(lab_read((struct lab_word){ &rig->ep, &readable, 0 }), 0);
	rig_equal(rig_counter(&rig->ep, "rma_nic"), 1);
	rig_remote_close(rig, &readable);
}

RIG_TEST(drivers, an_iova_on_mlx4_agrees_with_its_address_in_any_page, ON("mlx4", ""))
{
	lab_borrow(lab_word(rig, 0));
}

static uint64_t inline_writes(struct rig *rig, size_t size)
{
	static const char bytes[96];
	uint64_t before, count;

	lab_borrow(lab_word(rig, 0));
	before = interposer_peer_counts().inlined;
	lab_post_write(lab_word(rig, 8), bytes, size, FI_TRANSMIT_COMPLETE);
	count = interposer_peer_counts().inlined - before;
	rig_done(&rig->ep, bytes);
	return count;
}

RIG_TEST(drivers, irdma_sends_96_bytes_inline, ON("irdma", ""))
{
	rig_true(inline_writes(rig, 96) > 0);
}

RIG_TEST(drivers, hfi1_works_without_inline_data, ON("hfi1", "WEFT_LAB_ATOMIC_CAP=glob"))
{
	rig_equal(inline_writes(rig, 8), 0);
	op_works(&rig->ep, rig->remote);
}

static void heed_the_memlock_limit(struct rig *rig)
{
	lab_limit_locked_memory(64 * MIB);
}

RIG_TEST(drivers, a_queue_pair_that_cannot_be_pinned_names_the_memlock_limit,
	 ON("mlx5", "FI_WEFT_LINKS=rc,tcp"), .prepare = heed_the_memlock_limit)
{
	uint32_t fetched;

	lab_borrow(lab_word(rig, 0));
	rig_ok(setrlimit(RLIMIT_MEMLOCK, &(struct rlimit){ 4096, 64 * MIB }));
	rig_equal(interposer_break_peers(), 1);
	lab_post_add_one32(lab_word(rig, 8), &fetched);
	rig_await(times_said("out of"));
	rig_equal(times_said("raise ulimit -l"), 1);
	/* Not later: a try that the rising limit overtakes cannot tell why it failed. */
	rig_equal(times_said("max_qp"), 0);
	rig_ok(setrlimit(RLIMIT_MEMLOCK, &(struct rlimit){ 64 * MIB, 64 * MIB }));
	rig_done(&rig->ep, &fetched);
}

RIG_TEST(drivers, a_connection_is_mended_without_a_last_wqe_event,
	 ON("qedr", "WEFT_LAB_VENDOR=unknown"))
{
	uint32_t fetched;

	lab_borrow(lab_word(rig, 0));
	rig_equal(interposer_break_peers(), 1);
	lab_post_add_one32(lab_word(rig, 8), &fetched);
	rig_done(&rig->ep, &fetched);
	lab_borrow(lab_word(rig, 0));
	rig_equal(rig_counter(&rig->ep, "qp_destroyed"), 1);
}

RIG_TEST(drivers, a_claim_of_coherent_atomics_is_tried,
	 .env = "WEFT_LAB_ATOMIC_CAP=glob WEFT_LAB_LOOPBACK=fail", .ep.window_size = 4096)
{
	for (uint64_t i = 0; i < 4; i++)
		rig_equal(lab_fetch(lab_word(rig, 0), FI_SUM, 1), i);
	rig_equal(rig_counter(&rig->ep, "peers_rc"), 1);
	rig_equal(rig_counter(&rig->ep, "atomic_nic"), 0);
}

RIG_TEST(drivers, an_old_kernel_keeps_pinned_pages_from_a_child, .env = "WEFT_LAB_FORK=old",
	 .ep.window_size = 4096)
{
	int ends[2], status;
	pid_t child;

	lab_borrow(lab_word(rig, 0));
	rig_ok(pipe(ends));
	child = fork();
	if (!child)
		_exit(write(ends[1], rig->ep.window.memory, 1) != -1);
	rig_equal(waitpid(child, &status, 0), child);
	rig_equal(status, 0);
	lab_borrow(lab_word(rig, 0));
}

/* As libfabric's own verbs provider does. */
static void make_a_queue(void)
{
	struct ibv_device **devices = ibv_get_device_list(NULL);
	struct ibv_context *context = ibv_open_device(*devices);

	rig_ok(ibv_destroy_cq(ibv_create_cq(context, 1, NULL, NULL, 0)));
	rig_ok(ibv_close_device(context));
	ibv_free_device_list(devices);
}

static long pins_of_an_endpoint(void)
{
	struct rig_ep ep;
	long count;

	lab_open(&ep, 0);
	count = interposer_alive(INTERPOSER_MRS);
	rig_ep_close(&ep);
	return count;
}

RIG_TEST(drivers, an_old_kernel_is_guarded_before_other_providers_start, ALONE,
	 .env = "WEFT_LAB_FORK=old")
{
	struct fi_info *info;

	rig_ok(fi_getinfo(RIG_API_VERSION, NULL, NULL, FI_PROV_ATTR_ONLY, NULL, &info));
	fi_freeinfo(info);
	make_a_queue();
	rig_true(pins_of_an_endpoint() > 0);
}

RIG_TEST(drivers, an_old_kernel_is_left_alone_unless_weft_is_asked_for, ALONE,
	 .env = "WEFT_LAB_FORK=old")
{
	struct fi_info *info;

	unsetenv("FI_PROVIDER");
	rig_ok(fi_getinfo(RIG_API_VERSION, NULL, NULL, 0, NULL, &info));
	fi_freeinfo(info);
	rig_equal(ibv_is_fork_initialized(), IBV_FORK_DISABLED);
}

RIG_TEST(drivers, an_old_kernel_gets_no_verbs_when_it_is_too_late, ALONE,
	 .env = "WEFT_LAB_FORK=old FI_WEFT_LINKS=rc,tcp")
{
	keep_stderr();
	make_a_queue();
	rig_equal(pins_of_an_endpoint(), 0);
	rig_equal(times_said("set RDMAV_FORK_SAFE=1"), 1);
}
