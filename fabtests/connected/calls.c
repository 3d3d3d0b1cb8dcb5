/* The calls of fi_cm(3), up to a connection or its refusal. */
#include <netinet/in.h>
#include <poll.h>
#include <stdio.h>
#include "rig/cm.h"

struct ends {
	char own[RIG_NAME_MAX], peer[RIG_NAME_MAX];
};

static void expect_data(const struct cm_event *event, size_t length, uint64_t seed)
{
	char expected[CM_DATA_MAX];

	rig_fill(expected, sizeof(expected), seed);
	rig_equal(event->length, length);
	rig_same(event->data, expected, length);
}

static size_t data_size(struct fid *fid)
{
	size_t size = 0;

	rig_ok(fi_getopt(fid, FI_OPT_ENDPOINT, FI_OPT_CM_DATA_SIZE, &size,
			 &(size_t){ sizeof(size) }));
	return size;
}

RIG_TEST_ALL(calls, carry_data_with_the_request_and_with_the_acceptance, CLIENT_SERVER)
{
	static const size_t lengths[] = { 0, 1, CM_DATA_MAX };
	char data[CM_DATA_MAX];
	struct cm_event event;
	struct fid_ep *ep;

	rig_fill(data, sizeof(data), rig->rank);
	for (size_t i = 0; i < RIG_COUNT(lengths); i++) {
		if (rig->rank == SERVER) {
			rig_equal(data_size(&rig->cm->pep->fid), CM_DATA_MAX);
			event = cm_request(rig->cm);
			expect_data(&event, lengths[i], CLIENT);
			rig_equal(event.info->ep_attr->type, FI_EP_MSG);
			ep = cm_endpoint(rig->cm, event.info);
			fi_freeinfo(event.info);
			rig_ok(fi_accept(ep, data, lengths[i]));
		} else {
			ep = cm_connect(rig->cm, data, lengths[i]);
		}
		event = cm_expect(rig->cm, FI_CONNECTED, ep);
		expect_data(&event, rig->rank == CLIENT ? lengths[i] : 0, SERVER);
		rig_equal(data_size(&ep->fid), CM_DATA_MAX);
		cm_exchange_words(rig, ep);
		cm_disconnect(rig, ep);
	}
	rig_equal(rig_counter(&rig->ep, rig_peers_counter(rig->link)), RIG_COUNT(lengths));
}

/* Returns the client's own name. */
static struct sockaddr_in compare_ends(struct rig *rig, struct fid_ep *ep)
{
	struct ends *ends = (struct ends *)rig->board;
	size_t size = sizeof(struct sockaddr_in), small = 2;
	struct sockaddr_in client;

	rig_equal(fi_getpeer(ep, &client, &small), -FI_ETOOSMALL);
	rig_equal(small, size);
	rig_ok(fi_getname(&ep->fid, ends[rig->rank].own, &size));
	rig_ok(fi_getpeer(ep, ends[rig->rank].peer, &size));
	rig_barrier(rig);
	rig_same(ends[CLIENT].own, ends[SERVER].peer, size);
	rig_same(ends[CLIENT].peer, rig->cm->name, size);
	rig_same(ends[SERVER].own, rig->cm->name, size);
	memcpy(&client, ends[CLIENT].own, size);
	rig_true(client.sin_port);
	cm_disconnect(rig, ep);
	return client;
}

RIG_TEST_ALL(calls, give_both_ends_the_same_names, CLIENT_SERVER, .ep.addr_format = FI_SOCKADDR_IN)
{
	struct sockaddr_in chosen = compare_ends(rig, cm_establish(rig)), used;
	struct cm_event request;
	struct fid_ep *ep;

	if (rig->rank == CLIENT) {
		ep = cm_endpoint(rig->cm, rig->cm->info);
		chosen.sin_port = 0;
		rig_ok(fi_setname(&ep->fid, &chosen, sizeof(chosen)));
		rig_ok(fi_getname(&ep->fid, &chosen, &(size_t){ sizeof(chosen) }));
		rig_ok(fi_connect(ep, rig->cm->name, NULL, 0));
	} else {
		request = cm_request(rig->cm);
		rig_same(request.info->src_addr, rig->cm->name, sizeof(chosen));
		memcpy(&chosen, request.info->dest_addr, sizeof(chosen));
		ep = cm_accept(rig->cm, &request);
	}
	cm_expect(rig->cm, FI_CONNECTED, ep);
	used = compare_ends(rig, ep);
	rig_same(&used, &chosen, sizeof(used));
}

