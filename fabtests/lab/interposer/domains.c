/*
 * Protection domains and address handles, and the thread and parent domains that Soft-RoCE lacks.
 * Those two exist only here: the device is given the protection domain under them.
 */
#include <errno.h>
#include <stdlib.h>

#include "model.h"

struct parent {
	struct ibv_pd pd;
	struct parent *next;
	struct ibv_pd *real;
	struct ibv_td *td;
};

static struct parent *parents;

static struct parent **find_parent(const struct ibv_pd *pd)
{
	struct parent **link = &parents;

	while (*link && &(*link)->pd != pd)
		link = &(*link)->next;
	return link;
}

struct ibv_pd *model_real_pd(struct ibv_pd *pd)
{
	struct parent *parent;

	pthread_mutex_lock(&model_lock);
	parent = *find_parent(pd);
	pthread_mutex_unlock(&model_lock);
	return parent ? parent->real : pd;
}

static struct ibv_td *alloc_td(struct ibv_context *context, struct ibv_td_init_attr *attr)
{
	struct ibv_td *td;

	if (model_number_setting("WEFT_LAB_THREAD_DOMAINS") < 0) {
		errno = EOPNOTSUPP;
		return NULL;
	}
	if (model_fails("ibv_alloc_td", ENOMEM) ||
	    model_exhausted(INTERPOSER_THREAD_DOMAINS, "WEFT_LAB_THREAD_DOMAINS"))
		return NULL;
	td = model_allocate(sizeof(*td));
	td->context = context;
	return model_made(INTERPOSER_THREAD_DOMAINS, td);
}

static int dealloc_td(struct ibv_td *td)
{
	bool used = false;

	pthread_mutex_lock(&model_lock);
	for (const struct parent *parent = parents; parent; parent = parent->next)
		used |= parent->td == td;
	pthread_mutex_unlock(&model_lock);
	if (used)
		return model_violation("thread domain freed before its parent domain");
	free(td);
	return model_released(INTERPOSER_THREAD_DOMAINS, "ibv_dealloc_td", 0);
}

static struct ibv_pd *alloc_parent_domain(struct ibv_context *context,
					  struct ibv_parent_domain_init_attr *attr)
{
	struct parent *parent;

	if (model_fails("ibv_alloc_parent_domain", ENOMEM))
		return NULL;
	parent = model_allocate(sizeof(*parent));
	pthread_mutex_lock(&model_lock);
	*parent = (struct parent){ *attr->pd, parents, attr->pd, attr->td };
	parents = parent;
	pthread_mutex_unlock(&model_lock);
	return model_made(INTERPOSER_PARENT_DOMAINS, &parent->pd);
}

void model_hook_domains(struct verbs_context *context)
{
	context->alloc_td = alloc_td;
	context->dealloc_td = dealloc_td;
	context->alloc_parent_domain = alloc_parent_domain;
}

struct ibv_pd *ibv_alloc_pd(struct ibv_context *context)
{
	if (model_fails(__func__, ENOMEM))
		return NULL;
	return model_made(INTERPOSER_PDS, REAL(ibv_alloc_pd)(context));
}

static int free_parent(struct parent **link)
{
	struct parent *parent = *link;

	for (const struct model_queue *queue = model_queues; queue; queue = queue->next) {
		if (queue->owner && queue->pd == &parent->pd)
			return model_violation("parent domain freed before its queues");
	}
	*link = parent->next;
	free(parent);
	return 0;
}

int ibv_dealloc_pd(struct ibv_pd *pd)
{
	enum interposer_object kind = INTERPOSER_PARENT_DOMAINS;
	struct parent **link;
	int err;

	pthread_mutex_lock(&model_lock);
	link = find_parent(pd);
	if (!*link)
		kind = INTERPOSER_PDS;
	err = *link ? free_parent(link) : REAL(ibv_dealloc_pd)(pd);
	pthread_mutex_unlock(&model_lock);
	return model_released(kind, __func__, err);
}

static const struct ibv_td *thread_domain_of(const struct model_queue *queue)
{
	const struct parent *parent = *find_parent(queue->pd);

	return parent && queue->owner && queue->kind == MODEL_SEND ? parent->td : NULL;
}

struct interposer_sharing interposer_thread_domains(void)
{
	struct interposer_sharing sharing = { 0 };

	pthread_mutex_lock(&model_lock);
	for (const struct model_queue *queue = model_queues; queue; queue = queue->next) {
		const struct ibv_td *td = thread_domain_of(queue);
		bool first = td, shared = false, before = true;

		for (const struct model_queue *other = model_queues; first && other;
		     other = other->next) {
			before &= other != queue;
			if (thread_domain_of(other) != td)
				continue;
			first = !before;
			shared |= other->cq != queue->cq;
		}
		sharing.used += first;
		sharing.shared += first && shared;
	}
	pthread_mutex_unlock(&model_lock);
	return sharing;
}

struct ibv_ah *ibv_create_ah(struct ibv_pd *pd, struct ibv_ah_attr *attr)
{
	struct ibv_ah_attr own = *attr;

	if (model_fails(__func__, ENOMEM))
		return NULL;
	errno = model_subnet_path(pd->context, &own);
	if (errno)
		return NULL;
	return model_made(INTERPOSER_AHS, REAL(ibv_create_ah)(model_real_pd(pd), &own));
}

int ibv_destroy_ah(struct ibv_ah *ah)
{
	int err;

	pthread_mutex_lock(&model_lock);
	err = model_check_unused(ah);
	pthread_mutex_unlock(&model_lock);
	return model_released(INTERPOSER_AHS, __func__, err ?: REAL(ibv_destroy_ah)(ah));
}
