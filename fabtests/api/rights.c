/* Who reaches a region: the capabilities of an endpoint, and keys of both kinds. */
#include <sys/mman.h>
#include "rig/rig.h"

#define REMOTE_ACCESS (FI_REMOTE_READ | FI_REMOTE_WRITE)
#define LARGE (300 * KIB)

static bool allows(uint64_t caps, enum op_kind kind)
{
	static const uint64_t needed[OP_KINDS] = {
		[OP_WRITE] = FI_RMA | FI_REMOTE_WRITE,	   [OP_READ] = FI_RMA | FI_REMOTE_READ,
		[OP_ATOMIC] = FI_ATOMIC | FI_REMOTE_WRITE, [OP_FETCH] = FI_ATOMIC | REMOTE_ACCESS,
		[OP_COMPARE] = FI_ATOMIC | REMOTE_ACCESS,
	};

	return (caps & needed[kind]) == needed[kind];
}

static uint64_t count_bypasses(const struct rig_ep *ep)
{
	return rig_counter(ep, "rma_nic") + rig_counter(ep, "atomic_nic") +
	       rig_counter(ep, "rma_direct") + rig_counter(ep, "atomic_direct");
}

/* Later rounds have the rkey, and the loan. */
static void try_each_kind(struct rig_ep *ep, const struct rig_remote *to, uint64_t caps)
{
	char *bytes = rig_alloc(LARGE);

	for (int i = 0; i < 4 * OP_KINDS; i++) {
		enum op_kind kind = i % OP_KINDS;
		struct op op = { kind,
				 FORM_MSG,
				 to,
				 0,
				 i / OP_KINDS == 2 && kind <= OP_READ ? LARGE : WORD,
				 bytes,
				 bytes,
				 bytes,
				 .datatype = FI_UINT64,
				 kind == OP_COMPARE ? FI_CSWAP : FI_SUM,
				 FI_DELIVERY_COMPLETE };

		rig_note("kind %d under %s", kind, fi_tostr(&caps, FI_TYPE_CAPS));
		memset(bytes, !allows(caps, kind), op.size);
		if (allows(caps, kind))
			op_run(ep, &op);
		else
			op_fails(ep, &op, FI_EACCES);
	}
	rig_sync();
	memset(bytes, 0, LARGE);
	rig_same(to->memory, bytes, LARGE);
	free(bytes);
}

/* The second rank of such a test only turns self into tcp. */
RIG_TEST(rights, an_endpoint_serves_only_what_its_capabilities_name, .ranks = 2)
{
	static const uint64_t cases[] = {
		FI_MSG,
		FI_RMA | FI_ATOMIC | FI_READ | FI_WRITE,
		FI_RMA | FI_ATOMIC | FI_REMOTE_READ,
		FI_RMA | FI_ATOMIC | FI_REMOTE_WRITE,
		FI_RMA | REMOTE_ACCESS,
		FI_ATOMIC | REMOTE_ACCESS,
	};
	uint64_t bypassing = rig->link == RIG_SHM || rig_lends(rig->link) ? FI_RMA | FI_ATOMIC :
			     rig->link == RIG_RC			  ? FI_RMA :
									    0;
	/* A neighbour maps what is shared, and the NIC borrows what is private. */
	char *memory =
		mmap(NULL, LARGE, PROT_READ | PROT_WRITE,
		     MAP_ANONYMOUS | (rig->link == RIG_SHM ? MAP_SHARED : MAP_PRIVATE), -1, 0);

	for (size_t i = 0; i < RIG_COUNT(cases); i++) {
		uint64_t before = count_bypasses(&rig->ep);
		struct rig_remote to;
		struct rig_ep target;

		rig_ep_open(&target, &(struct rig_ep_options){ cases[i], .domain = 1,
							       .window_size = LARGE, memory });
		to = rig_insert_ep(&rig->ep, &target);
		try_each_kind(&rig->ep, &to, cases[i]);
		rig_equal(count_bypasses(&rig->ep) > before,
			  cases[i] & bypassing && cases[i] & REMOTE_ACCESS);
		rig_ep_close(&target);
	}
}

RIG_TEST(rights, an_endpoint_is_no_exception_for_itself, .ranks = 1,
	 .ep.caps = FI_RMA | FI_ATOMIC | FI_READ | FI_WRITE | FI_REMOTE_READ)
{
	try_each_kind(&rig->ep, rig->remote, rig->options.ep.caps);
}

/* Two endpoints of one domain, and a peer for each. */
struct jobs {
	struct fid_domain *domain;
	struct fid_av *av;
	struct fid_cq *cq;
	struct fid_ep *ep[2];
	struct rig_ep peer[2];
	fi_addr_t addr[2];
};

static char *const job_keys[] = { "job A", "job B" };