RIG_TEST_ALL(calls, reach_a_passive_endpoint_that_took_over_an_address, CLIENT_SERVER,
	     .ep.addr_format = FI_SOCKADDR_IN)
{
	struct fid_ep *first = cm_establish(rig), *second;
	struct fid_pep *next;

	if (rig->rank == SERVER) {
		rig_ok(fi_passive_ep(rig->ep.fabric, rig->cm->info, &next, NULL));
		rig_equal(fi_setname(&next->fid, rig->cm->name, sizeof(struct sockaddr_in)),
			  -FI_EADDRINUSE);
		close_fid(rig->cm->pep);
		rig->cm->pep = next;
		rig_ok(fi_setname(&next->fid, rig->cm->name, sizeof(struct sockaddr_in)));
		rig_ok(fi_pep_bind(next, &rig->cm->eq->fid, 0));
		rig_ok(fi_listen(next));
	}
	rig_barrier(rig);
	second = cm_establish(rig);
	/* A connection outlives the passive endpoint that it came through. */
	cm_exchange_words(rig, first);
	cm_exchange_words(rig, second);
	cm_disconnect(rig, first);
	cm_disconnect(rig, second);
}

/* The client's receive ends with its request. */
static struct cm_event be_refused(struct cm *cm, int err, const char *words)
{
	struct fid_ep *ep = cm_endpoint(cm, cm->info);
	struct cm_event event;
	uint64_t word;

	rig_ok(fi_enable(ep));
	rig_ok(fi_recv(ep, &word, WORD, NULL, 0, &word));
	rig_ok(fi_connect(ep, cm->name, NULL, 0));
	event = cm_error(cm, ep, err, words);
	rig_failed(cm->ep, &word, FI_ECANCELED);
	rig_equal(fi_inject(ep, &word, WORD, 0), -FI_ENOTCONN);
	close_fid(ep);
	return event;
}

RIG_TEST_ALL(calls, are_rejected_with_data_or_without, CLIENT_SERVER)
{
	static const size_t lengths[] = { CM_DATA_MAX, 0, 3 };
	char data[CM_DATA_MAX];
	struct cm_event event;

	rig_fill(data, sizeof(data), 9);
	for (size_t i = 0; i < RIG_COUNT(lengths); i++) {
		if (rig->rank == CLIENT) {
			event = be_refused(rig->cm, FI_ECONNREFUSED, "rejected the request");
			expect_data(&event, lengths[i], 9);
			continue;
		}
		event = cm_request(rig->cm);
		rig_ok(fi_reject(rig->cm->pep, event.info->handle, data, lengths[i]));
		fi_freeinfo(event.info);
	}
	rig_equal(rig_counter(&rig->ep, rig_peers_counter(rig->link)), 0);
	cm_disconnect(rig, cm_establish(rig));
}

RIG_TEST_ALL(calls, are_refused_when_the_server_closes_what_would_answer, CLIENT_SERVER)
{
	struct cm_event request;

	if (rig->rank == CLIENT) {
		be_refused(rig->cm, FI_ECONNREFUSED, "without an answer");
		be_refused(rig->cm, FI_ECONNREFUSED, "without an answer");
		rig_barrier(rig);
		be_refused(rig->cm, FI_ECONNREFUSED, "no endpoint listens");
		return;
	}
	request = cm_request(rig->cm);
	close_fid(cm_endpoint(rig->cm, request.info));
	fi_freeinfo(request.info);
	fi_freeinfo(cm_request(rig->cm).info);
	rig_close(rig->cm->pep);
	rig_barrier(rig);
}

