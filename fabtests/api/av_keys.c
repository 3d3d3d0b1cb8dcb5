/* FI_AV_AUTH_KEY. The calls are newer than the headers of libfabric 1.17, so they are spelt out. */
#include "rig/rig.h"

#define AV_AUTH_KEY SIZE_MAX
#define AUTH_KEY (1ULL << 57)
#define API_VERSION FI_VERSION(1, 20)

struct av_ops {
	size_t size;
	void (*older[7])(void);
	int (*insert)(struct fid_av *av, const void *key, size_t size, fi_addr_t *handle,
		      uint64_t flags);
	int (*lookup)(struct fid_av *av, fi_addr_t address, void *key, size_t *size);
};

struct mr_auth_key {
	struct fid_av *av;
	fi_addr_t source;
};

/* An endpoint with its own vector and queue, in a domain that others share. */
struct member {
	struct rig_ep ep;
	const struct av_ops *ops;
	fi_addr_t handle;
};

static void join(struct member *member, const struct rig_ep *home, const char *key)
{
	struct rig_ep *ep = &member->ep;

	*ep = *home;
	ep->cq = cq_open(ep);
	rig_ok(fi_av_open(ep->domain, &(struct fi_av_attr){ 0 }, &ep->av, NULL));
	ep->fid = endpoint_open(ep, ep->cq);
	rig_ok(fi_getname(&ep->fid->fid, ep->name, &(size_t){ sizeof(ep->name) }));
	rig_equal(fi_enable(ep->fid), -FI_EINVAL);

	member->ops = (const void *)ep->av->ops;
	rig_true(member->ops->size >= sizeof(*member->ops));
	rig_ok(member->ops->insert(ep->av, key, strlen(key), &member->handle, 0));
	rig_equal(member->ops->insert(ep->av, "more", 4, &(fi_addr_t){ 0 }, 0), -FI_ENOSPC);
	rig_ok(fi_enable(ep->fid));
}

static void leave(struct member *member)
{
	rig_equal(fi_av_remove(member->ep.av, &member->handle, 1, AUTH_KEY), -FI_EBUSY);
	close_fid(member->ep.fid);
	rig_ok(fi_av_remove(member->ep.av, &member->handle, 1, AUTH_KEY));
	close_fid(member->ep.av);
	close_fid(member->ep.cq);
}

static fi_addr_t meet(struct member *from, const struct member *to)
{
	fi_addr_t address = from->handle + 1;

	rig_equal(fi_av_insert(from->ep.av, to->ep.name, 1, &address, AUTH_KEY, NULL), -FI_EINVAL);
	address = from->handle;
	rig_equal(fi_av_insert(from->ep.av, to->ep.name, 1, &address, AUTH_KEY, NULL), 1);
	return address;
}

/* Returns the error of a write to the region with key 1. */
static int write_word(struct member *from, const struct member *to, uint64_t word)
{
	struct fi_cq_err_entry entry;
	fi_addr_t address = meet(from, to);

	rig_post(&from->ep, fi_write(from->ep.fid, &word, WORD, NULL, address, 0, 1, NULL));
	entry = (struct fi_cq_err_entry){ 0 };
	rig_while(fi_cq_read(from->ep.cq, &entry, 1) != 1 &&
		  fi_cq_readerr(from->ep.cq, &entry, 0) != 1)
		rig_idle();
	return entry.err;
}

static void check_regions(struct member *alpha, struct member *beta)
{
	struct mr_auth_key key = { alpha[1].ep.av, alpha[1].handle };
	uint64_t word = 0;
	struct fi_mr_attr attr = { .mr_iov = &(struct iovec){ &word, WORD },
				   .iov_count = 1,
				   .access = FI_REMOTE_WRITE,
				   .requested_key = 1,
				   .auth_key_size = sizeof(key),
				   .auth_key = (void *)&key };
	struct fid_mr *mr;

	rig_equal(fi_mr_reg(alpha->ep.domain, &word, WORD, FI_REMOTE_WRITE, 0, 1, 0, &mr, NULL),
		  -FI_EINVAL);
	rig_equal(fi_mr_regattr(alpha->ep.domain, &attr, 0, &mr), -FI_EOPNOTSUPP);
	rig_ok(fi_mr_regattr(alpha->ep.domain, &attr, AUTH_KEY, &mr));
	rig_ok(write_word(&alpha[0], &alpha[1], 1));
	rig_equal(write_word(&beta[0], &alpha[1], 2), FI_EACCES);
	rig_true(write_word(&beta[0], &beta[1], 3));
	close_fid(mr);
	rig_equal(word, 1);
}

static void check_receive(struct member *from, struct member *to)
{
	uint64_t in = 0, out = 7;
	struct fi_msg msg = { &(struct iovec){ &in, WORD }, NULL, 1, to->handle + 1, &in, 0 };
	fi_addr_t address = meet(from, to);
	char key[8] = "";
	size_t size = 3;

	/* The handle is no address, though it equals this one. */
	rig_equal(meet(to, to), to->handle);
	rig_equal(fi_recvmsg(to->ep.fid, &msg, AUTH_KEY), -FI_EINVAL);
	msg.addr = to->handle;
	rig_ok(fi_recvmsg(to->ep.fid, &msg, AUTH_KEY));
	rig_post(&from->ep, fi_inject(from->ep.fid, &out, WORD, address));
	cq_done(to->ep.cq, &in);
	rig_equal(in, out);
	rig_ok(from->ops->lookup(from->ep.av, address, key, &size));
	rig_true(size == strlen("alpha") && !strcmp(key, "alp"));
}

/* Endpoints of one process cannot reach each other by self. */
static void allow_members(struct rig *rig)
{
	if (rig->link == RIG_SELF)
		setenv("FI_WEFT_LINKS", "self,tcp", 1);
}

RIG_TEST(av_keys, decide_who_reaches_an_endpoint_and_a_region, ALONE, .prepare = allow_members)
{
	struct fi_info *hints = rig_hints(&(struct rig_ep_options){
		.caps = FI_MSG | FI_RMA | FI_DIRECTED_RECV, .progress = FI_PROGRESS_AUTO });
	struct member alpha[2], beta[2];
	struct fi_info *info = NULL;
	struct rig_ep home;

	hints->domain_attr->auth_key_size = AV_AUTH_KEY;
	rig_equal(fi_getinfo(RIG_API_VERSION, NULL, NULL, 0, hints, &info), -FI_ENODATA);
	if (fi_version() >= API_VERSION)
		rig_ok(fi_getinfo(API_VERSION, NULL, NULL, 0, hints, &info));
	fi_freeinfo(hints);
	if (fi_version() < API_VERSION)
		return;

	rig_equal(info->domain_attr->auth_key_size, AV_AUTH_KEY);
	rig_domain_open(&home, info);
	for (int i = 0; i < 2; i++) {
		join(&alpha[i], &home, "alpha");
		join(&beta[i], &home, "beta");
	}
	check_receive(&alpha[0], &alpha[1]);
	check_regions(alpha, beta);
	for (int i = 0; i < 2; i++) {
		leave(&alpha[i]);
		leave(&beta[i]);
	}
	rig_ep_close(&home);
}
