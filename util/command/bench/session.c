#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include "command/command.h"
#include "session.h"

#define CACHE_LINE 64

void session_open(struct session *session, const struct endpoint_attr *attr, enum role role)
{
	*session = (struct session){ .traffic.endpoint = &session->endpoint };
	endpoint_open(&session->endpoint, attr, role);
}

static void close_buffers(struct session *session)
{
	if (!session->region)
		return;
	MUST(fi_close(&session->region->fid));
	munmap(session->traffic.buffers.source, session->mapped);
	free(session->traffic.buffers.sends);
	session->region = NULL;
}

static void open_buffers(struct session *session, const struct round *round)
{
	struct buffers *buffers = &session->traffic.buffers;
	struct endpoint *endpoint = &session->endpoint;
	uint64_t access = FI_SEND | FI_RECV;

	buffers->stride = (round->size + CACHE_LINE - 1) / CACHE_LINE * CACHE_LINE;
	buffers->span = round->window * buffers->stride;
	session->mapped = 2 * buffers->span + round->window * sizeof(struct words);
	buffers->source = mmap(NULL, session->mapped, PROT_READ | PROT_WRITE,
			       MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	if (buffers->source == MAP_FAILED)
		worker_fail(errno, "cannot get %zu bytes for buffers: %s", session->mapped,
			    strerror(errno));
	buffers->sink = buffers->source + buffers->span;
	buffers->words = (void *)(buffers->sink + buffers->span);
	buffers->sends = allocate(2 * round->window * sizeof(*buffers->sends));
	buffers->receives = buffers->sends + round->window;

	if (endpoint->caps & (FI_RMA | FI_ATOMIC))
		access |= FI_READ | FI_WRITE | FI_REMOTE_READ | FI_REMOTE_WRITE;
	MUST(fi_mr_reg(endpoint->domain, buffers->source, session->mapped, access, 0,
		       session->rounds, 0, &session->region, NULL));
	if (endpoint->info->domain_attr->mr_mode & FI_MR_ENDPOINT) {
		MUST(fi_mr_bind(session->region, &endpoint->ep->fid, 0));
		MUST(fi_mr_enable(session->region));
	}
	buffers->descriptor = fi_mr_desc(session->region);
}

/* No byte is 0, and no word is as in another place or round. */
static void fill(struct buffers *buffers, uint64_t round)
{
	uint64_t *words = (void *)buffers->source;

	for (size_t i = 0; i < buffers->span / sizeof(*words); i++)
		words[i] = ((round << 32) + round + i) * UINT64_C(0x9e3779b97f4a7c15) |
			   UINT64_C(0x0101010101010101);
	memset(buffers->sink, 0, buffers->span);
}

/* Each kind of round gets a new region, so that what one did to it does not show in the next. */
static void prepare(struct session *session, const struct round *round)
{
	struct round *last = &session->traffic.round;

	session->rounds++;
	if (round->workload != last->workload || round->size != last->size ||
	    round->window != last->window) {
		close_buffers(session);
		open_buffers(session, round);
	}
	*last = *round;
	fill(&session->traffic.buffers, session->rounds);
}

static json_t *own_region(const struct session *session)
{
	bool virtual = session->endpoint.info->domain_attr->mr_mode & FI_MR_VIRT_ADDR;

	return json_pack("{sI sI}", "key", (json_int_t)fi_mr_key(session->region), "address",
			 (json_int_t)(virtual ? (uintptr_t)session->traffic.buffers.source : 0));
}

static void verify(const struct session *session, enum role role)
{
	const struct workload *workload = session->traffic.round.workload;

	if (workload->verify[role])
		workload->verify[role](&session->traffic);
}

double session_lead(struct session *session, const struct round *round)
{
	struct buffers *buffers = &session->traffic.buffers;
	bool alone = session->endpoint.role == ALONE;
	double start, seconds;
	json_t *region;

	if (!alone)
		worker_send(json_pack("{ss sI sI sI sb}", "workload", round->workload->name, "size",
				      (json_int_t)round->size, "window", (json_int_t)round->window,
				      "batches", (json_int_t)round->batches, "echo", round->echo));
	prepare(session, round);
	region = alone ? own_region(session) : endpoint_recv_oob(&session->endpoint);
	buffers->key = (uint64_t)get_number(region, "key");
	buffers->remote_source = (uint64_t)get_number(region, "address");
	buffers->remote_sink = buffers->remote_source + buffers->span;
	json_decref(region);

	start = seconds_now();
	for (uint64_t batch = 0; batch < round->batches; batch++)
		round->workload->run_batch(&session->traffic, batch);
	seconds = seconds_now() - start;

	if (!alone)
		worker_send(json_object());
	verify(session, LEADER);
	if (alone)
		verify(session, FOLLOWER);
	else
		json_decref(endpoint_recv_oob(&session->endpoint));
	return seconds;
}

static struct round read_round(const struct endpoint *endpoint, const json_t *order)
{
	struct round round = {
		.workload = workload_named(get_text(order, "workload")),
		.size = (size_t)get_number(order, "size"),
		.window = (size_t)get_number(order, "window"),
		.batches = (uint64_t)get_number(order, "batches"),
		.echo = get_truth(order, "echo"),
	};

	if (!round.workload || !(round.workload->caps & endpoint->caps) || !round.size ||
	    round.size > TRANSFER_MAX || !round.window || round.window > WINDOW_MAX ||
	    (round.window > 1 && round.window * round.size > SESSION_SPAN) || !round.batches)
		worker_fail(0, "the other side asks for traffic that this command does not make");
	return round;
}

void session_follow(struct session *session)
{
	json_t *order;

	while (json_object_size(order = endpoint_recv_oob(&session->endpoint))) {
		struct round round = read_round(&session->endpoint, order);

		json_decref(order);
		prepare(session, &round);
		if (round.workload->expect)
			round.workload->expect(&session->traffic);
		worker_send(own_region(session));
		if (round.workload->answer)
			round.workload->answer(&session->traffic);
		json_decref(endpoint_recv_oob(&session->endpoint));
		verify(session, FOLLOWER);
		worker_send(json_object());
	}
	json_decref(order);
}

json_t *session_describe(const struct session *session)
{
	static const char *const peers[] = { "peers_self", "peers_shm", "peers_rc", "peers_ud",
					     "peers_tcp" };
	const struct fi_info *info = session->endpoint.info;
	json_t *counters = endpoint_counters(&session->endpoint);
	const char *link = NULL;

	for (size_t i = 0; i < ARRAY_SIZE(peers) && !link; i++) {
		if (get_number(counters, peers[i]))
			link = peers[i] + strlen("peers_");
	}
	return json_pack("{so so ss? so}", "provider",
			 text_value("%s", info->fabric_attr->prov_name), "domain",
			 text_value("%s", info->domain_attr->name), "link", link, "counters",
			 counters);
}

json_t *session_close(struct session *session)
{
	json_t *result = session_describe(session);

	if (session->endpoint.role == LEADER)
		worker_send(json_object());
	worker_note(json_pack("{ss}", "doing", "closing the endpoint"));
	close_buffers(session);
	endpoint_close(&session->endpoint);
	return result;
}