static void jobs_open(struct jobs *jobs, const struct rig_ep *model, char *domain_key)
{
	struct fi_domain_attr domain_attr = *model->info->domain_attr;
	struct fi_ep_attr ep_attr = *model->info->ep_attr;
	struct fi_info info = *model->info;

	info.domain_attr = &domain_attr;
	info.ep_attr = &ep_attr;
	domain_attr.data_progress = FI_PROGRESS_AUTO;
	domain_attr.auth_key = (uint8_t *)domain_key;
	domain_attr.auth_key_size = domain_key ? strlen(domain_key) : 0;
	rig_ok(fi_domain(model->fabric, &info, &jobs->domain, NULL));
	rig_ok(fi_av_open(jobs->domain, &(struct fi_av_attr){ 0 }, &jobs->av, NULL));
	rig_ok(fi_cq_open(jobs->domain, &(struct fi_cq_attr){ 0 }, &jobs->cq, NULL));
	for (int job = 0; job < 2; job++) {
		char name[RIG_NAME_MAX];

		ep_attr.auth_key = (uint8_t *)job_keys[job];
		ep_attr.auth_key_size = strlen(job_keys[job]);
		rig_ok(fi_endpoint(jobs->domain, &info, &jobs->ep[job], NULL));
		rig_ok(fi_ep_bind(jobs->ep[job], &jobs->av->fid, 0));
		rig_ok(fi_ep_bind(jobs->ep[job], &jobs->cq->fid, FI_TRANSMIT | FI_RECV));
		rig_ok(fi_enable(jobs->ep[job]));
		rig_ok(fi_getname(&jobs->ep[job]->fid, name, &(size_t){ sizeof(name) }));
		rig_ep_open(&jobs->peer[job],
			    &(struct rig_ep_options){ .auth_key = job_keys[job], .domain = 1 });
		jobs->addr[job] = rig_insert(&jobs->peer[job], name);
	}
}

static void jobs_close(struct jobs *jobs)
{
	for (int job = 0; job < 2; job++) {
		rig_ep_close(&jobs->peer[job]);
		close_fid(jobs->ep[job]);
	}
	close_fid(jobs->cq);
	close_fid(jobs->av);
	close_fid(jobs->domain);
}

static void expect_reached(struct jobs *jobs, char *region_key, bool by_first, bool by_second)
{
	uint64_t memory = 0;
	struct fi_mr_attr attr = { &(struct iovec){ &memory, WORD }, 1, REMOTE_ACCESS,
				   .auth_key_size = region_key ? strlen(region_key) : 0,
				   (uint8_t *)region_key };
	struct word_op word;
	struct fid_mr *mr;

	rig_ok(fi_mr_regattr(jobs->domain, &attr, 0, &mr));
	for (int job = 0; job < 2; job++) {
		struct rig_remote to = { .addr = jobs->addr[job] };

		if (job ? by_second : by_first) {
			op_works(&jobs->peer[job], &to);
			continue;
		}
		for (enum op_kind kind = 0; kind < OP_KINDS; kind++)
			op_fails(&jobs->peer[job], op_word(&word, kind, &to, 0, 1),
				 FI_EKEYREJECTED);
	}
	close_fid(mr);
	rig_equal(memory, 0);
}

RIG_TEST(rights, a_region_is_reached_only_through_endpoints_with_its_auth_key, .ranks = 2)
{
	struct jobs jobs;

	jobs_open(&jobs, &rig->ep, job_keys[0]);
	expect_reached(&jobs, job_keys[0], true, false);
	expect_reached(&jobs, job_keys[1], false, true);
	expect_reached(&jobs, NULL, true, false);
	jobs_close(&jobs);
}

static void set_a_key_for_the_host(struct rig *rig)
{
	setenv("FI_WEFT_KEY", "what the site has chosen", 1);
}

RIG_TEST(rights, a_region_that_the_program_gave_no_auth_key_is_open_to_all_its_endpoints,
	 .ranks = 2, .prepare = set_a_key_for_the_host)
{
	struct jobs jobs;

	jobs_open(&jobs, &rig->ep, NULL);
	expect_reached(&jobs, NULL, true, true);
	jobs_close(&jobs);
}

/* By chance this fails once in 2^57 runs. */
RIG_TEST(rights, provider_keys_vary_in_56_bits, .ranks = 1, .ep.mr_mode = FI_MR_PROV_KEY)
{
	uint64_t ones = 0, zeroes = 0, memory;

	for (int i = 0; i < 64; i++) {
		struct fid_mr *mr;

		rig_ok(fi_mr_reg(rig->ep.domain, &memory, WORD, REMOTE_ACCESS, 0, 0, 0, &mr, NULL));
		ones |= fi_mr_key(mr);
		zeroes |= ~fi_mr_key(mr);
		close_fid(mr);
	}
	rig_equal(__builtin_popcountll(ones & zeroes), 56);
}
