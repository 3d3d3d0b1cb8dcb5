/* Every defined pair of operation and datatype, in each kind of memory. */
#include "rig/pairs.h"
#include "rig/reference.h"

static void check_never_lent(struct rig *rig)
{
	rig_equal(rig_counter(&rig->ep, "atomic_nic"), 0);
	rig_equal(rig_remote_counter(rig, rig->target, "loans"), 0);
	rig_equal(rig_remote_counter(rig, rig->target, "atomic_loopback"), 0);
}

RIG_TEST(atomic_pairs, match_the_reference_in_held_memory, .ep.window_size = PAIRS_WINDOW_SIZE,
	 .env = "FI_WEFT_ATOMICS=cpu")
{
	pairs_try_small(rig);
	check_never_lent(rig);
}

RIG_TEST(atomic_pairs, match_the_reference_in_shared_memory, .ep.window_size = PAIRS_WINDOW_SIZE,
	 .shared_window = true)
{
	pairs_try_small(rig);
	check_never_lent(rig);
}

RIG_TEST(atomic_pairs, match_the_reference_in_memory_that_rc_has_borrowed,
	 .ep.window_size = PAIRS_WINDOW_SIZE, .env = "FI_WEFT_ATOMICS=nic", .timeout = 300)
{
	bool lent = rig_lends(rig->link);

	op_works(&rig->ep, rig->remote);
	rig_equal(rig_remote_counter(rig, rig->target, "loans"), lent);
	pairs_try_small(rig);
	rig_equal(rig_remote_counter(rig, rig->target, "atomic_loopback") > 0, lent);
}

RIG_TEST(atomic_pairs, match_the_reference_on_arrays_of_64_kib, .ep.window_size = PAIRS_WINDOW_SIZE,
	 .timeout = 600)
{
	pairs_try_large(rig);
	check_never_lent(rig);
}

static bool check_validity(struct rig_ep *ep, enum ref_family family, enum fi_datatype datatype,
			   enum fi_op op)
{
	static int (*const valid[])(struct fid_ep *, enum fi_datatype, enum fi_op,
				    size_t *) = { fi_atomicvalid, fi_fetch_atomicvalid,
						  fi_compare_atomicvalid };
	static const uint64_t flags[] = { 0, FI_FETCH_ATOMIC, FI_COMPARE_ATOMIC };
	bool defined =
		datatype < REF_DATATYPES && op < REF_OPS && ref_defined(family, datatype, op);
	int status = defined ? 0 : -FI_EOPNOTSUPP;
	struct fi_atomic_attr attr;
	size_t count;

	rig_note("family %d, datatype %d, op %d", family, datatype, op);
	rig_equal(valid[family](ep->fid, datatype, op, &count), status);
	rig_equal(fi_query_atomic(ep->domain, datatype, op, &attr, flags[family]), status);
	if (defined) {
		rig_equal(attr.size, ref_size(datatype));
		rig_equal(attr.count, count);
		rig_true(count * attr.size >= 64 * KIB);
	}
	return defined;
}

RIG_TEST(atomic_pairs, are_reported_valid_and_no_others_are, .ranks = 1)
{
	struct fi_atomic_attr attr;
	size_t pairs = 0;

	/* Later versions of libfabric may define the next few values of both. */
	for (enum fi_datatype datatype = 0; datatype < REF_DATATYPES + 8; datatype++) {
		for (enum fi_op op = 0; op < REF_OPS + 8; op++) {
			bool defined = false;

			for (enum ref_family family = 0; family < REF_FAMILIES; family++)
				defined |= check_validity(&rig->ep, family, datatype, op);
			pairs += defined;
		}
	}
	rig_equal(pairs, PAIRS_DEFINED);
	rig_true(fi_query_atomic(rig->ep.domain, FI_INT32, FI_SUM, &attr, FI_TAGGED) < 0);
	rig_true(fi_query_atomic(rig->ep.domain, FI_INT32, FI_SUM, &attr,
				 FI_FETCH_ATOMIC | FI_COMPARE_ATOMIC) < 0);
}
