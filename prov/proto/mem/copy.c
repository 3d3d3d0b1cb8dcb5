#include <weft/proto/mem_domain.h>
#include "copy.h"
#include "vma.h"

bool weft_buffers_are_mapped(const struct weft_buffers *buffers, size_t length, bool write)
{
	for (size_t i = 0; i < buffers->count; i++) {
		size_t part = weft_min(length, buffers->iov[i].iov_len);

		if (buffers->region[i] && !weft_vma_probe(buffers->iov[i].iov_base, part, write))
			return false;
		length -= part;
	}
	return true;
}

void weft_request_keep(struct weft_request *request, char *copy)
{
	weft_buffers_keep(&request->compare, weft_buffers_keep(&request->source, copy));
}
