#include <sys/resource.h>
#include <weft/base/log.h>
#include <weft/base/limits.h>
#include "nic_impl.h"
#include "link/port/numa.h"

/* An iova must keep the offset in the page; keeping more lets the device use huge pages. */
#define IOVA_GRAIN (UINT64_C(2) << 20)
#define IOVA_LARGE_GRAIN (UINT64_C(2) << 30)
/* Far above any memory, so only a made-up length is refused, and iovas never wrap. */
#define PIN_MAX (UINT64_C(1) << 46)
#define IOVA_END (UINT64_C(1) << 63)

static enum weft_limit likely_limit(void)
{
	struct rlimit limit;

	return !getrlimit(RLIMIT_MEMLOCK, &limit) && limit.rlim_cur != RLIM_INFINITY ?
		       WEFT_LIMIT_MEMLOCK :
		       WEFT_LIMIT_DEVICE;
}

static unsigned int verbs_access(const struct weft_nic *nic, unsigned int access)
{
	unsigned int flags = 0;

	if (access & WEFT_PIN_LOCAL_WRITE)
		flags |= IBV_ACCESS_LOCAL_WRITE;
	if (access & WEFT_PIN_REMOTE_READ)
		flags |= IBV_ACCESS_REMOTE_READ;
	if (access & WEFT_PIN_REMOTE_WRITE)
		flags |= IBV_ACCESS_REMOTE_WRITE;
	if (access & WEFT_PIN_REMOTE_ATOMIC)
		flags |= IBV_ACCESS_REMOTE_ATOMIC;
	if (access & WEFT_PIN_BIND)
		flags |= IBV_ACCESS_MW_BIND;
	/* Peers rely on the order of their accesses. This side relies only on completions. */
	if (!(access & (WEFT_PIN_REMOTE_READ | WEFT_PIN_REMOTE_WRITE | WEFT_PIN_REMOTE_ATOMIC)))
		flags |= IBV_ACCESS_RELAXED_ORDERING;
	/* There no region that peers write is pinned, and reads need no order among themselves. */
	if (nic->quirks & WEFT_QUIRK_RELAXED_ONLY)
		flags |= IBV_ACCESS_RELAXED_ORDERING;
	return flags;
}

/* Rkeys come round again; with an iova of its own, a stale one still reaches nothing. */
static uint64_t take_iova(struct weft_nic *nic, uintptr_t address, size_t length)
{
	bool large = nic->quirks & WEFT_QUIRK_PAGES_BY_ADDRESS || length >= IOVA_LARGE_GRAIN / 2;
	uint64_t next = load_relaxed(&nic->next_iova), iova;

	do
		iova = next + (address - next) % (large ? IOVA_LARGE_GRAIN : IOVA_GRAIN);
	while (!atomic_compare_exchange_weak(&nic->next_iova, &next, iova + length));
	return iova;
}

static int register_memory(struct weft_nic *nic, const void *base, size_t length,
			   unsigned int access, struct weft_pin *pin)
{
	uint64_t iova = (uintptr_t)base;
	struct ibv_mr *mr;

	if (!length || length > weft_min(PIN_MAX, nic->attr.max_mr_size))
		return -FI_EINVAL;
	if (load_relaxed(&nic->next_iova) > IOVA_END)
		return -FI_ENOSPC;
	if (nic->attr.atomic_cap == IBV_ATOMIC_NONE)
		access &= ~WEFT_PIN_REMOTE_ATOMIC;
	if (access & (WEFT_PIN_REMOTE_WRITE | WEFT_PIN_REMOTE_ATOMIC))
		access |= WEFT_PIN_LOCAL_WRITE;

	if (access & WEFT_PIN_VIRT_ADDR)
		weft_numa_place(nic->context->device, base, length);
	else if (!(nic->quirks & WEFT_QUIRK_IGNORES_IOVA))
		iova = take_iova(nic, iova, length);
	mr = ibv_reg_mr_iova2(nic->pd, (void *)base, length, iova, verbs_access(nic, access));
	if (!mr && errno == ENOMEM && weft_reclaim())
		mr = ibv_reg_mr_iova2(nic->pd, (void *)base, length, iova,
				      verbs_access(nic, access));
	if (!mr)
		return weft_verbs_alloc_error(likely_limit());
	*pin = (struct weft_pin){ mr, base, length, iova, mr->lkey, mr->rkey, access };
	return 0;
}

int weft_nic_pin(struct weft_nic *nic, const void *base, size_t length, unsigned int access,
		 struct weft_pin *pin)
{
	pin->handle = NULL;
	if (nic->quirks & WEFT_QUIRK_RELAXED_ONLY &&
	    access & (WEFT_PIN_REMOTE_WRITE | WEFT_PIN_REMOTE_ATOMIC))
		return -FI_EOPNOTSUPP;
	return register_memory(nic, base, length, access, pin);
}

/* Nobody reads what peers write there, so it can do without order. */
int weft_nic_pin_probe_page(struct weft_nic *nic)
{
	const unsigned int access = WEFT_PIN_REMOTE_READ | WEFT_PIN_REMOTE_WRITE;
	const char *page = nic->scratch->probe_page;
	int err = register_memory(nic, page, WEFT_PROBE_PAGE_SIZE, access, &nic->probe_pin);

	if (err != -FI_EOPNOTSUPP)
		return err;
	nic->quirks |= WEFT_QUIRK_RELAXED_ONLY;
	nic->attr.atomic_cap = IBV_ATOMIC_NONE;
	return register_memory(nic, page, WEFT_PROBE_PAGE_SIZE, access, &nic->probe_pin);
}

void weft_nic_unpin(struct weft_pin *pin)
{
	int err = pin->handle ? ibv_dereg_mr(pin->handle) : 0;

	if (err)
		weft_warn(MR, "the device did not release a registration: %s", fi_strerror(err));
	pin->handle = NULL;
}
