/* The trial of a link: connecting, and each protocol. */
#include <complex.h>
#include <sched.h>
#include <sys/mman.h>
#include "rig/trial.h"

#define CAPS (FI_TAGGED | FI_RMA | FI_ATOMIC)
#define SMALL ((size_t)1000)
#define LARGE ((size_t)300032)
/* Each try has bytes of its own, since one that has failed may still take effect. */
#define REGION_SIZE (4 * MIB)
#define SHARED_SIZE (64 * KIB)
#define TRIES_MAX 128

/* One operation, and its context. */
struct
try {
	struct op op;
	bool ended;
	int err;
	const uint64_t *sum; /* a word that it adds one to */
};

struct region {
	struct fid_mr *mr;
	struct rig_remote remote;
	size_t used;
};

static struct rig_ep sides[2], *caller = &sides[0], *answerer;
static fi_addr_t to_answerer, to_caller;
static struct try tries[TRIES_MAX];
static size_t try_count;
static char pattern[LARGE], arrived[LARGE];
static uint64_t ones[LARGE / WORD];
static char *private_memory, *shared_memory, *nameless_memory;

/* Once in a process, and before any census. */
static void make_memory(void)
{
	int file = memfd_create("window", 0);

	rig_ok(ftruncate(file, SHARED_SIZE));
	shared_memory = mmap(NULL, SHARED_SIZE, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
	private_memory =
		mmap(NULL, REGION_SIZE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	nameless_memory =
		mmap(NULL, SHARED_SIZE, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	rig_true(shared_memory != MAP_FAILED && private_memory != MAP_FAILED &&
		 nameless_memory != MAP_FAILED);
	rig_fill(pattern, sizeof(pattern), 1);
	for (size_t i = 0; i < RIG_COUNT(ones); i++)
		ones[i] = 1;
}

static void open_region(struct region *region, char *memory, size_t size, uint64_t key)
{
	*region = (struct region){
		.remote = { .addr = to_answerer, .key = key, .size = size, .memory = memory }
	};
	OPEN(region->mr, fi_mr_reg(answerer->domain, memory, size, FI_REMOTE_READ | FI_REMOTE_WRITE,
				   0, key, 0, &region->mr, NULL));
}

static struct try *new_try(void)
{
	rig_true(try_count < TRIES_MAX);
	tries[try_count] = (struct try){ 0 };
	return &tries[try_count++];
}

static void take_entries(struct rig_ep *ep)
{
	struct fi_cq_err_entry entry;

	while (rig_poll(ep, &entry)) {
		struct try *try = entry.op_context;

		rig_check(try >= tries && try < tries + try_count, "an entry is nobody's");
		rig_check(!try->ended, "an operation ended a second time, with %d", entry.err);
		try->ended = true;
		try->err = -entry.err;
	}
}

/* Unless both are polled, weft's thread does the answering. */
static void poll_sides(bool both)
{
	take_entries(caller);
	if (both)
		take_entries(answerer);
	if (trial.on_idle)
		trial.on_idle();
	sched_yield();
}

static int outcome(const struct try *try, bool both)
{
	rig_while(!try->ended)
		poll_sides(both);
	return try->err;
}

/* An operation that is refused has ended, and must get no entry. */
static void posted(struct try *try, ssize_t result)
{
	try->ended = result != 0;
	try->err = (int)result;
}

static struct try *post_send(struct rig_ep *from, size_t size, uint64_t tag)
{
	struct try *try = new_try();
	struct iovec bytes = { pattern, size };
	struct fi_msg_tagged message = { .msg_iov = &bytes,
					 .iov_count = 1,
					 .addr = from == caller ? to_answerer : to_caller,
					 .tag = tag,
					 .context = try };

	posted(try, fi_tsendmsg(from->fid, &message, FI_COMPLETION | FI_TRANSMIT_COMPLETE));
	return try;
}

static struct try *post_receive(struct rig_ep *at, uint64_t tag)
{
	struct try *try;

	do {
		try = new_try();
		posted(try, fi_trecv(at->fid, arrived, LARGE, NULL, FI_ADDR_UNSPEC, tag, 0, try));
	} while (trial_failed("fi_trecv", try->err));
	return try;
}

static int try_message(struct rig_ep *from, struct rig_ep *to, size_t size, bool expected)
{
	uint64_t tag = try_count, kept = rig_counter(to, "unexpected");
	struct try *send, *receive = NULL;

	memset(arrived, 0, size);
	if (expected)
		receive = post_receive(to, tag);
	send = post_send(from, size, tag);
	rig_while(!receive) {
		poll_sides(true);
		if (send->ended || rig_counter(to, "unexpected") != kept)
			receive = post_receive(to, tag);
	}
	if (RIG_HERE(outcome(send, true)))
		while (trial_failed("fi_cancel", fi_cancel(&to->fid->fid, receive)))
			;
	if (!RIG_HERE(outcome(receive, true)))
		rig_same(arrived, pattern, size);
	return send->err ?: receive->err;
}

static void message(const char *step, struct rig_ep *from, size_t size, bool expected)
{
	struct rig_ep *to = from == caller ? answerer : caller;

	hook_step(step);
	while (trial_failed("a message", try_message(from, to, size, expected)))
		;
}

static int try_access(struct region *region, struct op op, bool both)
{
	char *there = region->remote.memory + region->used;
	struct try *try = new_try();

	op.to = &region->remote;
	op.offset = region->used;
	op.source = op.kind == OP_WRITE ? pattern : (char *)ones;
	op.result = arrived;
	region->used += (op.size + 63) / 64 * 64;
	rig_true(region->used <= region->remote.size);
	memset(arrived, 0xff, op.size);
	if (op.kind == OP_READ)
		memcpy(there, pattern, op.size);
	else
		memset(there, 0, op.size);
	if (op.kind == OP_FETCH && op.datatype == FI_UINT64)
		try->sum = (uint64_t *)there;
	op.flags = FI_COMPLETION | FI_DELIVERY_COMPLETE;
	op.form = FORM_MSG;
	try->op = op;
	posted(try, op_call(caller, &try->op));
	if (RIG_HERE(outcome(try, both)))
		return try->err;

	if (op.kind == OP_READ)
		rig_same(arrived, pattern, op.size);
	else if (op.datatype != FI_LONG_DOUBLE_COMPLEX)
		rig_same(there, op.source, op.size);
	for (size_t i = 0; op.kind == OP_FETCH && i < op.size; i += 2 * WORD)
		rig_equal(*(uint64_t *)(arrived + i), 0);
	return 0;
}

static void use(const char *step, struct region *region, struct op op, bool both)
{
	hook_step(step);
	while (trial_failed("an access", try_access(region, op, both)))
		;
}

#define RMA(verb, bytes) ((struct op){ .kind = (verb), .size = (bytes) })
#define ATOMIC(type, operation, bytes) \
	((struct op){ .kind = OP_FETCH, .datatype = (type), .op = (operation), .size = (bytes) })

static void use_private_memory(struct region *region)
{
	use("first write", region, RMA(OP_WRITE, SMALL), false);
	use("large write", region, RMA(OP_WRITE, LARGE), true);
	use("small read", region, RMA(OP_READ, SMALL), true);
	use("large read", region, RMA(OP_READ, LARGE), false);
	use("first add", region, ATOMIC(FI_UINT64, FI_SUM, WORD), false);
	use("add", region, ATOMIC(FI_UINT64, FI_SUM, WORD), true);
	use("or", region, ATOMIC(FI_UINT64, FI_BOR, WORD), true);
	use("array", region, ATOMIC(FI_UINT32, FI_SUM, LARGE), true);
}

static void use_shared_memory(struct region *region)
{
	use("first shared read", region, RMA(OP_READ, SMALL), false);
	use("shared write", region, RMA(OP_WRITE, SMALL), true);
	use("shared add", region, ATOMIC(FI_UINT64, FI_SUM, WORD), true);
	use("add under the host lock", region,
	    ATOMIC(FI_LONG_DOUBLE_COMPLEX, FI_SUM, sizeof(long double complex)), true);
}

static void use_closed_region(struct region *region)
{
	int err;

	hook_step("closed region");
	trial_close(&region->mr->fid);
	do {
		err = try_access(region, RMA(OP_WRITE, SMALL), true);
		rig_check(err, "a write to a closed region succeeded");
	} while (err != -FI_EKEYREJECTED && trial_failed("a refused write", err));
}

/* With no fault, the trial must take the paths that it is meant to sweep. */
static void check_paths(void)
{
	rig_true(rig_counter(caller, rig_peers_counter(trial.link)) > 0);
	rig_true(rig_counter(caller, "send_eager") > 0);
	rig_true(rig_counter(caller, "send_rendezvous") > 0);
	rig_true(rig_counter(answerer, "unexpected") >= 2);
	if (trial.link == RIG_SHM)
		rig_true(rig_counter(caller, "windows_mapped") == 2);
	if (trial.single_copy)
		rig_true(rig_counter(answerer, "single_copies") > 0);
	if (trial.link == RIG_RC)
		rig_true(rig_counter(caller, "rma_nic") &&
			 (rig_on_iwarp() || rig_counter(caller, "atomic_nic")));
}

void trial_transfers(void)
{
	struct fi_info *manual, *automatic;
	struct region private, shared, nameless;

	if (!private_memory)
		make_memory();
	try_count = 0;
	hook_step("getinfo");
	manual = trial_getinfo(&(struct rig_ep_options){ .caps = CAPS }, NULL, 0);
	automatic = trial_getinfo(
		&(struct rig_ep_options){ .caps = CAPS, .progress = FI_PROGRESS_AUTO }, NULL, 0);
	hook_step("open the caller");
	trial_open_side(caller, manual);
	hook_step("open the answerer");
	answerer = trial.link == RIG_SELF ? caller : &sides[1];
	if (answerer != caller)
		trial_open_side(answerer, automatic->next ?: automatic);
	to_answerer = trial_insert(caller->av, answerer->fid);
	to_caller = trial_insert(answerer->av, caller->fid);
	open_region(&private, private_memory, REGION_SIZE, 1);
	open_region(&shared, shared_memory, SHARED_SIZE, 2);
	open_region(&nameless, nameless_memory, SHARED_SIZE, 3);

	message("connect", caller, SMALL, true);
	message("unexpected eager", caller, SMALL, false);
	message("rendezvous", caller, LARGE, true);
	message("unexpected rendezvous", caller, LARGE, false);
	message("back", answerer, SMALL, true);
	use_private_memory(&private);
	use_shared_memory(&shared);
	use("first read with no file", &nameless, RMA(OP_READ, SMALL), true);
	use("write with no file", &nameless, RMA(OP_WRITE, SMALL), true);
	use_closed_region(&private);

	/* This also brings out any entry too many. */
	message("last", caller, SMALL, true);
	for (size_t i = 0; i < try_count; i++)
		if (tries[i].sum)
			rig_check(*tries[i].sum <= 1, "an add took effect twice");
	if (!trial.struck())
		check_paths();
	trial.fell_to_tcp = rig_counter(caller, "peers_tcp") > 0;
	hook_step("close");
	trial_close(&caller->fid->fid);
}
