/*
 * What differs between the headers of libfabric 1.17 and 2.x. One binary serves both, so it needs
 * these values whichever it is built with. A macro here may hide an enumerator of the same value,
 * which is why the headers come first.
 */
#pragma once

#include <rdma/fabric.h>
#include <rdma/fi_domain.h>
#include <rdma/fi_endpoint.h>
#include <rdma/fi_eq.h>
#include <rdma/fi_errno.h>

#ifndef FI_AV_AUTH_KEY
#define FI_AV_AUTH_KEY SIZE_MAX
#define FI_AUTH_KEY (1ULL << 57)
#endif

#ifndef FI_TAGGED_DIRECTED_RECV
#define FI_TAGGED_DIRECTED_RECV (1ULL << 45)
#endif
#ifndef FI_EXACT_DIRECTED_RECV
#define FI_EXACT_DIRECTED_RECV (1ULL << 48)
#endif

#if FI_MAJOR_VERSION < 2
#define FI_OPT_SHARED_MEMORY_PERMITTED 11
#define FI_OPT_MAX_MSG_SIZE 12
#define FI_OPT_MAX_ATOMIC_SIZE 15
#define FI_OPT_INJECT_MSG_SIZE 16
#define FI_OPT_INJECT_ATOMIC_SIZE 19
#endif

/* The oldest and the newest version whose structures, flags and rules weft knows. */
#define WEFT_API_OLDEST FI_VERSION(1, 5)
#define WEFT_API_VERSION FI_VERSION(2, 6)

/* These came at various points in the 2.x series. */
#define FI_PROGRESS_CONTROL_UNIFIED 3
#define FI_SOCKADDR_IP 17
#define FI_CNTR_EVENTS_BYTES 1

/* 2.x warns wherever the names of these are used, but old consumers still pass the values. */
#define WEFT_MR_BASIC (1 << 0)
#define WEFT_MR_SCALABLE (1 << 1)
#define WEFT_ORDER_STRICT 0x1ffULL
#define WEFT_REG_MR (1ULL << 59)

/* What follows tclass in the running library's struct fi_domain_attr, from the version given. */
struct weft_domain_attr_tail {
	size_t max_ep_auth_key;	     /* 1.20 */
	uint32_t max_group_id;	     /* 2.0 */
	uint64_t max_cntr_value;     /* 2.5 */
	uint64_t max_err_cntr_value; /* 2.5 */
};

static inline struct weft_domain_attr_tail *weft_domain_attr_tail(struct fi_domain_attr *attr)
{
	return (void *)((char *)attr + offsetof(struct fi_domain_attr, tclass) + sizeof(size_t));
}

/* What follows device in the struct fi_mr_attr of API 2.0. */
struct weft_mr_attr_tail {
	void *hmem_data;
	size_t page_size;
	struct fid_mr *base_mr;
};

#define WEFT_MR_ATTR_TAIL_OFFSET (offsetof(struct fi_mr_attr, device) + sizeof(uint64_t))

/* From 1.20: three more calls of an address vector, struct fi_mr_auth_key, and an error's src_addr. */
union weft_av_ops {
	struct fi_ops_av known;
	struct {
		char head[offsetof(struct fi_ops_av, av_set) + sizeof(void (*)(void))];
		int (*insert_auth_key)(struct fid_av *av, const void *key, size_t size,
				       fi_addr_t *handle, uint64_t flags);
		int (*lookup_auth_key)(struct fid_av *av, fi_addr_t address, void *key,
				       size_t *size);
		int (*set_user_id)(struct fid_av *av, fi_addr_t address, fi_addr_t id,
				   uint64_t flags);
	} later;
};

struct weft_mr_auth_key {
	struct fid_av *av;
	fi_addr_t src_addr;
};

#define WEFT_ERROR_SOURCE_OFFSET (offsetof(struct fi_cq_err_entry, err_data_size) + sizeof(size_t))