RIG_TEST_ALL(calls, are_refused_past_the_backlog, CLIENT_SERVER)
{
	struct cm_event request;
	struct fid_ep *ep = NULL;

	if (rig->rank == SERVER) {
		rig_equal(fi_control(&rig->cm->pep->fid, FI_BACKLOG, &(int){ 0 }), -FI_EINVAL);
		rig_ok(fi_control(&rig->cm->pep->fid, FI_BACKLOG, &(int){ 1 }));
		request = cm_request(rig->cm);
	} else {
		ep = cm_connect(rig->cm, NULL, 0);
	}
	rig_barrier(rig);
	if (rig->rank == CLIENT)
		be_refused(rig->cm, FI_ECONNREFUSED, "backlog");
	rig_barrier(rig);
	ep = ep ?: cm_accept(rig->cm, &request);
	cm_expect(rig->cm, FI_CONNECTED, ep);
	cm_disconnect(rig, ep);
	cm_disconnect(rig, cm_establish(rig));
}

RIG_TEST_ALL(calls, are_not_announced_with_another_key_or_to_another_type, CLIENT_SERVER)
{
	struct fi_ep_attr *attr = rig->cm->info->ep_attr;
	struct rig_remote passive = *rig->remote;
	struct word_op word;

	if (rig->rank == SERVER)
		return;
	attr->auth_key = (uint8_t *)strdup("another");
	attr->auth_key_size = strlen("another");
	be_refused(rig->cm, FI_EACCES, "auth_key");
	attr->auth_key_size = 0;

	passive.addr = rig_insert(&rig->ep, rig->cm->name);
	op_fails(&rig->ep, op_word(&word, OP_READ, &passive, 0, 0), FI_ECONNREFUSED);
	memcpy(rig->cm->name, rig->ep.name, sizeof(rig->cm->name));
	be_refused(rig->cm, FI_ECONNREFUSED, "no passive endpoint");
}

RIG_TEST_ALL(calls, time_out_when_nobody_answers, CLIENT_SERVER, .env = SHORT_TIMEOUT)
{
	struct cm_event event;
	struct fid_ep *ep;

	if (rig->rank == CLIENT)
		be_refused(rig->cm, FI_ETIMEDOUT, "nobody has accepted or rejected");
	else
		event = cm_request(rig->cm);
	rig_barrier_asleep(rig);
	if (rig->rank == SERVER) {
		ep = cm_accept(rig->cm, &event);
		rig_true(cm_poll(rig->cm, &event, -1) && event.err && event.fid == &ep->fid);
		close_fid(ep);
	}
}

RIG_TEST_ALL(calls, that_were_peeked_at_are_read_next, CLIENT_SERVER)
{
	struct fid_ep *first = cm_establish(rig), *second;
	struct fi_eq_cm_entry seen;
	struct cm_event request;
	uint32_t kind;

	if (rig->rank == CLIENT) {
		second = cm_connect(rig->cm, NULL, 0);
		cm_expect(rig->cm, FI_SHUTDOWN, first);
		rig_barrier(rig);
	} else {
		rig_equal(fi_eq_sread(rig->cm->eq, &kind, &seen, sizeof(seen), -1, FI_PEEK),
			  sizeof(seen));
		rig_ok(fi_shutdown(first, 0));
		request = cm_request(rig->cm);
		rig_true(request.info == seen.info);
		cm_expect(rig->cm, FI_SHUTDOWN, first);
		rig_barrier(rig);
		second = cm_accept(rig->cm, &request);
	}
	cm_expect(rig->cm, FI_CONNECTED, second);
	close_fid(first);
	cm_disconnect(rig, second);
}

static struct fid_cq *open_queue(struct cm *cm, int *fd)
{
	struct fid_cq *cq;

	rig_ok(fi_cq_open(cm->ep->domain, &(struct fi_cq_attr){ .wait_obj = FI_WAIT_FD }, &cq,
			  NULL));
	rig_ok(fi_control(&cq->fid, FI_GETWAIT, fd));
	return cq;
}

static struct fid_ep *open_on(struct cm *cm, struct fid_cq *tx, struct fid_cq *rx)
{
	struct fid_ep *ep;

	rig_ok(fi_endpoint(cm->ep->domain, cm->info, &ep, NULL));
	rig_ok(fi_ep_bind(ep, &tx->fid, FI_TRANSMIT));
	rig_ok(fi_ep_bind(ep, &rx->fid, FI_RECV));
	return ep;
}

