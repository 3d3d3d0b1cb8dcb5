/* Real faults of the VM's cable and devices. Its TCP goes over lo, and is not affected. */
#include <signal.h>
#include "rig/lab.h"
#include "rig/network.h"

/* The neighbours are fixed, so that a queue pair can still be connected. */
#define FIX_NEIGHBOURS                                                                  \
	"for i in 0 1; do read -r mac </sys/class/net/cable$i/address;"                 \
	"echo neigh replace 10.77.0.$((i + 1)) lladdr $mac dev cable$((1 - i)); done |" \
	"ip -batch - && "
/* Rank 0 sends through cable0, and the answers come through cable1. */
#define CUT FIX_NEIGHBOURS "tc qdisc add dev cable1 root netem loss 100%%"
#define JOIN "tc qdisc del dev cable1 root"
#define HURRY "tc qdisc del dev cable0 root"
#define RESTORE                                                                       \
	JOIN " 2>/dev/null; " HURRY " 2>/dev/null; ip link set cable1 up mtu 9000 &&" \
	     "{ [ -e /sys/class/infiniband/rxe1 ] || rdma link add rxe1 type rxe netdev cable1; }"

/* All tests share the one cable. */
__attribute__((constructor)) static void run_one_at_a_time(void)
{
	setenv("CRITERION_JOBS", "1", 1);
}

static void insist_on_the_vm(void)
{
	cr_assert(!access("/sys/class/net/cable1", F_OK), "run this in rxe-vm");
	setenv("WEFT_LAB_VENDOR", "true", 1);
}

static void restore(void)
{
	if (!access("/sys/class/net/cable1", F_OK))
		/* NOLINTNEXTLINE(cert-env33-c): the command is a constant. */
		cr_expect(!system(RESTORE));
}

TestSuite(cable, .init = insist_on_the_vm, .fini = restore);

static void prepare(struct rig *rig)
{
	rig_setenv(SHORT_TIMEOUT);
	keep_stderr();
}

static void prepare_with_tcp(struct rig *rig)
{
	prepare(rig);
	setenv("FI_WEFT_LINKS", "rc,tcp", 1);
}

static void expect_tcp(struct rig *rig, const char *diagnosis)
{
	op_works(&rig->ep, rig->remote);
	rig_equal(rig_counter(&rig->ep, "peers_tcp"), 1);
	rig_equal(rig_counter(&rig->ep, "qp_active"), 0);
	rig_equal(times_said(diagnosis), 1);
}

RIG_TEST(cable, a_cut_is_found_by_a_receive_and_the_next_link_takes_over,
	 .prepare = prepare_with_tcp, .ep.caps = ALL_CLASSES | FI_DIRECTED_RECV)
{
	struct rig_ep *ep = &rig->ep;
	uint64_t never;

	lab_borrow(lab_word(rig, 0));
	shell(CUT);
	rig_post(ep, fi_recv(ep->fid, &never, sizeof(never), NULL, rig->remote->addr, &never));
	rig_await(rig_counter(ep, "failovers"));
	op_works(ep, rig->remote);
	rig_equal(rig_counter(ep, "peers_tcp"), 1);
	rig_equal(rig_counter(ep, "peers_lost"), 0);
	rig_equal(times_said("traffic goes on over tcp"), 1);
	rig_ok(fi_cancel(&ep->fid->fid, &never));
	rig_failed(ep, &never, FI_ECANCELED);
}

/* Soft-RoCE would take the repeated write's acknowledgement for the add's answer. */
RIG_TEST(cable, an_add_behind_a_repeated_write_gets_its_answer)
{
	const uint64_t before = 0x600d;
	uint64_t found = 0;

	lab_borrow(lab_word(rig, 0));
	lab_write(lab_word(rig, 0), before);
	shell(CUT);
	lab_post_write(lab_word(rig, WORD), &before, WORD, 0);
	lab_post_add_one(lab_word(rig, 0), &found);
	shell(JOIN);
	rig_drain(&rig->ep, 2);
	rig_equal(found, before);
	rig_equal(rig_counter(&rig->ep, "atomic_nic"), 2);
	rig_equal(peek_word(rig, rig->remote, 0), before + 1);
}

