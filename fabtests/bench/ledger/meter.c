#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>
#include <infiniband/verbs.h>

#include "meter.h"

enum {
	IN_FLIGHT_MAX = 1 << 14,
	/* A library that waits inside a call gets its completion after so many polls. */
	HIDDEN_POLLS = 64,
	/* The kernel repeats a counter's value until its next tick, even with a lifespan of 0. */
	TICK = 4100,
	PORT_WIDTH_4X = 2,
	PORT_SPEED_HDR = 64,
};

/* For each event that is still to be polled, oldest first, the trips after which it happens. */
struct arrivals {
	_Atomic unsigned int head, tail;
	unsigned int trips[IN_FLIGHT_MAX];
};

_Atomic uint64_t meter[METER_COUNTS];
int meter_side;
unsigned int meter_trips;
_Thread_local uint32_t meter_outside;

static struct arrivals *messages; /* to each side, shared by all ranks */
static struct arrivals answers;
static unsigned int last_start, last_fetch;
static bool signals_all;
static _Thread_local bool hides, fetching;
static _Thread_local int hidden;

/* The driver's functions. Both devices have the same. */
static struct ibv_context_ops real_ops;
static struct verbs_context real_context;
static struct ibv_qp_ex real_qp;
static struct ibv_cq_ex real_cq;
__attribute__((used)) static void *(*real_memmove)(void *, const void *, size_t);

/*
 * Calls the function in %r11, and adds its instructions and the 11 that lie around the two rdtsc to
 * meter_outside. It is in assembly so that this number is known. Calls may nest.
 */
__asm__(".text; outside: push %rbx; mov %rdx, %r10; rdtsc;"
	"mov %eax, %ebx; sub %fs:meter_outside@tpoff, %ebx; mov %r10, %rdx;"
	"call *%r11;"
	"mov %rax, %r10; rdtsc;"
	"sub %ebx, %eax; add $11, %eax; mov %eax, %fs:meter_outside@tpoff;"
	"mov %r10, %rax; pop %rbx; ret");