static int count_watched(int epoll_fd)
{
	char line[256];
	int count = 0;
	FILE *file;

	snprintf(line, sizeof(line), "/proc/self/fdinfo/%d", epoll_fd);
	file = fopen(line, "r");
	rig_true(file);
	while (fgets(line, sizeof(line), file))
		count += !strncmp(line, "tfd:", 4);
	fclose(file);
	return count;
}

RIG_TEST_ALL(calls, that_cannot_enable_an_endpoint_leave_the_queue_of_another_alone, CLIENT_SERVER)
{
	int good_fd, bad_fd, unattached, ends[2];
	struct fid_cq *good = open_queue(rig->cm, &good_fd), *bad = open_queue(rig->cm, &bad_fd);
	struct fid_ep *bystander = open_on(rig->cm, good, good),
		      *failing = open_on(rig->cm, bad, good);

	unattached = count_watched(good_fd);
	rig_ok(fi_enable(bystander));
	/* A pipe stands in for a wait descriptor that can take no more. */
	rig_ok(pipe(ends));
	rig_equal(dup2(ends[0], bad_fd), bad_fd);
	for (int i = 0; i < 2; i++) {
		rig_equal(fi_enable(failing), -FI_EINVAL);
		close(ends[i]);
	}
	close_fid(failing);
	rig_equal(count_watched(good_fd), unattached + 1);
	close_fid(bystander);
	rig_equal(count_watched(good_fd), unattached);
	close_fid(bad);
	close_fid(good);
}

static void sleep_on_descriptor(struct cm *cm)
{
	struct pollfd wait = { .events = POLLIN };
	struct fid *fid = &cm->eq->fid;

	rig_ok(fi_control(fid, FI_GETWAIT, &wait.fd));
	rig_while(fi_trywait(cm->ep->fabric, &fid, 1) != -FI_EAGAIN)
		rig_equal(poll(&wait, 1, -1), 1);
}

/* Spinning makes weft's thread stand back, and it has to return when the spinning stops. */
static void spin_for_nothing(struct rig *rig)
{
	struct cm_event event;

	for (int i = 0; i < 400; i++) {
		rig_true(!cm_poll(rig->cm, &event, 0));
		usleep(20);
	}
	rig_barrier_asleep(rig);
}

RIG_TEST_ALL(calls, wake_a_sleeper_on_the_descriptor_for_each_event, CLIENT_SERVER)
{
	struct pollfd wait = { .events = POLLIN };
	struct fid *fid = &rig->cm->eq->fid;
	struct cm_event event;
	struct fid_ep *ep;

	rig_ok(fi_control(fid, FI_GETWAIT, &wait.fd));
	for (int round = 0; round < 3; round++) {
		rig_ok(fi_trywait(rig->ep.fabric, &fid, 1));
		rig_equal(poll(&wait, 1, 0), 0);
		spin_for_nothing(rig);
		if (rig->rank == SERVER) {
			sleep_on_descriptor(rig->cm);
			rig_true(cm_poll(rig->cm, &event, 0) && event.kind == FI_CONNREQ);
			ep = cm_accept(rig->cm, &event);
		} else {
			ep = cm_connect(rig->cm, NULL, 0);
		}
		sleep_on_descriptor(rig->cm);
		rig_true(cm_poll(rig->cm, &event, 0) && event.kind == FI_CONNECTED);
		spin_for_nothing(rig);
		if (rig->rank == round % 2) {
			sleep_on_descriptor(rig->cm);
			rig_true(cm_poll(rig->cm, &event, 0) && event.kind == FI_SHUTDOWN);
		}
		close_fid(ep);
		rig_barrier_asleep(rig);
	}
}

