#include <stdio.h>
#include <string.h>
#include "object.h"

/* No other provider's table holds a function of weft's, and WEFT_FID_OPS puts this one in each. */
void *weft_fid_as(const void *object, size_t fclass)
{
	const struct fid *fid = object;

	if (!fid || fid->fclass != fclass || !fid->ops || fid->ops->size != sizeof(*fid->ops))
		return NULL;
	return fid->ops->ops_set == weft_no_ops_set ? (void *)fid : NULL;
}

const char *weft_copy_text(const char *text, char *buffer, size_t size)
{
	if (!buffer || !size || buffer == text)
		return text;
	snprintf(buffer, size, "%s", text);
	return buffer;
}

int weft_open_extension(const char *own_name, void *own_ops, const char *name, uint64_t flags,
			void **ops)
{
	if (!name || !ops)
		return -FI_EINVAL;
	if (strcmp(name, own_name) != 0)
		return -FI_ENOSYS;
	if (flags)
		return -FI_EBADFLAGS;
	*ops = own_ops;
	return 0;
}

int weft_option_copy_out(size_t option, void *value, size_t *size)
{
	size_t room;

	if (!size)
		return -FI_EINVAL;
	room = value ? *size : 0;
	*size = sizeof(option);
	if (room < sizeof(option))
		return -FI_ETOOSMALL;
	memcpy(value, &option, sizeof(option));
	return 0;
}
