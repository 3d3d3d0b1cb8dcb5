/*
 * Registrations. Some are listed, since they cannot serve every request. mlx5 delivers a small receive
 * inside its completion, and the CPU then copies it to the iova as if that were a pointer. On iWARP
 * the answer to a read arrives as a write, which siw alone lets into any writable region.
 */
#include <errno.h>
#include <stdatomic.h>
#include <pthread.h>
#include <stdlib.h>
#include <unistd.h>

#include "model.h"

#undef ibv_reg_mr
#undef ibv_reg_mr_iova

struct region {
	struct region *next;
	const struct ibv_mr *mr;
	bool moved; /* its iova is not its address */
	bool no_sink;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct region *regions;
static atomic_bool refusing;

void interposer_refuse_registrations(bool refuse)
{
	atomic_store(&refusing, refuse);
}

static int charge(unsigned int access)
{
	long delay = model_number_setting("WEFT_LAB_REGISTRATION_US");
	bool relaxed = access & IBV_ACCESS_RELAXED_ORDERING;

	if (relaxed && access & IBV_ACCESS_REMOTE_WRITE && model_demands_order())
		return errno = model_violation("relaxed ordering on a region that peers write");
	if (atomic_load(&refusing))
		return errno = ENOMEM;
	if (delay > 0)
		usleep((useconds_t)delay);
	pthread_mutex_lock(&model_lock);
	model_totals.registrations++;
	model_totals.relaxed_registrations += relaxed;
	pthread_mutex_unlock(&model_lock);
	return 0;
}

struct ibv_mr *ibv_reg_mr_iova2(struct ibv_pd *pd, void *addr, size_t length, uint64_t iova,
				unsigned int access)
{
	bool no_sink = model_is_iwarp(pd->context) && !(access & IBV_ACCESS_REMOTE_WRITE);
	bool moved = iova != (uintptr_t)addr;
	struct region *record;
	struct ibv_mr *mr;

	if (model_fails("ibv_reg_mr", ENOMEM) || model_check_keys(addr, iova, access) ||
	    charge(access))
		return NULL;
	model_note_pin();
	mr = REAL_SINCE(ibv_reg_mr_iova2, "IBVERBS_1.8")(model_real_pd(pd), addr, length, iova,
							 access);
	model_made(INTERPOSER_MRS, mr);
	if (!mr || (!moved && !no_sink))
		return mr;
	record = model_allocate(sizeof(*record));
	pthread_mutex_lock(&lock);
	*record = (struct region){ regions, mr, moved, no_sink };
	regions = record;
	pthread_mutex_unlock(&lock);
	return mr;
}

struct ibv_mr *ibv_reg_mr_iova(struct ibv_pd *pd, void *addr, size_t length, uint64_t iova,
			       int access)
{
	return ibv_reg_mr_iova2(pd, addr, length, iova, access);
}

struct ibv_mr *ibv_reg_mr(struct ibv_pd *pd, void *addr, size_t length, int access)
{
	return ibv_reg_mr_iova2(pd, addr, length, (uintptr_t)addr, access);
}

int ibv_dereg_mr(struct ibv_mr *mr)
{
	struct region **link = &regions, *record;
	int err;

	pthread_mutex_lock(&model_lock);
	err = model_check_unbound(mr, "region deregistered");
	pthread_mutex_unlock(&model_lock);
	if (err)
		return err;
	pthread_mutex_lock(&lock);
	while (*link && (*link)->mr != mr)
		link = &(*link)->next;
	record = *link;
	err = REAL(ibv_dereg_mr)(mr);
	if (!err && record) {
		*link = record->next;
		free(record);
	}
	pthread_mutex_unlock(&lock);
	return model_released(INTERPOSER_MRS, __func__, err);
}

/* What is listed of the regions of those buffers, taken together. */
static struct region look_up(const struct ibv_pd *pd, const struct ibv_sge *sges, int count)
{
	struct region found = { 0 };

	pthread_mutex_lock(&lock);
	for (const struct region *record = regions; record; record = record->next) {
		for (int i = 0; i < count; i++) {
			if (record->mr->pd != pd || record->mr->lkey != sges[i].lkey)
				continue;
			found.moved |= record->moved;
			found.no_sink |= record->no_sink && sges[i].length;
		}
	}
	pthread_mutex_unlock(&lock);
	return found;
}

int model_check_receive(const struct ibv_pd *pd, const struct ibv_recv_wr *wr)
{
	if (look_up(pd, wr->sg_list, wr->num_sge).moved)
		return model_violation("a receive buffer's iova is not its address");
	return 0;
}

int model_check_sink(const struct ibv_pd *pd, const struct ibv_send_wr *wr)
{
	if (look_up(pd, wr->sg_list, wr->num_sge).no_sink)
		return model_violation("on iWARP, a read's sink lacks remote write rights");
	return 0;
}