static void misuse_passive(struct cm *cm)
{
	char data[CM_DATA_MAX + 1] = { 0 };
	struct cm_event request = cm_request(cm);
	struct fid_ep *ep, *twin;
	struct fid_pep *pep;

	rig_equal(fi_passive_ep(cm->ep->fabric, cm->ep->info, &pep, NULL), -FI_ENOSYS);
	rig_ok(fi_passive_ep(cm->ep->fabric, cm->info, &pep, NULL));
	rig_equal(fi_listen(pep), -FI_ENOEQ);
	close_fid(pep);
	rig_equal(fi_listen(cm->pep), -FI_EOPBADSTATE);
	rig_equal(fi_close(&cm->eq->fid), -FI_EBUSY);
	rig_equal(fi_reject(cm->pep, &cm->eq->fid, NULL, 0), -FI_EINVAL);
	rig_equal(fi_reject(cm->pep, request.info->handle, data, sizeof(data)), -FI_EINVAL);

	ep = cm_endpoint(cm, request.info);
	rig_equal(fi_endpoint(cm->ep->domain, request.info, &twin, NULL), -FI_EINVAL);
	rig_equal(fi_connect(ep, cm->name, NULL, 0), -FI_EOPBADSTATE);
	rig_equal(fi_accept(ep, data, sizeof(data)), -FI_EINVAL);
	rig_ok(fi_accept(ep, NULL, 0));
	rig_equal(fi_accept(ep, NULL, 0), -FI_EOPBADSTATE);
	rig_equal(fi_reject(cm->pep, request.info->handle, NULL, 0), -FI_EINVAL);
	fi_freeinfo(request.info);
	cm_expect(cm, FI_CONNECTED, ep);
	cm_expect(cm, FI_SHUTDOWN, ep);
	close_fid(ep);
}

static void misuse_active(struct cm *cm)
{
	char data[CM_DATA_MAX + 1] = { 0 };
	struct fid_ep *ep;

	rig_ok(fi_endpoint(cm->ep->domain, cm->info, &ep, NULL));
	rig_equal(fi_connect(ep, cm->name, NULL, 0), -FI_ENOEQ);
	rig_equal(fi_ep_bind(ep, &cm->ep->av->fid, 0), -FI_EINVAL);
	close_fid(ep);

	ep = cm_endpoint(cm, cm->info);
	rig_ok(fi_enable(ep));
	rig_equal(fi_inject(ep, data, 1, 0), -FI_ENOTCONN);
	rig_equal(fi_shutdown(ep, 0), -FI_ENOTCONN);
	rig_equal(fi_getpeer(ep, data, &(size_t){ sizeof(data) }), -FI_ENOTCONN);
	rig_equal(fi_accept(ep, NULL, 0), -FI_EOPBADSTATE);
	rig_equal(fi_connect(ep, data, NULL, 0), -FI_EINVAL);
	rig_equal(fi_connect(ep, NULL, NULL, 0), -FI_EINVAL);
	rig_equal(fi_connect(ep, cm->name, data, sizeof(data)), -FI_EINVAL);
	rig_ok(fi_connect(ep, cm->name, NULL, 0));
	rig_equal(fi_connect(ep, cm->name, NULL, 0), -FI_EOPBADSTATE);
	cm_expect(cm, FI_CONNECTED, ep);
	rig_equal(fi_shutdown(ep, 1), -FI_EBADFLAGS);
	close_fid(ep);
}

RIG_TEST_ALL(calls, that_are_misused_fail_and_spoil_nothing, CLIENT_SERVER)
{
	(rig->rank == SERVER ? misuse_passive : misuse_active)(rig->cm);
}

RIG_TEST_ALL(calls, join_two_endpoints_of_one_domain, CLIENT_SERVER)
{
	struct fid_ep *caller, *callee;
	struct cm_event events[2];
	struct rig_ep view;

	if (rig->rank == CLIENT)
		return;
	caller = cm_connect(rig->cm, NULL, 0);
	events[0] = cm_request(rig->cm);
	callee = cm_accept(rig->cm, &events[0]);
	for (int i = 0; i < 2; i++)
		rig_true(cm_poll(rig->cm, &events[i], -1) && events[i].kind == FI_CONNECTED);
	rig_true(events[0].fid != events[1].fid);
	view = cm_view(rig->cm, caller);
	op_works(&view, rig->remote);
	close_fid(caller);
	cm_expect(rig->cm, FI_SHUTDOWN, callee);
	close_fid(callee);
}
