#include <fcntl.h>
#include <signal.h>
#include <sys/mman.h>
#include <unistd.h>
#include "stall.h"

void expect_no_entry(struct rig_ep *ep)
{
	struct fi_cq_err_entry entry;

	for (int i = 0; i < 50; i++) {
		rig_true(!rig_poll(ep, &entry));
		usleep(1000);
	}
}

void expect_mapped(struct rig_ep *ep, const struct rig_remote *to, bool mapped)
{
	/* The rkey may follow the reply to the first. */
	op_flush(ep, to);
	op_flush(ep, to);
	rig_equal(rig_counter(ep, "windows_mapped"), mapped);
}

static void (*volatile on_fault)(void);
static void *trap;

static void handle_fault(int signal)
{
	on_fault();
	on_fault = NULL;
	mprotect(trap, getpagesize(), PROT_READ | PROT_WRITE);
}

void set_trap(void *page, int protection, void (*stalled)(void))
{
	on_fault = stalled;
	trap = page;
	rig_ok(sigaction(SIGSEGV, &(struct sigaction){ .sa_handler = handle_fault }, NULL));
	rig_ok(mprotect(page, getpagesize(), protection));
}

void stall_inside_window(struct rig_ep *ep, const struct rig_remote *mapped, void (*stalled)(void))
{
	struct op op = { OP_READ, .to = mapped, .size = KIB };

	op.result = aligned_alloc(getpagesize(), getpagesize());
	set_trap(op.result, PROT_NONE, stalled);
	op_run(ep, &op);
	rig_check(!on_fault, "the read met no fault");
	free(op.result);
}

/* No instruction fits a word that crosses 16 bytes, so in shared memory it takes the latch. */
void stall_holding_latch(struct rig *rig, void (*stalled)(void))
{
	const struct rig_remote *own = &rig->ep.peer[rig->rank];
	size_t last_page = own->size - getpagesize();
	struct word_op word;

	/* The first access finds out what the region is made of. */
	op_word(&word, OP_WRITE, own, last_page, 0)->form = FORM_INJECT;
	op_post(&rig->ep, &word.op);
	set_trap(own->memory + last_page, PROT_NONE, stalled);
	op_run(&rig->ep, op_word(&word, OP_FETCH, own, last_page + 13, 1));
	rig_check(!on_fault, "the add met no fault");
}

/* This process's flags count against another open file description, and closing that would lower them. */
off_t held_latch(void)
{
	int fd = open("/proc/self/ns/net", O_RDONLY | O_CLOEXEC);
	struct flock lock = { .l_type = F_WRLCK };

	return !fcntl(fd, F_OFD_GETLK, &lock) && lock.l_type != F_UNLCK ? lock.l_start : 0;
}
