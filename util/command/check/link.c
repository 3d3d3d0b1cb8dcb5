/* Trying one link for real, and reading its failure. */
#include <stdlib.h>
#include <string.h>
#include "check.h"
#include "command/output.h"
#include "command/bench/session.h"

enum {
	SMALL = 8,
	/* Too large to be injected. weft would also print the failure of an inject. */
	GREETING = 264,
	/* More than a small MTU, yet one packet under a large one. */
	PACKET = 4000,
	/* Enough for rendezvous and single copies. */
	LARGE = 260 << 10,
};

/* An offload needs what the first access brings, so there are two batches or more. */
static const struct round script[] = {
	{ &workloads[WORKLOAD_MSG], GREETING, 1, 1, true },
	{ &workloads[WORKLOAD_MSG], SMALL, 1, 1, true },
	{ &workloads[WORKLOAD_MSG], PACKET, 1, 1, true },
	{ &workloads[WORKLOAD_TAGGED], LARGE, 1, 1, true },
	{ &workloads[WORKLOAD_WRITE], LARGE, 1, 2, false },
	{ &workloads[WORKLOAD_READ], LARGE, 1, 2, false },
	{ &workloads[WORKLOAD_FETCH_ADD], SMALL, 1, 4, false },
};

static json_t *probe(const void *plan, enum role role)
{
	struct session session;

	session_open(&session, plan, role);
	if (role == FOLLOWER)
		session_follow(&session);
	for (size_t i = 0; role != FOLLOWER && i < ARRAY_SIZE(script); i++) {
		worker_note(json_pack("{so sI}", "doing",
				      text_value("trying %s of %zu bytes",
						 script[i].workload->plural, script[i].size),
				      "size", (json_int_t)script[i].size));
		session_lead(&session, &script[i]);
	}
	return session_close(&session);
}

static bool is_verbs(const char *link)
{
	return !strcmp(link, "rc") || !strcmp(link, "ud");
}

const char *remedy_for(const struct check *check, const struct job *job, const char *link)
{
	long long size = get_number(job->step, "size");

	if (check->oob && check->oob->line.fd < 0)
		return REMEDY_FOR_LOST_HOST;
	if (job->code == FI_ECRC)
		return "run no job on this link; report this, with the output of `weft info`";
	if (job->code == FI_EACCES)
		return "give FI_WEFT_KEY the same value on both hosts";
	if (job->code == FI_ENOPROTOOPT)
		return "install the same version of weft on both hosts";
	if (strstr(job->error, "MTU") || (check->oob && size >= PACKET && job->code))
		return "small packets cross and large ones do not: give both ends and every switch between them the same MTU";
	if (is_verbs(link) && job->code == FI_EHOSTUNREACH)
		return "see to `ulimit -l`, compare the GIDs and partitions in `weft info`, and let UDP port 4791 (RoCE) through firewalls";
	if (size &&
	    (job->code == FI_ETIMEDOUT || job->code == FI_ECONNREFUSED ||
	     job->code == FI_ENETUNREACH || job->code == FI_EHOSTUNREACH) &&
	    (check->oob || !strcmp(link, "tcp")))
		return "endpoints listen on any free TCP port: let those through firewalls, and set FI_WEFT_IFACE to an interface that the peer reaches";
	return "FI_LOG_LEVEL=info shows more; leaving the link out of FI_WEFT_LINKS avoids it";
}

static int ptrace_scope(void)
{
	FILE *file = fopen("/proc/sys/kernel/yama/ptrace_scope", "re");
	int digit = file ? fgetc(file) : '0';

	if (file)
		fclose(file);
	return digit - '0';
}

