#include <signal.h>
#include <sys/mman.h>
#include <unistd.h>
#include "common.h"

__attribute__((constructor)) static void choose_link(void)
{
	setenv("WEFT_TEST_LINK", "shm", 1);
}

void await_word(const _Atomic uint64_t *word, uint64_t value)
{
	while (*word < value)
		rig_idle();
}

void expect_mapped(struct rig_ep *ep, const struct rig_remote *to, bool mapped)
{
	/* The description may follow the reply to the first. */
	op_flush(ep, to);
	op_flush(ep, to);
	rig_equal(rig_counter(ep, "windows_mapped"), mapped);
}

static void (*on_fault)(void);

static void handle_fault(int signal)
{
	on_fault();
}

static void set_trap(void *page, void (*stalled)(void))
{
	on_fault = stalled;
	rig_ok(sigaction(SIGSEGV, &(struct sigaction){ .sa_handler = handle_fault }, NULL));
	rig_ok(mprotect(page, getpagesize(), PROT_NONE));
}

void stall_inside_window(struct rig_ep *ep, const struct rig_remote *mapped, void (*stalled)(void))
{
	struct op op = { OP_READ, .to = mapped, .size = KIB };

	op.result = aligned_alloc(getpagesize(), getpagesize());
	set_trap(op.result, stalled);
	op_post(ep, &op);
	rig_fail("the read did not happen inside the call");
}

/* No instruction fits a misaligned word, so in shared memory it takes the lock. */
void stall_holding_host_lock(struct rig *rig, void (*stalled)(void))
{
	const struct rig_remote *own = &rig->ep.peer[rig->rank];
	size_t last_page = own->size - getpagesize();
	struct word_op word;

	set_trap(own->memory + last_page, stalled);
	op_post(&rig->ep, op_word(&word, OP_FETCH, own, last_page + 1, 1));
	rig_fail("the add did not happen inside the call");
}