/* The write and the add would leave together, and the cable holds one packet. */
RIG_TEST(cable, a_fenced_add_that_is_lost_is_repeated)
{
	const uint64_t value = 7;
	uint64_t seen, found = 1;

	lab_borrow(lab_word(rig, 0));
	shell(FIX_NEIGHBOURS "tc qdisc add dev cable0 root netem delay 100ms limit 1");
	lab_post_read(lab_word(rig, 0), &seen, WORD);
	lab_post_write(lab_word(rig, WORD), &value, WORD, 0);
	lab_post_add_one(lab_word(rig, 0), &found);
	rig_drain(&rig->ep, 3);
	rig_equal(found, 0);
	rig_equal(rig_counter(&rig->ep, "atomic_nic"), 2);
	rig_equal(peek_word(rig, rig->remote, 0), 1);
}

enum fetching {
	BY_DESCRIPTOR,
	BY_BOUNCE,
	BY_RENDEZVOUS,
};

/* The NIC then repeats a request after 268 ms. */
#define REPEAT_SOONER .env = "FI_WEFT_TIMEOUT=6"

static void send_window(struct rig *rig, void *size)
{
	rig_post(&rig->ep, fi_send(rig->ep.fid, rig->ep.window.memory, *(size_t *)size, NULL,
				   rig->ep.peer[0].addr, NULL));
}

/*
 * The way out is so slow that the write and the read go twice, and the way back carries two packets
 * each time. So the second acknowledgement comes in the middle of the read's answer.
 */
static void spoil_read(struct rig *rig, enum fetching how, size_t size)
{
	const struct rig_remote *from = rig->remote;
	struct rig_ep *ep = &rig->ep;
	uint64_t unexpected = rig_counter(ep, "unexpected");
	char *into = memset(ep->window.memory, 0, size);

	if (how == BY_RENDEZVOUS) {
		rig_call(rig, rig->target, send_window, &size, sizeof(size));
		rig_await(rig_counter(ep, "unexpected") == unexpected + 1);
	}
	lab_borrow(lab_word(rig, from->size - WORD));
	/* Its NIC answers, and the reconnect waits until the cable is sound again. */
	rig_stop(rig, rig->target);
	/* Soft-RoCE would learn of a drop in the outer queue. */
	shell(FIX_NEIGHBOURS "printf 'qdisc add dev %%s\\n' 'cable0 root netem delay 400ms' "
			     "'cable1 root handle 1: netem delay 1ms' "
			     "'cable1 parent 1:1 netem delay 100ms limit 2' | tc -batch -");
	rig_post(ep, fi_inject_write(ep->fid, &size, WORD, from->addr,
				     from->base + from->size - WORD, from->key));
	if (how == BY_RENDEZVOUS)
		rig_post(ep, fi_recv(ep->fid, into, size, NULL, FI_ADDR_UNSPEC, into));
	else
		rig_post(ep, fi_read(ep->fid, into, size,
				     how == BY_DESCRIPTOR ? fi_mr_desc(ep->window.mr) : NULL,
				     from->addr, from->base, from->key, into));
}

static void nap(void)
{
	rig_idle();
	usleep(10000);
}

/* On a busy host a packet may miss its moment. The fault shows by breaking the queue pair. */
static void read_until_spoilt(struct rig *rig, enum fetching how, size_t size)
{
	struct rig_ep *ep = &rig->ep;
	char *expected = rig_alloc(size);

	rig_fill(expected, size, 5);
	rig_poke(rig, rig->remote, 0, expected, size);
	rig_while(!rig_counter(ep, "reconnects")) {
		uint64_t until;

		spoil_read(rig, how, size);
		until = rig_now() + TIMEOUT_SECONDS * RIG_SECOND;
		while (rig_counter(ep, "qp_active") && rig_now() < until)
			nap();
		shell(HURRY " && " JOIN);
		rig_resume(rig, rig->target);
		rig_done(ep, ep->window.memory);
		rig_same(ep->window.memory, expected, size);
	}
	free(expected);
}

RIG_TEST(cable, a_zero_copy_read_behind_a_repeated_write_gets_its_data, REPEAT_SOONER)
{
	read_until_spoilt(rig, BY_DESCRIPTOR, 64 * KIB);
}

RIG_TEST(cable, a_copied_read_behind_a_repeated_write_gets_its_data, REPEAT_SOONER)
{
	read_until_spoilt(rig, BY_BOUNCE, 8 * KIB);
}

