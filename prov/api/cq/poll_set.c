#include <stdlib.h>
#include <weft/base/alloc.h>
#include "cntr.h"
#include "cq.h"
#include "poll_set.h"

struct poll_set {
	struct fid_poll fid;
	struct weft_domain *domain;
	struct weft_wait wait;
};

/* A queue or a counter. Workers are attached to it under its domain's lock. */
struct member {
	struct weft_wait *wait;
	struct weft_domain *domain;
	atomic_size_t *users;
};

static struct weft_wait *wait_of(struct fid_poll *fid)
{
	return &weft_container(fid, struct poll_set, fid)->wait;
}

/* Its wait is NULL for any other object. */
static struct member member_of(struct fid *fid)
{
	struct weft_cntr *cntr = weft_cntr_of(fid);
	struct weft_cq *cq = weft_cq_of(fid);

	if (cq)
		return (struct member){ &cq->ring.wait, cq->domain, &cq->users };
	if (cntr)
		return (struct member){ &cntr->counter.wait, cntr->domain, &cntr->users };
	return (struct member){ 0 };
}

static int poll_members(struct fid_poll *fid, void **contexts, int count)
{
	if (count < 0 || (count && !contexts))
		return -FI_EINVAL;
	weft_wait_progress(wait_of(fid));
	return (int)weft_wait_collect(wait_of(fid), contexts, (size_t)count);
}

static int add_member(struct fid_poll *fid, struct fid *added, uint64_t flags)
{
	struct member member = member_of(added);
	struct weft_membership *membership;
	int err;

	if (!member.wait)
		return -FI_EINVAL;
	if (flags)
		return -FI_EBADFLAGS;
	membership = weft_malloc(sizeof(*membership));
	if (!membership)
		return -FI_ENOMEM;
	*membership = (struct weft_membership){ .wait = member.wait,
						.set = wait_of(fid),
						.context = &added->context };

	pthread_mutex_lock(&member.domain->lock);
	err = weft_membership_find(member.wait, wait_of(fid)) ? -FI_EALREADY :
								weft_membership_begin(membership);
	*member.users += !err;
	pthread_mutex_unlock(&member.domain->lock);
	if (err)
		free(membership);
	return err;
}

static int delete_member(struct fid_poll *fid, struct fid *deleted, uint64_t flags)
{
	struct member member = member_of(deleted);
	struct weft_membership *membership;

	if (flags)
		return -FI_EBADFLAGS;
	if (!member.wait)
		return -FI_ENOENT;
	pthread_mutex_lock(&member.domain->lock);
	membership = weft_membership_find(member.wait, wait_of(fid));
	if (membership)
		weft_membership_end(membership);
	pthread_mutex_unlock(&member.domain->lock);
	if (!membership)
		return -FI_ENOENT;
	--*member.users;
	free(membership);
	return 0;
}

static int set_close(struct fid *fid)
{
	struct poll_set *set = weft_container(fid, struct poll_set, fid.fid);

	if (set->wait.member_count)
		return -FI_EBUSY;
	weft_wait_fini(&set->wait);
	set->domain->users--;
	free(set);
	return 0;
}

static struct fi_ops fid_ops =
	WEFT_FID_OPS(set_close, weft_no_bind, weft_no_control, weft_no_ops_open);

static struct fi_ops_poll poll_ops = {
	.size = sizeof(struct fi_ops_poll),
	.poll = poll_members,
	.poll_add = add_member,
	.poll_del = delete_member,
};

int weft_poll_set_open(struct fid_domain *domain, struct fi_poll_attr *attr,
		       struct fid_poll **opened)
{
	struct poll_set *set;

	if (!opened)
		return -FI_EINVAL;
	if (attr && attr->flags)
		return -FI_EBADFLAGS;
	set = weft_calloc(1, sizeof(*set));
	if (!set)
		return -FI_ENOMEM;

	set->fid.fid = weft_fid(FI_CLASS_POLL, NULL, &fid_ops);
	set->fid.ops = &poll_ops;
	set->domain = weft_domain(domain);
	weft_wait_init(&set->wait, NULL);
	set->wait.triggers = &set->domain->triggers;
	set->domain->users++;
	*opened = &set->fid;
	return 0;
}
