/* FI_AV_AUTH_KEY. It is newer than the headers of libfabric 1.17, so its types are spelt out. */
#include "rig/av_calls.h"

#define AV_AUTH_KEY SIZE_MAX
#define UNTOUCHED 99
#define API_VERSION FI_VERSION(1, 20)

struct mr_auth_key {
	struct fid_av *av;
	fi_addr_t source;
};

/* An endpoint with its own vector and queue, in a domain that others share. */
struct member {
	struct rig_ep ep;
	fi_addr_t handle;
};

static void open_member(struct rig_ep *ep, const struct rig_ep *home, uint64_t flags)
{
	*ep = *home;
	ep->cq = cq_open(ep);
	rig_ok(fi_av_open(ep->domain, &(struct fi_av_attr){ .flags = flags }, &ep->av, NULL));
	ep->fid = endpoint_open(ep, ep->cq);
	rig_ok(fi_getname(&ep->fid->fid, ep->name, &(size_t){ sizeof(ep->name) }));
}

static void join(struct member *member, const struct rig_ep *home, const char *key, uint64_t flags)
{
	struct rig_ep *ep = &member->ep;

	open_member(ep, home, flags);
	rig_equal(fi_enable(ep->fid), -FI_EINVAL);

	rig_ok(av_calls(ep->av)->insert_key(ep->av, key, strlen(key), &member->handle, 0));
	rig_equal(av_calls(ep->av)->insert_key(ep->av, "more", 4, &(fi_addr_t){ 0 }, 0),
		  -FI_ENOSPC);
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
	rig_ok(av_calls(from->ep.av)->look_up_key(from->ep.av, address, key, &size));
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
		join(&alpha[i], &home, "alpha", 0);
		join(&beta[i], &home, "beta", 0);
	}
	check_receive(&alpha[0], &alpha[1]);
	check_regions(alpha, beta);
	for (int i = 0; i < 2; i++) {
		leave(&alpha[i]);
		leave(&beta[i]);
	}
	rig_ep_close(&home);
}

/* The src_addr of the error that a message from an unknown sender gives. */
static fi_addr_t key_of_message(struct member *from, struct member *to)
{
	union {
		struct fi_cq_err_entry entry;
		struct {
			char older[offsetof(struct fi_cq_err_entry, err_data_size) +
				   sizeof(size_t)];
			fi_addr_t source;
		};
	} error = { .source = UNTOUCHED };

	rig_post(&to->ep, fi_recv(to->ep.fid, NULL, 0, NULL, FI_ADDR_UNSPEC, NULL));
	rig_post(&from->ep, fi_inject(from->ep.fid, NULL, 0, 0));
	rig_while(fi_cq_readerr(to->ep.cq, &error.entry, 0) != 1)
		rig_idle();
	rig_equal(error.entry.err, FI_EADDRNOTAVAIL);
	return error.source;
}

static void open_home(struct rig_ep *home, uint32_t version, size_t key_size)
{
	struct fi_info *info, *hints = rig_hints(&(struct rig_ep_options){
				      .caps = FI_MSG | FI_SOURCE | FI_SOURCE_ERR | FI_AV_USER_ID,
				      .progress = FI_PROGRESS_AUTO });

	hints->domain_attr->auth_key_size = key_size;
	rig_ok(fi_getinfo(version, NULL, NULL, 0, hints, &info));
	fi_freeinfo(hints);
	rig_domain_open(home, info);
}

static void check_key_ids(void)
{
	struct member plain, with_ids;
	struct rig_ep home;
	struct fid_av *av;

	open_home(&home, API_VERSION, AV_AUTH_KEY);
	join(&plain, &home, "alpha", 0);
	join(&with_ids, &home, "alpha", FI_AV_USER_ID);
	av = with_ids.ep.av;
	rig_equal(fi_av_insert(plain.ep.av, with_ids.ep.name, 1, &(fi_addr_t){ 0 }, FI_AV_USER_ID,
			       NULL),
		  -FI_EBADFLAGS);
	meet(&plain, &with_ids);
	rig_equal(key_of_message(&plain, &with_ids), FI_ADDR_NOTAVAIL);
	rig_equal(av_calls(av)->set_user_id(av, with_ids.handle + 1, 7, AUTH_KEY), -FI_EINVAL);
	rig_ok(av_calls(av)->set_user_id(av, with_ids.handle, 7, AUTH_KEY));
	rig_equal(key_of_message(&plain, &with_ids), 7);

	rig_ok(fi_av_remove(plain.ep.av, &(fi_addr_t){ 0 }, 1, 0));
	meet(&with_ids, &plain);
	rig_equal(key_of_message(&with_ids, &plain), plain.handle);
	leave(&plain);
	leave(&with_ids);
	rig_ep_close(&home);
}

static fi_addr_t key_without_av_keys(uint32_t version)
{
	struct member pair[2];
	struct rig_ep home;
	fi_addr_t source;

	open_home(&home, version, 0);
	for (int i = 0; i < 2; i++) {
		open_member(&pair[i].ep, &home, 0);
		rig_ok(fi_enable(pair[i].ep.fid));
	}
	rig_insert(&pair[0].ep, pair[1].ep.name);
	source = key_of_message(&pair[0], &pair[1]);
	for (int i = 0; i < 2; i++) {
		close_fid(pair[i].ep.fid);
		close_fid(pair[i].ep.av);
		close_fid(pair[i].ep.cq);
	}
	rig_ep_close(&home);
	return source;
}

RIG_TEST(av_keys, or_their_ids_are_named_in_the_error_for_an_unknown_sender, ALONE,
	 .prepare = allow_members)
{
	/* The field is past the end of an older program's entry. */
	rig_equal(key_without_av_keys(RIG_API_VERSION), UNTOUCHED);
	if (fi_version() < API_VERSION)
		return;
	rig_equal(key_without_av_keys(API_VERSION), FI_ADDR_NOTAVAIL);
	check_key_ids();
}