/* The workers are siblings, as ranks are. */
static void check_single_copy(struct check *check, const json_t *counters)
{
	const char *setting = get_text(
		find_named(json_object_get(check->survey, "settings"), "FI_WEFT_SINGLE_COPY"),
		"value");
	int scope = ptrace_scope();

	if (get_number(counters, "single_copies")) {
		find(check, LEVEL_OK, "single-copy", "neighbours copy large transfers once");
		return;
	}
	if (!strcmp(setting, "off")) {
		find(check, LEVEL_NOTE, "single-copy",
		     "FI_WEFT_SINGLE_COPY is off, so large transfers are copied twice");
		return;
	}
	find(check, LEVEL_WARNING, "single-copy",
	     "a process may not read its neighbour's memory, so large transfers are copied twice, and RMA on private memory needs the target's CPU");
	if (scope == 1 && strcmp(setting, "open") != 0)
		advise(check,
		       "set FI_WEFT_SINGLE_COPY=open, or kernel.yama.ptrace_scope to 0; either lets your processes ptrace each other");
	else if (scope > 1)
		advise(check, "lower kernel.yama.ptrace_scope from %d to 0", scope);
	else
		advise(check,
		       "allow process_vm_readv and process_vm_writev in the container's or the service's seccomp rules");
}

static void report_success(struct check *check, const struct job *job, const char *link,
			   const char *where)
{
	json_t *counters = get_object(job->results[LEADER], "counters"), *finding;
	bool rma = get_number(counters, "rma_nic"), atomics = get_number(counters, "atomic_nic");
	const char *offloads = "";

	if (!strcmp(link, "rc"))
		offloads = rma && atomics ? "; the NIC does RMA and atomics" :
			   rma		  ? "; the NIC does RMA" :
			   atomics	  ? "; the NIC does atomics, but no RMA of 260 KiB" :
					    "; the NIC does neither RMA nor atomics";
	finding =
		find(check, LEVEL_OK, link, "messages, RMA and atomics work%s%s", where, offloads);
	json_object_set(finding, "counters", counters);
	if (!strcmp(link, "shm"))
		check_single_copy(check, counters);
}

bool probe_link(const struct check *check, const struct endpoint_attr *attr, bool reversed,
		struct job *job)
{
	*job = (struct job){ .body = probe,
			     .plan = attr,
			     .timeout = check->options->timeout,
			     .alone = !strcmp(attr->links, "self"),
			     .oob = check->oob,
			     .reversed = reversed };
	return job_run(job);
}

bool check_link(struct check *check, const struct endpoint_attr *attr, bool reversed)
{
	const char *link = attr->links;
	struct job job;
	bool works, calls = check->oob && check->oob->listens == reversed;
	char *where = format_text("%s%s%s%s", attr->domain ? " on " : "", attr->domain ?: "",
				  !check->oob ? "" :
				  calls	      ? " to " :
						" from ",
				  check->oob ? check->oob->host : "");

	progress_show("trying %s%s", link, where);
	works = probe_link(check, attr, reversed, &job);
	if (works) {
		report_success(check, &job, link, where);
	} else {
		find(check, LEVEL_FAILURE, link, "the link fails%s: %s", where, job.error);
		advise(check, "%s", remedy_for(check, &job, link));
	}
	job_free(&job);
	free(where);
	return works;
}

static void try_locally(struct check *check, const json_t *domain, const char *link)
{
	struct endpoint_attr attr = { .provider = "weft",
				      .domain = is_verbs(link) ? get_text(domain, "name") : NULL,
				      .links = link,
				      .iface = "lo",
				      .caps = PROBE_CAPS,
				      .one_rail = true };

	if (has_text(json_object_get(domain, "links"), link))
		check_link(check, &attr, false);
}

void check_local_links(struct check *check)
{
	const json_t *chosen = check_domain(check), *domain;
	size_t i;

	try_locally(check, chosen, "self");
	try_locally(check, chosen, "shm");
	json_array_foreach(json_object_get(check->survey, "domains"), i, domain) {
		if (check->options->domain && domain != chosen)
			continue;
		try_locally(check, domain, "rc");
		try_locally(check, domain, "ud");
	}
	try_locally(check, chosen, "tcp");
}
