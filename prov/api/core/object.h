/* What all of libfabric's objects have in common. */
#pragma once

#include <weft/base/compiler.h>
#include "enosys.h"

static inline struct fid weft_fid(size_t fclass, void *context, struct fi_ops *ops)
{
	return (struct fid){ .fclass = fclass, .context = context, .ops = ops };
}

/* tostr stays NULL: fi_tostr checks for that, and then prints the address. */
#define WEFT_FID_OPS(close_call, bind_call, control_call, ops_open_call)                           \
	{                                                                                          \
		.size = sizeof(struct fi_ops), .close = (close_call), .bind = (bind_call),         \
		.control = (control_call), .ops_open = (ops_open_call), .ops_set = weft_no_ops_set \
	}

/* The object, if it is weft's and of that class. Otherwise NULL, also for NULL. */
void *weft_fid_as(const void *object, size_t fclass);

/* For fi_cq_strerror and fi_eq_strerror: the copy in buffer if there is one, else text itself. */
const char *weft_copy_text(const char *text, char *buffer, size_t size);

/* The answer to fi_open_ops, for an object with one extension. */
int weft_open_extension(const char *own_name, void *own_ops, const char *name, uint64_t flags,
			void **ops);
/* The answer to fi_getopt. */
int weft_option_copy_out(size_t option, void *value, size_t *size);
