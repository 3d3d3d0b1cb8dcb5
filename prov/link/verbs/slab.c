#include <sys/mman.h>

#include "nic_impl.h"
#include "slab.h"

int weft_slab_open(struct weft_nic *nic, size_t size, struct weft_pin *pin)
{
	void *slab = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	int err;

	if (slab == MAP_FAILED)
		return weft_errno();
	/* A child has no use for it, and a fork would have to copy every pinned page. */
	madvise(slab, size, MADV_DONTFORK);
	/* mlx5 copies a small receive out of its completion with the CPU, to the iova as a pointer. */
	err = weft_nic_pin(nic, slab, size, WEFT_PIN_LOCAL_WRITE | WEFT_PIN_VIRT_ADDR, pin);
	if (err)
		munmap(slab, size);
	return err;
}

void weft_slab_close(struct weft_pin *pin)
{
	if (!pin->handle)
		return;
	weft_nic_unpin(pin);
	munmap((void *)pin->base, pin->length);
}
