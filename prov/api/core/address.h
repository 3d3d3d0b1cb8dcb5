/*
 * Names as users see them. FI_FORMAT_UNSPEC is the opaque format, struct weft_name itself. The
 * others are FI_SOCKADDR_IN, FI_SOCKADDR_IN6, and FI_SOCKADDR and FI_SOCKADDR_IP, which take both.
 */
#pragma once

#include <weft/base/name.h>

/*
 * 0 for a format that weft lacks. Where a format takes both families this is the IPv4 size: the
 * step past an address that cannot be read.
 */
size_t weft_address_size(uint32_t format);

/*
 * Returns the bytes consumed, or -FI_EINVAL. The length is 0 when unknown. One job may have both
 * forms of name, so every format takes both. A wildcard and port 0 pass, since they are good source addresses.
 */
int weft_address_import(uint32_t format, const void *address, size_t length,
			struct weft_name *name);

/*
 * A source address that a program gives confines its endpoint to that network. fi_getinfo fills one
 * in too, and marks it so that fi_endpoint can tell the two apart. The name is the address's own.
 */
void weft_address_mark(void *address, const struct weft_name *name);
bool weft_address_is_marked(const void *address, const struct weft_name *name);

/* Copies what fits, and returns the full size. An opaque name stays one in every format. */
size_t weft_address_export(uint32_t format, const struct weft_name *name, void *buffer,
			   size_t size);

/* The same for fi_getname and fi_getpeer: sets the size, and gives -FI_ETOOSMALL if it was less. */
int weft_address_get(uint32_t format, const struct weft_name *name, void *buffer, size_t *size);
/* The same into memory for an fi_info, unless the name's family is 0. False without memory. */
bool weft_address_duplicate(uint32_t format, const struct weft_name *name, void **address,
			    size_t *length);

/*
 * Looks up a node and a service, preferring IPv4. No node means the wildcard under FI_SOURCE, else
 * loopback. The node may be what weft_address_text() makes of a socket address. Fails with
 * -FI_ENODATA and the reason in the log.
 */
int weft_address_resolve(uint32_t format, const char *node, const char *service, uint64_t flags,
			 struct weft_name *name);

/* For fi_av_straddr; never shows the token. Cuts to fit, and returns the full size with the NUL. */
size_t weft_address_text(uint32_t format, const struct weft_name *name, char *buffer, size_t size);
