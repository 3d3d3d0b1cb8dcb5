#include <linux/capability.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>
#include "lab.h"

#define AT(word) (word).region->addr, (word).region->base + (word).offset, (word).region->key

void lab_post_write(struct lab_word word, const void *bytes, size_t size, uint64_t flags)
{
	struct iovec local = { (void *)bytes, size };
	struct fi_rma_iov remote = { word.region->base + word.offset, size, word.region->key };
	struct fi_msg_rma msg = {
		.msg_iov = &local,
		.iov_count = 1,
		.addr = word.region->addr,
		.rma_iov = &remote,
		.rma_iov_count = 1,
		.context = (void *)bytes,
	};

	rig_post(word.ep, fi_writemsg(word.ep->fid, &msg, flags | FI_COMPLETION));
}

void lab_post_read(struct lab_word word, void *bytes, size_t size)
{
	rig_post(word.ep, fi_read(word.ep->fid, bytes, size, NULL, AT(word), bytes));
}

void lab_post_fetch(struct lab_word word, enum fi_datatype type, enum fi_op op, size_t count,
		    const void *operand, void *result)
{
	rig_post(word.ep, fi_fetch_atomic(word.ep->fid, operand, count, NULL, result, NULL,
					  AT(word), type, op, result));
}

void lab_post_add_one(struct lab_word word, uint64_t *result)
{
	static const uint64_t one = 1;

	lab_post_fetch(word, FI_UINT64, FI_SUM, 1, &one, result);
}

void lab_post_add_one32(struct lab_word word, uint32_t *result)
{
	static const uint32_t one = 1;

	lab_post_fetch(word, FI_UINT32, FI_SUM, 1, &one, result);
}

void lab_post_swap(struct lab_word word, const uint64_t *compare, const uint64_t *value,
		   uint64_t *result)
{
	rig_post(word.ep, fi_compare_atomic(word.ep->fid, value, 1, NULL, compare, NULL, result,
					    NULL, AT(word), FI_UINT64, FI_CSWAP, result));
}

void lab_write(struct lab_word word, uint64_t value)
{
	lab_post_write(word, &value, sizeof(value), FI_DELIVERY_COMPLETE);
	rig_done(word.ep, &value);
}

uint64_t lab_read(struct lab_word word)
{
	uint64_t value = 0;

	lab_post_read(word, &value, sizeof(value));
	rig_done(word.ep, &value);
	return value;
}

uint64_t lab_fetch(struct lab_word word, enum fi_op op, uint64_t operand)
{
	uint64_t result = 0;

	lab_post_fetch(word, FI_UINT64, op, 1, &operand, &result);
	rig_done(word.ep, &result);
	return result;
}

uint64_t lab_swap(struct lab_word word, uint64_t compare, uint64_t value)
{
	uint64_t result = 0;

	lab_post_swap(word, &compare, &value, &result);
	rig_done(word.ep, &result);
	return result;
}

void lab_borrow(struct lab_word word)
{
	uint64_t rma, atomics;

	lab_read(word);
	lab_fetch(word, FI_SUM, 0);
	rma = rig_counter(word.ep, "rma_nic");
	atomics = rig_counter(word.ep, "atomic_nic");
	lab_read(word);
	lab_fetch(word, FI_SUM, 0);
	rig_equal(rig_counter(word.ep, "rma_nic"), rma + 1);
	rig_equal(rig_counter(word.ep, "atomic_nic"), atomics + 1);
}

void lab_expect_each_once(const uint64_t *values, size_t count, uint64_t first)
{
	bool *seen = rig_alloc(count);

	for (size_t i = 0; i < count; i++) {
		uint64_t index = values[i] - first;

		rig_check(index < count && !seen[index], "operation %zu fetched %llu, %s", i,
			  (unsigned long long)values[i],
			  index < count ? "as another did" : "which is out of range");
		seen[index] = true;
	}
	free(seen);
}

/* Root ignores the limit while it has CAP_IPC_LOCK. */
void lab_limit_locked_memory(size_t bytes)
{
	struct __user_cap_header_struct header = { .version = _LINUX_CAPABILITY_VERSION_3 };
	struct __user_cap_data_struct caps[_LINUX_CAPABILITY_U32S_3];

	keep_stderr();
	rig_ok(setrlimit(RLIMIT_MEMLOCK, &(struct rlimit){ bytes, bytes }));
	rig_ok(syscall(SYS_capget, &header, caps));
	caps[CAP_TO_INDEX(CAP_IPC_LOCK)].effective &= ~CAP_TO_MASK(CAP_IPC_LOCK);
	rig_ok(syscall(SYS_capset, &header, caps));
}

void lab_open(struct rig_ep *ep, int device)
{
	rig_ep_open(ep, &(struct rig_ep_options){ .domain = device, .window_size = 4096 });
}

void lab_read_objects(long alive[INTERPOSER_OBJECT_KINDS])
{
	for (enum interposer_object kind = 0; kind < INTERPOSER_OBJECT_KINDS; kind++)
		alive[kind] = interposer_alive(kind);
}

void lab_expect_objects(const long alive[INTERPOSER_OBJECT_KINDS])
{
	for (enum interposer_object kind = 0; kind < INTERPOSER_OBJECT_KINDS; kind++)
		rig_check(interposer_alive(kind) == alive[kind], "%ld %s are left over",
			  interposer_alive(kind) - alive[kind], interposer_object_name(kind));
}
