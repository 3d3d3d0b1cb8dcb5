#include <stdlib.h>
#include <weft/base/alloc.h>
#include "cntr.h"
#include "cq.h"
#include "eq.h"
#include "wait_set.h"

struct wait_set {
	struct fid_wait fid;
	struct weft_fabric *fabric;
	struct weft_wait wait;
};

int weft_wait_choose(struct weft_wait *wait, enum fi_wait_obj kind, struct fid_wait *set)
{
	struct wait_set *ours;

	switch (kind) {
	case FI_WAIT_SET:
		ours = weft_fid_as(set, FI_CLASS_WAIT);
		if (!ours)
			return -FI_EINVAL;
		weft_wait_join(wait, &ours->wait);
		break;
	case FI_WAIT_UNSPEC:
		kind = FI_WAIT_FD;
		break;
	case FI_WAIT_NONE:
	case FI_WAIT_FD:
	case FI_WAIT_YIELD:
	case FI_WAIT_POLLFD:
		break;
	case FI_WAIT_MUTEX_COND:
		return -FI_ENOSYS;
	default:
		return -FI_EINVAL;
	}
	wait->kind = kind;
	return 0;
}

/* The wait that holds the descriptor for this one, or NULL if its kind has none. */
static struct weft_wait *descriptor_holder(struct weft_wait *wait)
{
	if (wait && wait->set)
		wait = wait->set;
	return wait && (wait->kind == FI_WAIT_FD || wait->kind == FI_WAIT_POLLFD) ? wait : NULL;
}

/* The list is one descriptor, which never changes. */
static int get_pollfds(int fd, struct fi_wait_pollfd *list)
{
	size_t room = list->nfds;

	list->change_index = 1;
	list->nfds = 1;
	if (!room)
		return -FI_ETOOSMALL;
	if (!list->fd)
		return -FI_EINVAL;
	list->fd[0] = (struct pollfd){ .fd = fd, .events = POLLIN };
	return 0;
}

int weft_wait_control(struct weft_wait *wait, int command, void *argument)
{
	int fd;

	if (command != FI_GETWAIT && command != FI_GETWAITOBJ)
		return -FI_ENOSYS;
	if (!argument)
		return -FI_EINVAL;
	if (command == FI_GETWAITOBJ) {
		*(enum fi_wait_obj *)argument = (wait->set ? wait->set : wait)->kind;
		return 0;
	}

	wait = descriptor_holder(wait);
	fd = wait ? weft_wait_fd(wait) : -FI_ENODATA;
	if (fd < 0)
		return fd;
	if (wait->kind == FI_WAIT_POLLFD)
		return get_pollfds(fd, argument);
	*(int *)argument = fd;
	return 0;
}

static struct weft_wait *wait_of(struct fid *fid)
{
	struct wait_set *set = weft_fid_as(fid, FI_CLASS_WAIT);
	struct weft_cntr *cntr = weft_cntr_of(fid);
	struct weft_cq *cq = weft_cq_of(fid);
	struct weft_eq *eq = weft_eq_of(fid);

	if (cq)
		return &cq->ring.wait;
	if (cntr)
		return &cntr->counter.wait;
	if (eq)
		return &eq->wait;
	return set ? &set->wait : NULL;
}

int weft_trywait(struct fid_fabric *fabric, struct fid **fids, int count)
{
	int err = count < 0 || (count && !fids) ? -FI_EINVAL : 0;

	for (int i = 0; i < count && !err; i++) {
		struct weft_wait *wait = descriptor_holder(wait_of(fids[i]));

		err = wait ? weft_wait_try(wait) : -FI_EINVAL;
	}
	return err;
}

static bool set_has_news(void *wait)
{
	return weft_wait_has_news(wait);
}

static int set_wait(struct fid_wait *fid, int timeout)
{
	struct weft_wait *wait = &weft_container(fid, struct wait_set, fid)->wait;

	return weft_wait_until(wait, set_has_news, wait, weft_deadline(timeout));
}

static int set_close(struct fid *fid)
{
	struct wait_set *set = weft_container(fid, struct wait_set, fid.fid);

	if (set->wait.member_count)
		return -FI_EBUSY;
	weft_wait_fini(&set->wait);
	set->fabric->users--;
	free(set);
	return 0;
}

static int set_control(struct fid *fid, int command, void *argument)
{
	return weft_wait_control(wait_of(fid), command, argument);
}

static struct fi_ops fid_ops = WEFT_FID_OPS(set_close, weft_no_bind, set_control, weft_no_ops_open);

static struct fi_ops_wait wait_ops = {
	.size = sizeof(struct fi_ops_wait),
	.wait = set_wait,
};

int weft_wait_set_open(struct fid_fabric *fabric, struct fi_wait_attr *attr,
		       struct fid_wait **opened)
{
	struct wait_set *set;
	int err;

	if (!attr || !opened || attr->wait_obj == FI_WAIT_NONE)
		return -FI_EINVAL;
	if (attr->flags)
		return -FI_EBADFLAGS;
	set = weft_calloc(1, sizeof(*set));
	if (!set)
		return -FI_ENOMEM;

	weft_wait_init(&set->wait, NULL);
	err = weft_wait_choose(&set->wait, attr->wait_obj, NULL);
	if (err) {
		free(set);
		return err;
	}
	set->fid.fid = weft_fid(FI_CLASS_WAIT, NULL, &fid_ops);
	set->fid.ops = &wait_ops;
	set->fabric = weft_fabric(fabric);
	set->fabric->users++;
	*opened = &set->fid;
	return 0;
}
