#include <string.h>
#include "msg_cm.h"
#include "options.h"

/* NULL for an option that is no size. */
static size_t *size_option(struct weft_options *options, int name)
{
	if (name >= FI_OPT_MAX_MSG_SIZE && name <= FI_OPT_MAX_ATOMIC_SIZE)
		return &options->size_max[name - FI_OPT_MAX_MSG_SIZE];
	if (name >= FI_OPT_INJECT_MSG_SIZE && name <= FI_OPT_INJECT_ATOMIC_SIZE)
		return &options->inject_max[name - FI_OPT_INJECT_MSG_SIZE];
	return name == FI_OPT_MIN_MULTI_RECV ? &options->min_multi_recv : NULL;
}

int weft_option_get(struct fid *fid, int level, int name, void *value, size_t *size)
{
	struct weft_context *context = weft_context_of(fid);
	const size_t *option = size_option(&context->options, name);

	if (level != FI_OPT_ENDPOINT)
		return -FI_ENOPROTOOPT;
	if (name == FI_OPT_CM_DATA_SIZE && context->endpoint && context->endpoint->cm)
		return weft_option_copy_out(WEFT_PRIVATE_DATA_MAX, value, size);
	return option ? weft_option_copy_out(*option, value, size) : -FI_ENOPROTOOPT;
}

/* Links belong to a worker, so a scalable endpoint takes this on its contexts. */
static int permit_shared_memory(struct weft_context *context, const bool *permitted, size_t size)
{
	if (!permitted || size != sizeof(*permitted))
		return -FI_EINVAL;
	if (context->endpoint && context->endpoint->cm)
		return weft_msg_cm_permit_shared_memory(context->endpoint, *permitted);
	if (!context->bindings)
		return *permitted ? 0 : -FI_EOPNOTSUPP;
	weft_worker_permit_shared_memory(context->bindings->worker, *permitted);
	return 0;
}

int weft_option_set(struct fid *fid, int level, int name, const void *value, size_t size)
{
	size_t *option = size_option(&weft_context_of(fid)->options, name);
	struct weft_options ceilings = weft_default_options;
	size_t wanted;

	if (level != FI_OPT_ENDPOINT)
		return -FI_ENOPROTOOPT;
	if (name == FI_OPT_SHARED_MEMORY_PERMITTED)
		return permit_shared_memory(weft_context_of(fid), value, size);
	if (!option)
		return -FI_ENOPROTOOPT;
	if (!value || size != sizeof(wanted))
		return -FI_EINVAL;

	memcpy(&wanted, value, sizeof(wanted));
	ceilings.min_multi_recv = SIZE_MAX;
	if (wanted > *size_option(&ceilings, name))
		return -FI_EINVAL;
	*option = wanted;
	return 0;
}
