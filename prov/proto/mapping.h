/* What kind of memory lies behind a range of this process's addresses. */
#pragma once

#include <weft/base/compiler.h>

enum weft_mapping {
	WEFT_MAPPING_UNKNOWN,
	WEFT_MAPPING_PRIVATE,
	WEFT_MAPPING_SHARED, /* in part, at least */
	/* It has holes or lacks rights. What is mapped there later may be shared. */
	WEFT_MAPPING_SPARSE,
};

/* Slow. Never WEFT_MAPPING_UNKNOWN. */
enum weft_mapping weft_mapping_examine(const void *base, size_t length, bool write);
/* Whether the range can be touched right now. One system call. */
bool weft_mapping_probe(const void *base, size_t length, bool write);
