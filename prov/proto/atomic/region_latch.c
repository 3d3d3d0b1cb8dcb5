#include <errno.h>
#include <weft/base/fork.h>
#include <weft/base/service.h>
#include "latch.h"
#include "region_latch.h"

struct search {
	uintptr_t next, end;
	uint32_t latch;
};

/* False if there was no descriptor to look with. */
static bool find_latch(struct search *search)
{
	struct weft_vma_reader reader;
	struct weft_vma vma;

	weft_vma_open(&reader);
	if (!reader.file)
		return errno != EMFILE;
	while (search->next < search->end && weft_vma_find(&reader, search->next, &vma)) {
		if (vma.shared)
			search->latch = weft_latch_join(search->latch,
							weft_latch_of_file(vma.device, vma.inode));
		search->next = vma.end;
	}
	weft_vma_close(&reader);
	return true;
}

static void *find_latch_apart(void *search)
{
	if (weft_unshare_descriptors())
		find_latch(search);
	return NULL;
}

/* Private memory needs no latch, and so must need none of the program's descriptors either. */
static uint32_t latch_of_range(const void *base, size_t length)
{
	struct search search = { (uintptr_t)base, (uintptr_t)base + length, 0 };
	pthread_t thread;

	if (!find_latch(&search) && !weft_thread_start(&thread, find_latch_apart, &search))
		pthread_join(thread, NULL);
	return search.next < search.end ? WEFT_LATCH_ALL : search.latch;
}

uint32_t weft_region_latch(struct weft_region *region, const struct iovec *range)
{
	enum weft_vma_kind mapping = load_relaxed(&region->mapping);

	if (mapping == WEFT_VMA_SPARSE)
		return latch_of_range(range->iov_base, range->iov_len);
	if (!load_relaxed(&region->atomic.latch))
		store_relaxed(&region->atomic.latch,
			      latch_of_range(region->attr.base, region->attr.length));
	return load_relaxed(&region->atomic.latch);
}
