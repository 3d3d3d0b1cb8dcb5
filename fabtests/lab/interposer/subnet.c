/* Makes the lab's RoCE ports pass for InfiniBand ones, whose subnet manager may change its mind. */
#include <errno.h>
#include <stdatomic.h>
#include <string.h>

#include "model.h"

enum {
	PORTS = 2,
	PKEYS = 4,
	PKEY = 0x8001,
	LIMITED_DEFAULT_PKEY = 0x7fff,
};

static atomic_uint first_lid, pkey_index;
static atomic_uint inits, paths;
/* What each port really has, as of the last look at its table. Under the model's lock. */
static struct ibv_gid_entry real_gids[PORTS];

static unsigned int number_of(const struct ibv_context *context)
{
	const char *name = context->device->name;

	return (unsigned int)(name[strlen(name) - 1] - '0') % PORTS;
}

void interposer_set_subnet(unsigned int lid, unsigned int index)
{
	first_lid = lid;
	pkey_index = index;
	inits = paths = 0;
}

struct interposer_subnet_uses interposer_subnet_uses(void)
{
	return (struct interposer_subnet_uses){ inits, paths };
}

void model_subnet_port(const struct ibv_context *context, struct ibv_port_attr *attr)
{
	if (!first_lid)
		return;
	attr->link_layer = IBV_LINK_LAYER_INFINIBAND;
	attr->flags &= ~IBV_QPF_GRH_REQUIRED;
	attr->lid = (uint16_t)(first_lid + number_of(context));
	attr->pkey_tbl_len = PKEYS;
}

ssize_t model_subnet_gids(const struct ibv_context *context, struct ibv_gid_entry *entries,
			  ssize_t count)
{
	unsigned int number = number_of(context);

	if (!first_lid || count <= 0)
		return count;
	pthread_mutex_lock(&model_lock);
	for (ssize_t i = 0; i < count; i++) {
		/* The one that is a mapped IPv4 address. */
		if (!entries[i].gid.raw[0])
			real_gids[number] = entries[i];
	}
	pthread_mutex_unlock(&model_lock);
	entries[0] =
		(struct ibv_gid_entry){ .gid.raw = { 0xfe, 0x80, [15] = (uint8_t)(number + 1) },
					.port_num = 1,
					.gid_type = IBV_GID_TYPE_IB };
	return 1;
}

bool model_subnet_pkey(int index, __be16 *pkey)
{
	if (first_lid)
		*pkey = htobe16((unsigned int)index == pkey_index ? PKEY : LIMITED_DEFAULT_PKEY);
	return first_lid;
}

int model_subnet_path(const struct ibv_context *context, struct ibv_ah_attr *path)
{
	unsigned int to = path->dlid - first_lid;

	if (!first_lid)
		return 0;
	if (to >= PORTS)
		return EHOSTUNREACH;
	pthread_mutex_lock(&model_lock);
	path->grh = (struct ibv_global_route){
		.dgid = real_gids[to].gid,
		.sgid_index = (uint8_t)real_gids[number_of(context)].gid_index,
		.hop_limit = 1,
	};
	pthread_mutex_unlock(&model_lock);
	path->is_global = true;
	path->dlid = 0;
	paths++;
	return 0;
}

int model_subnet_qp(const struct ibv_context *context, struct ibv_qp_attr *attr, int mask)
{
	if (first_lid && mask & IBV_QP_PKEY_INDEX) {
		if (attr->pkey_index != pkey_index)
			return EACCES;
		attr->pkey_index = 0;
		inits++;
	}
	/* No queue pair has that number, so nothing answers. */
	if (first_lid && mask & IBV_QP_AV && model_number_setting("WEFT_LAB_FABRICS") == 2 &&
	    attr->ah_attr.dlid - first_lid != number_of(context))
		attr->dest_qp_num ^= 1 << 23;
	return mask & IBV_QP_AV ? model_subnet_path(context, &attr->ah_attr) : 0;
}
