#include <stdio.h>
#include "trial.h"

struct trial trial;

bool trial_failed(const char *what, ssize_t result)
{
	const char *error = fi_strerror((int)-result);

	if (!result)
		return false;
	rig_check(result < 0 && result > -FI_ERRNO_MAX, "%s gave %zd", what, result);
	rig_check(result != -FI_EADDRNOTAVAIL, "%s failed as if a stranger had sent it", what);
	rig_check(trial.struck(), "%s failed with no fault: %s", what, error);
	rig_check(trial.failures_left--, "%s keeps failing: %s", what, error);
	if (trial.on_failure)
		trial.on_failure();
	return true;
}

bool trial_refused(const char *what, ssize_t result)
{
	if (!trial_failed(what, result))
		return false;
	*trial.refused = true;
	if (trial.gives_up)
		trial.end();
	return true;
}

void trial_keep(struct fid *object)
{
	rig_true(trial.object_count < TRIAL_OBJECTS);
	trial.objects[trial.object_count++] = object;
}

void trial_close(struct fid *object)
{
	for (size_t i = 0; i < trial.object_count; i++)
		if (trial.objects[i] == object)
			trial.objects[i] = NULL;
	rig_ok(fi_close(object));
}

void trial_close_all(void)
{
	hook_step("close");
	while (trial.object_count--)
		if (trial.objects[trial.object_count])
			rig_ok(fi_close(trial.objects[trial.object_count]));
	while (trial.info_count--)
		fi_freeinfo(trial.infos[trial.info_count]);
	trial.object_count = 0;
	trial.info_count = 0;
}

void trial_allow_tcp(void)
{
	char links[64];

	snprintf(links, sizeof(links), "%s,tcp", getenv("FI_WEFT_LINKS"));
	setenv("FI_WEFT_LINKS", links, 1);
}

/* A device that fails is left out of the list. To this caller, who needs it, that is an error. */
static int find_info(struct fi_info *hints, const char *node, uint64_t flags, struct fi_info **list)
{
	int err = fi_getinfo(RIG_API_VERSION, node, node ? "0" : NULL, flags, hints, list);

	if (err || !rig_on_verbs(trial.link) || node || (*list)->next)
		return err;
	fi_freeinfo(*list);
	return -FI_ENODEV;
}

struct fi_info *trial_getinfo(const struct rig_ep_options *options, const char *node,
			      uint64_t flags)
{
	struct fi_info *hints = rig_hints(options), *list;

	trial.infos[trial.info_count++] = hints;
	if (options->auth_key) {
		hints->ep_attr->auth_key = (uint8_t *)strdup(options->auth_key);
		hints->ep_attr->auth_key_size = strlen(options->auth_key);
		hints->domain_attr->auth_key = (uint8_t *)strdup(options->auth_key);
		hints->domain_attr->auth_key_size = strlen(options->auth_key);
	}
	INSIST(find_info(hints, node, flags, &list));
	trial.infos[trial.info_count++] = list;
	return list;
}

void trial_open_domain(struct rig_ep *ep, struct fi_info *info)
{
	*ep = (struct rig_ep){ .info = info };
	OPEN(ep->fabric, fi_fabric(ep->info->fabric_attr, &ep->fabric, NULL));
	OPEN(ep->domain, fi_domain(ep->fabric, ep->info, &ep->domain, NULL));
}

void trial_open_side(struct rig_ep *ep, struct fi_info *info)
{
	struct fi_cq_attr cq = { .format = FI_CQ_FORMAT_TAGGED };

	trial_open_domain(ep, info);
	OPEN(ep->av, fi_av_open(ep->domain, &(struct fi_av_attr){ 0 }, &ep->av, NULL));
	OPEN(ep->cq, fi_cq_open(ep->domain, &cq, &ep->cq, NULL));
	OPEN(ep->fid, fi_endpoint(ep->domain, ep->info, &ep->fid, NULL));
	INSIST(fi_ep_bind(ep->fid, &ep->av->fid, 0));
	INSIST(fi_ep_bind(ep->fid, &ep->cq->fid, FI_TRANSMIT | FI_RECV));
	INSIST(fi_enable(ep->fid));
}

static int insert(struct fid_av *av, const char *name, fi_addr_t *addr)
{
	int err = 0, count = fi_av_insert(av, name, 1, addr, FI_SYNC_ERR, &err);

	rig_check(count == 1 ? !err : count < 0 || err, "%d inserted, with error %d", count, err);
	return count < 0 ? count : -abs(err);
}

fi_addr_t trial_insert_name(struct fid_av *av, const char *name)
{
	fi_addr_t addr;

	INSIST(insert(av, name, &addr));
	return addr;
}

fi_addr_t trial_insert(struct fid_av *av, struct fid_ep *other)
{
	char name[RIG_NAME_MAX];

	rig_ok(fi_getname(&other->fid, name, &(size_t){ sizeof(name) }));
	return trial_insert_name(av, name);
}
