#include <stdlib.h>
#include <weft/base/alloc.h>
#include "cntr.h"
#include "cq.h"
#include "poll_set.h"

struct member {
	struct weft_list node;
	struct fid *fid;
	struct weft_wait *wait;
	atomic_size_t *users;
	uint64_t seen;
};

/* Its lock comes before those of its members. */
struct poll_set {
	struct fid_poll fid;
	struct weft_domain *domain;
	struct weft_lock lock;
	struct weft_list members;
};

static int poll_members(struct fid_poll *fid, void **contexts, int count)
{
	struct poll_set *set = weft_container(fid, struct poll_set, fid);
	struct weft_list reported = WEFT_LIST_INIT(reported);
	struct member *member, *following;
	int found = 0;

	if (count < 0 || (count && !contexts))
		return -FI_EINVAL;

	weft_lock(&set->lock);
	weft_list_for_each_safe(member, following, &set->members, node) {
		weft_wait_progress(member->wait);
		if (found < count && member->wait->has_news(member->wait, &member->seen)) {
			contexts[found++] = member->fid->context;
			weft_list_move_tail(&reported, &member->node);
		}
	}
	/* They go last, so that a short array starves nobody. */
	weft_list_splice(&set->members, &reported);
	weft_unlock(&set->lock);
	return found;
}

static struct member *find_member(struct poll_set *set, const struct fid *fid)
{
	struct member *member;

	weft_list_for_each(member, &set->members, node) {
		if (member->fid == fid)
			break;
	}
	return member;
}

static int add_member(struct fid_poll *fid, struct fid *added, uint64_t flags)
{
	struct poll_set *set = weft_container(fid, struct poll_set, fid);
	struct weft_cntr *cntr = weft_cntr_of(added);
	struct weft_cq *cq = weft_cq_of(added);
	struct member *member;
	bool known;

	if (!cq && !cntr)
		return -FI_EINVAL;
	if (flags)
		return -FI_EBADFLAGS;
	member = weft_calloc(1, sizeof(*member));
	if (!member)
		return -FI_ENOMEM;
	member->fid = added;
	member->wait = cq ? &cq->ring.wait : &cntr->counter.wait;
	member->users = cq ? &cq->users : &cntr->users;

	weft_lock(&set->lock);
	known = find_member(set, added);
	if (known) {
		free(member);
	} else {
		++*member->users;
		weft_list_add_tail(&set->members, &member->node);
	}
	weft_unlock(&set->lock);
	return known ? -FI_EALREADY : 0;
}

static int delete_member(struct fid_poll *fid, struct fid *deleted, uint64_t flags)
{
	struct poll_set *set = weft_container(fid, struct poll_set, fid);
	struct member *member;

	if (flags)
		return -FI_EBADFLAGS;
	weft_lock(&set->lock);
	member = find_member(set, deleted);
	if (member)
		weft_list_remove(&member->node);
	weft_unlock(&set->lock);
	if (!member)
		return -FI_ENOENT;
	--*member->users;
	free(member);
	return 0;
}

static int set_close(struct fid *fid)
{
	struct poll_set *set = weft_container(fid, struct poll_set, fid.fid);

	if (!weft_list_empty(&set->members))
		return -FI_EBUSY;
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
	weft_list_init(&set->members);
	set->domain = weft_domain(domain);
	set->domain->users++;
	*opened = &set->fid;
	return 0;
}