/* Defines a symbol that calls the function through `outside`. */
#define OUTSIDE(symbol, function)                                                  \
	__attribute__((used)) static void *symbol##_body = function;               \
	__asm__(".text; .globl " #symbol "; .type " #symbol ", @function;" #symbol \
		": mov " #symbol "_body(%rip), %r11; jmp outside")

/* The same for a member of one of the driver's tables. With NULL, the driver's function is called. */
#define MEMBER(name, function)   \
	void meter_##name(void); \
	OUTSIDE(meter_##name, function)

#define HOOK(table, real, name)                                          \
	if ((table)->name) {                                             \
		(real).name = (table)->name;                             \
		if (!meter_##name##_body)                                \
			meter_##name##_body = (table)->name;             \
		(table)->name = (__typeof__((table)->name))meter_##name; \
	}

#define REAL(name, version) ((__typeof__(&(name)))dlvsym(RTLD_NEXT, #name, version))

static unsigned int later(unsigned int a, unsigned int b)
{
	return a > b ? a : b;
}

static void expect(struct arrivals *arrivals, unsigned int trips)
{
	arrivals->trips[arrivals->tail++ % IN_FLIGHT_MAX] = trips;
}

static void count_completion(enum ibv_wc_opcode opcode)
{
	struct arrivals *arrivals = opcode & IBV_WC_RECV ? &messages[meter_side] : &answers;

	meter[METER_POLLED]++;
	if (arrivals->head != arrivals->tail)
		meter_trips = later(meter_trips, arrivals->trips[arrivals->head++ % IN_FLIGHT_MAX]);
}

static void count_request(enum ibv_wr_opcode opcode, unsigned int flags)
{
	bool is_local = opcode == IBV_WR_BIND_MW || opcode == IBV_WR_LOCAL_INV;

	meter[METER_REQUESTS]++;
	last_start = later(later(last_start, meter_trips), flags & IBV_SEND_FENCE ? last_fetch : 0);
	fetching = opcode == IBV_WR_RDMA_READ || opcode == IBV_WR_ATOMIC_FETCH_AND_ADD ||
		   opcode == IBV_WR_ATOMIC_CMP_AND_SWP;
	if (fetching)
		last_fetch = last_start + 2;
	else if (!is_local && opcode != IBV_WR_RDMA_WRITE)
		expect(&messages[!meter_side], last_start + 1);
	if (signals_all || flags & IBV_SEND_SIGNALED)
		expect(&answers, last_start + (is_local ? 0 : 2));
}

/* Of the last request. */
static void count_bytes(uint64_t length)
{
	meter[fetching ? METER_FETCHED : METER_SENT] += length;
	if (length > meter[METER_LONGEST])
		meter[METER_LONGEST] = length;
}

static void count_list(const struct ibv_sge *list, size_t count)
{
	uint64_t length = 0;

	while (count--)
		length += list[count].length;
	count_bytes(length);
}

static void count_doorbell(void)
{
	meter[METER_DOORBELLS]++;
	hidden = hides ? HIDDEN_POLLS : 0;
}

static bool is_hidden(void)
{
	return hidden && hidden--;
}

static int post_send(struct ibv_qp *qp, struct ibv_send_wr *first, struct ibv_send_wr **bad)
{
	int err = real_ops.post_send(qp, first, bad);

	for (struct ibv_send_wr *wr = first; wr && !(err && wr == *bad); wr = wr->next) {
		count_request(wr->opcode, wr->send_flags);
		count_list(wr->sg_list, wr->num_sge);
	}
	if (!err || *bad != first)
		count_doorbell();
	return err;
}

/* Soft-RoCE passes on the kernel's flag for an invalidation, which libibverbs takes for another. */
static unsigned int as_on_a_nic(unsigned int flags)
{
	return flags & IBV_WC_IP_CSUM_OK ? flags ^ (IBV_WC_IP_CSUM_OK | IBV_WC_WITH_INV) : flags;
}

static int poll_cq(struct ibv_cq *cq, int entries, struct ibv_wc *wc)
{
	int polled = is_hidden() ? 0 : real_ops.poll_cq(cq, entries, wc);

	for (int i = 0; i < polled; i++) {
		count_completion(wc[i].opcode);
		wc[i].wc_flags = as_on_a_nic(wc[i].wc_flags);
	}
	return polled;
}

static struct ibv_mw *alloc_mw(struct ibv_pd *pd, enum ibv_mw_type type)
{
	meter[METER_REGISTRATIONS]++;
	return real_ops.alloc_mw(pd, type);
}

static int bind_mw(struct ibv_qp *qp, struct ibv_mw *mw, struct ibv_mw_bind *bind)
{
	count_request(IBV_WR_BIND_MW, bind->send_flags);
	count_doorbell();
	return real_ops.bind_mw(qp, mw, bind);
}

MEMBER(post_send, post_send);
MEMBER(poll_cq, poll_cq);
MEMBER(alloc_mw, alloc_mw);
MEMBER(bind_mw, bind_mw);
MEMBER(dealloc_mw, NULL);
MEMBER(post_recv, NULL);
MEMBER(post_srq_recv, NULL);
MEMBER(req_notify_cq, NULL);

/* None of these has more than four further arguments, and all come in integer registers. */
#define REQUEST(name, opcode)                                                  \
	static void name(struct ibv_qp_ex *qp, long a, long b, long c, long d) \
	{                                                                      \
		count_request(opcode, qp->wr_flags);                           \
		((__typeof__(&(name)))(void *)real_qp.name)(qp, a, b, c, d);   \
	}                                                                      \
	MEMBER(name, name)

REQUEST(wr_atomic_cmp_swp, IBV_WR_ATOMIC_CMP_AND_SWP);
REQUEST(wr_atomic_fetch_add, IBV_WR_ATOMIC_FETCH_AND_ADD);
REQUEST(wr_bind_mw, IBV_WR_BIND_MW);
REQUEST(wr_local_inv, IBV_WR_LOCAL_INV);
REQUEST(wr_rdma_read, IBV_WR_RDMA_READ);
REQUEST(wr_rdma_write, IBV_WR_RDMA_WRITE);
REQUEST(wr_rdma_write_imm, IBV_WR_RDMA_WRITE_WITH_IMM);
REQUEST(wr_send, IBV_WR_SEND);
REQUEST(wr_send_imm, IBV_WR_SEND_WITH_IMM);
REQUEST(wr_send_inv, IBV_WR_SEND_WITH_INV);

static void wr_set_sge(struct ibv_qp_ex *qp, uint32_t lkey, uint64_t address, uint32_t length)
{
	count_bytes(length);
	real_qp.wr_set_sge(qp, lkey, address, length);
}

static void wr_set_sge_list(struct ibv_qp_ex *qp, size_t count, const struct ibv_sge *list)
{
	count_list(list, count);
	real_qp.wr_set_sge_list(qp, count, list);
}

static void wr_set_inline_data(struct ibv_qp_ex *qp, void *data, size_t length)
{
	count_bytes(length);
	real_qp.wr_set_inline_data(qp, data, length);
}

static void wr_set_inline_data_list(struct ibv_qp_ex *qp, size_t count,
				    const struct ibv_data_buf *list)
{
	uint64_t length = 0;

	for (size_t i = 0; i < count; i++)
		length += list[i].length;
	count_bytes(length);
	real_qp.wr_set_inline_data_list(qp, count, list);
}

static int wr_complete(struct ibv_qp_ex *qp)
{
	count_doorbell();
	return real_qp.wr_complete(qp);
}

MEMBER(wr_set_sge, wr_set_sge);
MEMBER(wr_set_sge_list, wr_set_sge_list);
MEMBER(wr_set_inline_data, wr_set_inline_data);
MEMBER(wr_set_inline_data_list, wr_set_inline_data_list);
MEMBER(wr_complete, wr_complete);
MEMBER(wr_start, NULL);
MEMBER(wr_set_ud_addr, NULL);

static int count_current(struct ibv_cq_ex *cq, int err)
{
	if (!err)
		count_completion(real_cq.read_opcode(cq));
	return err;
}

static int start_poll(struct ibv_cq_ex *cq, struct ibv_poll_cq_attr *attr)
{
	return is_hidden() ? ENOENT : count_current(cq, real_cq.start_poll(cq, attr));
}

static int next_poll(struct ibv_cq_ex *cq)
{
	return count_current(cq, real_cq.next_poll(cq));
}

static unsigned int read_wc_flags(struct ibv_cq_ex *cq)
{
	return as_on_a_nic(real_cq.read_wc_flags(cq));
}

MEMBER(start_poll, start_poll);
MEMBER(next_poll, next_poll);
MEMBER(read_wc_flags, read_wc_flags);
MEMBER(end_poll, NULL);
MEMBER(read_opcode, NULL);
MEMBER(read_byte_len, NULL);
MEMBER(read_imm_data, NULL);
MEMBER(read_qp_num, NULL);

struct ibv_qp *ibv_create_qp(struct ibv_pd *pd, struct ibv_qp_init_attr *attr)
{
	signals_all = attr->sq_sig_all;
	return REAL(ibv_create_qp, "IBVERBS_1.1")(pd, attr);
}

static struct ibv_qp *create_qp_ex(struct ibv_context *context, struct ibv_qp_init_attr_ex *attr)
{
	struct ibv_qp *made = real_context.create_qp_ex(context, attr);
	struct ibv_qp_ex *qp = made ? ibv_qp_to_qp_ex(made) : NULL;

	signals_all = attr->sq_sig_all;
	if (!qp)
		return made;
	HOOK(qp, real_qp, wr_atomic_cmp_swp);
	HOOK(qp, real_qp, wr_atomic_fetch_add);
	HOOK(qp, real_qp, wr_bind_mw);
	HOOK(qp, real_qp, wr_local_inv);
	HOOK(qp, real_qp, wr_rdma_read);
	HOOK(qp, real_qp, wr_rdma_write);
	HOOK(qp, real_qp, wr_rdma_write_imm);
	HOOK(qp, real_qp, wr_send);
	HOOK(qp, real_qp, wr_send_imm);
	HOOK(qp, real_qp, wr_send_inv);
	HOOK(qp, real_qp, wr_set_sge);
	HOOK(qp, real_qp, wr_set_sge_list);
	HOOK(qp, real_qp, wr_set_inline_data);
	HOOK(qp, real_qp, wr_set_inline_data_list);
	HOOK(qp, real_qp, wr_set_ud_addr);
	HOOK(qp, real_qp, wr_start);
	HOOK(qp, real_qp, wr_complete);
	return made;
}

static struct ibv_cq_ex *create_cq_ex(struct ibv_context *context, struct ibv_cq_init_attr_ex *attr)
{
	struct ibv_cq_ex *cq = real_context.create_cq_ex(context, attr);

	if (!cq)
		return NULL;
	HOOK(cq, real_cq, start_poll);
	HOOK(cq, real_cq, next_poll);
	HOOK(cq, real_cq, end_poll);
	HOOK(cq, real_cq, read_opcode);
	HOOK(cq, real_cq, read_byte_len);
	HOOK(cq, real_cq, read_imm_data);
	HOOK(cq, real_cq, read_qp_num);
	HOOK(cq, real_cq, read_wc_flags);
	return cq;
}

/* UCX chooses its protocols by the port's speed, so the port claims the model's 200 Gb/s. */
static int query_port(struct ibv_context *context, uint8_t number, struct ibv_port_attr *attr,
		      size_t size)
{
	int err = real_context.query_port(context, number, attr, size);
	/* Later versions of the structure end with a wider field for the speed. */
	size_t known = offsetof(struct ibv_port_attr, port_cap_flags2) + sizeof(uint16_t);

	attr->active_width = PORT_WIDTH_4X;
	attr->active_speed = PORT_SPEED_HDR;
	if (size > known)
		memset((char *)attr + known, 0, size - known);
	return err;
}

/* No packet is lost here, so weft need not know Soft-RoCE, and takes the path that it takes on a NIC. */
int ibv_query_device(struct ibv_context *context, struct ibv_device_attr *attr)
{
	int err = REAL(ibv_query_device, "IBVERBS_1.1")(context, attr);

	attr->vendor_id = 0x02c9; /* mlx5 */
	return err;
}

struct ibv_context *ibv_open_device(struct ibv_device *device)
{
	struct ibv_context *context = REAL(ibv_open_device, "IBVERBS_1.1")(device);
	struct verbs_context *extended = context ? verbs_get_ctx(context) : NULL;

	if (!extended)
		return context;
	HOOK(&context->ops, real_ops, post_send);
	HOOK(&context->ops, real_ops, poll_cq);
	HOOK(&context->ops, real_ops, alloc_mw);
	HOOK(&context->ops, real_ops, bind_mw);
	HOOK(&context->ops, real_ops, dealloc_mw);
	HOOK(&context->ops, real_ops, post_recv);
	HOOK(&context->ops, real_ops, post_srq_recv);
	HOOK(&context->ops, real_ops, req_notify_cq);
	real_context = *extended;
	extended->create_qp_ex = create_qp_ex;
	extended->create_cq_ex = create_cq_ex;
	extended->query_port = query_port;
	return context;
}

static struct ibv_mr *reg_mr_iova(struct ibv_pd *pd, void *address, size_t length, uint64_t iova,
				  unsigned int access)
{
	meter[METER_REGISTRATIONS]++;
	meter[METER_REGISTERED] += length;
	return REAL(ibv_reg_mr_iova2, "IBVERBS_1.8")(pd, address, length, iova, access);
}

static struct ibv_mr *reg_mr(struct ibv_pd *pd, void *address, size_t length, unsigned int access)
{
	return reg_mr_iova(pd, address, length, (uintptr_t)address, access);
}

static int dereg_mr(struct ibv_mr *mr)
{
	return REAL(ibv_dereg_mr, "IBVERBS_1.1")(mr);
}

OUTSIDE(ibv_reg_mr, reg_mr);
OUTSIDE(ibv_reg_mr_iova, reg_mr_iova);
OUTSIDE(ibv_reg_mr_iova2, reg_mr_iova);
OUTSIDE(ibv_dereg_mr, dereg_mr);

static void *long_copy(void *to, const void *from, size_t length)
{
	meter[METER_COPIED] += length;
	return real_memmove(to, from, length);
}

/* A copy that does not come here, such as an inline loop, shows among the instructions instead. */
OUTSIDE(meter_long_copy, long_copy);
__asm__(".text; .globl memcpy, memmove; .type memcpy, @function; .type memmove, @function;"
	"memcpy: memmove: cmp $64, %rdx; ja meter_long_copy; jmp *real_memmove(%rip)");

static void start(void)
{
	real_memmove = dlsym(RTLD_NEXT, "memmove");
	messages = mmap(NULL, 2 * sizeof(*messages), PROT_READ | PROT_WRITE,
			MAP_SHARED | MAP_ANONYMOUS, -1, 0);
}

/* The libraries' constructors copy too. */
__attribute__((used, section(".preinit_array"))) static void (*before_libraries)(void) = start;

void meter_hide_completions(void)
{
	hides = true;
}

bool meter_reveal(void)
{
	bool was_hidden = hidden;

	hidden = 0;
	return was_hidden;
}

void meter_reset(void)
{
	for (int i = 0; i < METER_COUNTS; i++)
		meter[i] = 0;
	meter_trips = last_start = last_fetch = 0;
	answers.head = answers.tail;
	messages[meter_side].head = messages[meter_side].tail;
}

static int open_counter(int side, const char *name, int flags)
{
	char path[128];

	snprintf(path, sizeof(path), "/sys/class/infiniband/rxe%d/ports/1/hw_counters/%s", side,
		 name);
	return open(path, flags);
}

static uint64_t read_counter(int side, const char *name)
{
	int lifespan = open_counter(side, "lifespan", O_WRONLY);
	int counter = open_counter(side, name, O_RDONLY);
	char text[32] = "";

	if (write(lifespan, "0", 1) != 1 || read(counter, text, sizeof(text) - 1) <= 0) {
		perror(name);
		exit(1);
	}
	close(lifespan);
	close(counter);
	return strtoull(text, NULL, 10);
}

void meter_devices(uint64_t counts[2][METER_COUNTS])
{
	static uint64_t last[2][METER_COUNTS];

	usleep(TICK);
	for (int side = 0; side < 2; side++) {
		for (int i = METER_PACKETS; i <= METER_REFUSED; i++) {
			uint64_t total = read_counter(side, i == METER_PACKETS ? "sent_pkts" :
										 "rcvd_rnr_err");

			counts[side][i] = total - last[side][i];
			last[side][i] = total;
		}
	}
}