/* The first packet has half of the last word. */
RIG_TEST(cable, an_odd_read_behind_a_repeated_write_gets_its_data, REPEAT_SOONER)
{
	read_until_spoilt(rig, BY_BOUNCE, 4 * KIB + 4);
}

RIG_TEST(cable, a_rendezvous_behind_a_repeated_write_gets_its_data, REPEAT_SOONER,
	 .ep.caps = ALL_CLASSES)
{
	read_until_spoilt(rig, BY_RENDEZVOUS, 256 * KIB);
	rig_true(rig_counter(&rig->ep, "rendezvous_nic") > 0);
}

/* The ports have been queried by then, so weft takes their MTU for 4096. */
RIG_TEST(cable, a_path_that_carries_only_small_packets_is_not_used, .prepare = prepare_with_tcp)
{
	shell("ip link set cable1 mtu 1500");
	expect_tcp(rig, "only small packets cross");
	rig_equal(rig_counter(&rig->ep, "peers_rc"), 0);
}

/* Tries one operation of each kind. */
static int count_errors(struct rig_ep *ep, const struct rig_remote *to)
{
	int errors = 0;
	struct word_op words[OP_KINDS];

	for (enum op_kind kind = 0; kind < OP_KINDS; kind++)
		op_post(ep, op_word(&words[kind], kind, to, 0, 1));
	for (int i = 0; i < OP_KINDS; i++)
		errors += rig_next(ep).err != 0;
	return errors;
}

RIG_TEST(cable, a_port_that_is_down_gives_errors_and_works_once_it_is_up, .prepare = prepare)
{
	struct word_op read;
	uint64_t looped;

	lab_borrow(lab_word(rig, 0));
	shell("ip link set cable1 down");
	rig_equal(count_errors(&rig->ep, rig->remote), OP_KINDS);
	shell("ip link set cable1 up");
	/* The kernel gives the port its GIDs back in its own time. */
	op_post(&rig->ep, op_word(&read, OP_READ, rig->remote, 0, 0));
	rig_wait_for("a read that succeeds", rig_next(&rig->ep).err)
		op_post(&rig->ep, &read.op);
	lab_borrow(lab_word(rig, 0));
	/* The target's loopback was connected before the port went down. */
	looped = rig_remote_counter(rig, rig->target, "atomic_loopback");
	lab_fetch(lab_word(rig, 0), FI_BOR, 1);
	rig_equal(rig_remote_counter(rig, rig->target, "atomic_loopback") - looped, 1);
}

static bool has_verbs_node(void)
{
	return !access("/sys/class/infiniband_verbs/uverbs1", F_OK);
}

/*
 * Linux cannot take Soft-RoCE away from a process: the removal waits until the device is closed.
 * So its interface goes down as well.
 */
static void remove_device(struct rig *rig)
{
	struct rig_remote windows[2];
	struct rig_ep eps[2];

	for (int i = 0; i < 2; i++)
		lab_open(&eps[i], i);
	for (int i = 0; i < 2; i++) {
		windows[i] = rig_insert_ep(&eps[i], &eps[!i]);
		lab_borrow((struct lab_word){ &eps[i], &windows[i], 0 });
	}
	rig_true(has_verbs_node());
	shell("rdma link delete rxe1 &");
	rig_while(has_verbs_node())
		usleep(10000);
	shell("ip link set cable1 down");
	for (int i = 0; i < 2; i++)
		rig_equal(count_errors(&eps[i], &windows[i]), OP_KINDS);
	for (int i = 0; i < 2; i++)
		rig_ep_close(&eps[i]);
	for (enum interposer_object kind = INTERPOSER_MRS; kind < INTERPOSER_OBJECT_KINDS; kind++)
		rig_equal(interposer_alive(kind), 0);
}

Test(cable, a_device_that_is_removed_gives_errors_and_can_be_closed)
{
	rig_run(&(struct rig_options){ ALONE, .prepare = prepare }, remove_device);
	/* libfabric's own providers may keep the device open until the rank has ended. */
	for (int i = 0; i < 6000 && !access("/sys/class/infiniband/rxe1", F_OK); i++)
		usleep(10000);
	cr_assert(access("/sys/class/infiniband/rxe1", F_OK), "the removal did not finish");
}
