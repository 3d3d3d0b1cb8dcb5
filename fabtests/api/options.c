/* fi_getopt and fi_setopt. */
#include "rig/rig.h"

/* Those of libfabric 2.x, each followed by the ones for tagged messages, RMA and atomics. */
#define OPT_MAX_MSG_SIZE 12
#define OPT_INJECT_MSG_SIZE 16
#define CLASSES 4

static size_t get(struct fid_ep *ep, int name)
{
	size_t value, size = sizeof(value);

	rig_ok(fi_getopt(&ep->fid, FI_OPT_ENDPOINT, name, &value, &size));
	rig_equal(size, sizeof(value));
	return value;
}

static int set(struct fid_ep *ep, int name, size_t value)
{
	return fi_setopt(&ep->fid, FI_OPT_ENDPOINT, name, &value, sizeof(value));
}

static ssize_t transmit(struct rig *rig, int class, bool inject, size_t size)
{
	static char bytes[INJECT_SIZE];
	const struct rig_remote *to = rig->remote;
	struct fid_ep *ep = rig->ep.fid;

	switch (class) {
	case 0:
		return inject ? fi_inject(ep, bytes, size, to->addr) :
				fi_send(ep, bytes, size, NULL, to->addr, NULL);
	case 1:
		return inject ? fi_tinject(ep, bytes, size, to->addr, 0) :
				fi_tsend(ep, bytes, size, NULL, to->addr, 0, NULL);
	case 2:
		return inject ? fi_inject_write(ep, bytes, size, to->addr, to->base, to->key) :
				fi_write(ep, bytes, size, NULL, to->addr, to->base, to->key, NULL);
	default:
		return inject ? fi_inject_atomic(ep, bytes, size, to->addr, to->base, to->key,
						 FI_UINT8, FI_SUM) :
				fi_atomic(ep, bytes, size, NULL, to->addr, to->base, to->key,
					  FI_UINT8, FI_SUM, NULL);
	}
}

RIG_TEST(options, each_size_can_be_lowered_and_then_binds_its_class, .ep.caps = ALL_CLASSES)
{
	struct fid_ep *ep = rig->ep.fid;

	rig_equal(get(ep, OPT_MAX_MSG_SIZE), rig->ep.info->ep_attr->max_msg_size);
	rig_equal(get(ep, OPT_INJECT_MSG_SIZE), rig->ep.info->tx_attr->inject_size);
	for (int i = 0; i < 2 * CLASSES; i++) {
		int name = OPT_MAX_MSG_SIZE + i;
		size_t most = get(ep, name), lower = 100 - i;

		rig_note("option %d", name);
		rig_equal(set(ep, name, most + 1), -FI_EINVAL);
		rig_ok(set(ep, name, lower));
		rig_equal(get(ep, name), lower);
		rig_equal(transmit(rig, i % CLASSES, i >= CLASSES, lower + 1), -FI_EMSGSIZE);
		rig_post(&rig->ep, transmit(rig, i % CLASSES, i >= CLASSES, lower));
	}
	rig_drain(&rig->ep, CLASSES);
}

RIG_TEST(options, that_are_unknown_or_of_another_size_are_refused, .ranks = 1)
{
	struct fid *fid = &rig->ep.fid->fid;
	size_t value = 0, size = 1;

	rig_ok(set(rig->ep.fid, FI_OPT_MIN_MULTI_RECV, 1000));
	rig_equal(fi_setopt(fid, FI_OPT_ENDPOINT, FI_OPT_MIN_MULTI_RECV, &value, 1), -FI_EINVAL);
	rig_equal(get(rig->ep.fid, FI_OPT_MIN_MULTI_RECV), 1000);
	rig_equal(fi_getopt(fid, FI_OPT_ENDPOINT, FI_OPT_MIN_MULTI_RECV, &value, &size),
		  -FI_ETOOSMALL);
	rig_true(size == sizeof(value) && !value);
	rig_equal(fi_getopt(fid, FI_OPT_ENDPOINT, 999, &value, &size), -FI_ENOPROTOOPT);
	rig_equal(fi_getopt(fid, 999, FI_OPT_MIN_MULTI_RECV, &value, &size), -FI_ENOPROTOOPT);
	rig_equal(set(rig->ep.fid, 999, 1), -FI_ENOPROTOOPT);
}
