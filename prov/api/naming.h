/* Where an endpoint of any kind listens or calls from, and the calls of fi_cm(3) that one lacks. */
#pragma once

#include <rdma/fi_cm.h>
#include <weft/link/listener.h>
#include "api/domain.h"

/* The site's address in that family, or else in the other. */
const struct weft_name *weft_site_address(const struct weft_site *site, int family);
/* The info's source address, or else the site's. -FI_EINVAL for one that cannot be read. */
int weft_source_of(const struct weft_site *site, const struct fi_info *info,
		   struct weft_name *source);
/* With no lanes. It points to the key. */
struct weft_listener_attr weft_listener_attr_for(const struct weft_site *site, uint32_t format,
						 const struct weft_name *source,
						 const struct weft_auth_key *key);

int weft_no_getpeer(struct fid_ep *ep, void *address, size_t *size);
int weft_no_connect(struct fid_ep *ep, const void *address, const void *data, size_t length);
int weft_no_listen(struct fid_pep *pep);
int weft_no_accept(struct fid_ep *ep, const void *data, size_t length);
int weft_no_reject(struct fid_pep *pep, struct fid *handle, const void *data, size_t length);
int weft_no_shutdown(struct fid_ep *ep, uint64_t flags);
int weft_no_join(struct fid_ep *ep, const void *address, uint64_t flags, struct fid_mc **group,
		 void *context);
