#include <weft/base/alloc.h>
#include <weft/base/random.h>
#include "aliases.h"
#include "deliver.h"
#include "recv_complete.h"
#include "rxq.h"
#include "sender_watch.h"

static const struct weft_error cancelled = { FI_ECANCELED, NULL };

int weft_rxq_open(struct weft_rxq **opened)
{
	struct weft_rxq *rxq;
	uint64_t seed;
	int err = weft_random_id(&seed);

	if (err)
		return err;
	rxq = weft_alloc_lines(sizeof(*rxq));
	if (!rxq)
		return -FI_ENOMEM;
	*rxq = (struct weft_rxq){ .lock = &rxq->own_lock };
	for (size_t i = 0; i < ARRAY_SIZE(rxq->matchers); i++)
		weft_matcher_init(&rxq->matchers[i], seed);
	weft_pool_init(&rxq->receives, sizeof(struct weft_recv), WEFT_POOL_NO_INDEX);
	weft_unexpected_queue_init(&rxq->unexpected, seed);
	weft_list_init(&rxq->eps);
	*opened = rxq;
	return 0;
}

void weft_rxq_close(struct weft_rxq *rxq)
{
	for (size_t i = 0; i < ARRAY_SIZE(rxq->matchers); i++)
		weft_matcher_unindex(&rxq->matchers[i]);
	weft_pool_fini(&rxq->receives);
	weft_unexpected_queue_fini(&rxq->unexpected);
	weft_map_clear(&rxq->aliases);
	free(rxq);
}

/* Any of its workers will do, since they all have its lock. */
static void choose_trimmer(struct weft_rxq *rxq)
{
	struct weft_ep_state *ep = weft_list_first(&rxq->eps, struct weft_ep_state, rxq_node);
	struct weft_trimmer *trimmer = ep ? &ep->worker->trimmer : NULL;

	weft_pool_set_trimmer(&rxq->receives, trimmer);
	weft_pool_set_trimmer(&rxq->unexpected.records, trimmer);
	weft_pool_set_trimmer(&rxq->unexpected.bodies, trimmer);
	weft_pool_set_trimmer(&rxq->unexpected.senders, trimmer);
}

void weft_rxq_join(struct weft_rxq *rxq, struct weft_ep_state *ep)
{
	ep->rxq = rxq;
	weft_list_init(&ep->senders);
	weft_list_add_tail(&rxq->eps, &ep->rxq_node);
	choose_trimmer(rxq);
}

void weft_rxq_leave(struct weft_ep_state *ep)
{
	weft_unexpected_drop_ep(&ep->rxq->unexpected, ep);
	weft_list_remove(&ep->rxq_node);
	choose_trimmer(ep->rxq);
	weft_aliases_ep_left(ep);
}

static inline bool heeds_aliases(const struct weft_rxq *rxq,
				 const struct weft_recv_request *request)
{
	return request->source && unlikely(rxq->aliases.count);
}

static inline struct weft_unexpected *find_unexpected(struct weft_rxq *rxq,
						      const struct weft_recv_request *request,
						      struct weft_arrival *arrival)
{
	bool tagged = request->flags & FI_TAGGED;
	uint64_t source =
		heeds_aliases(rxq, request) ? weft_aliases_source(rxq, request) : request->source;
	struct weft_unexpected *msg = weft_unexpected_find(&rxq->unexpected, tagged, source,
							   request->tag, request->ignore);

	if (unlikely(source != request->source) && !msg)
		msg = weft_unexpected_find(&rxq->unexpected, tagged, request->source, request->tag,
					   request->ignore);
	if (msg)
		weft_unexpected_view(&rxq->unexpected, msg, arrival);
	return msg;
}

void weft_rxq_drop_posted(struct weft_rxq *rxq)
{
	struct weft_recv *receive, *next;

	for (size_t i = 0; i < ARRAY_SIZE(rxq->matchers); i++) {
		weft_list_for_each_safe(receive, next, &rxq->matchers[i].posted, posted.by_age) {
			weft_recv_retire(receive);
			if (!receive->gets)
				weft_recv_free(receive);
		}
	}
}

/* One that there is no memory to report stays for the next call. */
void weft_rxq_disconnect(struct weft_rxq *rxq)
{
	struct weft_recv *receive, *next;

	rxq->disconnected = true;
	for (size_t i = 0; i < ARRAY_SIZE(rxq->matchers); i++) {
		weft_list_for_each_safe(receive, next, &rxq->matchers[i].posted, posted.by_age)
			weft_recv_fail(receive, NULL, cancelled, false);
	}
}

/* Takes the pool's next receive. The caller adds the buffers. */
WEFT_INLINE void enlist(struct weft_rxq *rxq, struct weft_matcher *matcher,
			struct weft_recv *receive, const struct weft_recv_request *request)
{
	weft_pool_take(&rxq->receives, receive);
	receive->rxq = rxq;
	receive->posted.source = request->source;
	receive->posted.tag = request->tag;
	receive->posted.ignore = request->ignore;
	receive->posted.context = request->context;
	receive->used = 0;
	receive->gets = 0;
	receive->retired = false;
	receive->cancelled = false;
	weft_posted_add(matcher, &receive->posted);
	weft_copy_words(&receive->request, request, offsetof(struct weft_recv_request, buffers));
}

static int add_receive(struct weft_rxq *rxq, const struct weft_recv_request *request,
		       struct weft_recv **added)
{
	if (unlikely(rxq->receives.used >= WEFT_RX_SIZE_MAX))
		return -FI_EAGAIN;
	if (unlikely(!rxq->receives.free) && !weft_pool_grow(&rxq->receives))
		return -FI_ENOMEM;
	*added = rxq->receives.free;
	enlist(rxq, weft_matcher_of(rxq, request), *added, request);
	weft_buffers_assign(&(*added)->request.buffers, &request->buffers);
	if (heeds_aliases(rxq, request))
		(*added)->posted.source = weft_aliases_aim(rxq, request);
	if (request->source && unlikely(!rxq->sender_watch.due))
		weft_sender_watch_start(rxq);
	return 0;
}

static int post_multi(struct weft_rxq *rxq, const struct weft_recv_request *request)
{
	struct weft_arrival arrival;
	struct weft_recv *multi;
	struct weft_unexpected *msg;
	int err = add_receive(rxq, request, &multi);

	/* Once freed it stays readable in the pool, and nothing here can take it again. */
	while (!err && !multi->retired && (msg = find_unexpected(rxq, request, &arrival))) {
		if (weft_deliver_multi(&arrival, multi)) {
			weft_unexpected_free(&rxq->unexpected, msg);
			continue;
		}
		/* Left posted, it would take later messages ahead of this one. */
		weft_recv_retire(multi);
		multi->cancelled = true;
		if (multi->gets)
			break;
		weft_recv_free(multi);
		return -FI_ENOMEM;
	}
	return err;
}

static int peek(struct weft_rxq *rxq, const struct weft_recv_request *request)
{
	struct weft_arrival arrival;
	struct weft_unexpected *msg = find_unexpected(rxq, request, &arrival);
	bool claims = (request->flags & (FI_CLAIM | FI_DISCARD)) == FI_CLAIM;
	uint64_t key = (uintptr_t)request->context;
	struct weft_cq_producer *cq;

	if (!msg)
		return weft_recv_report_error(rxq, request, NULL,
					      (struct weft_error){ FI_ENOMSG, NULL }, false);
	if (claims && weft_map_get(&rxq->unexpected.claimed, key))
		return -FI_EINVAL;
	cq = &arrival.ep->cqs[WEFT_RX];
	if (!weft_cq_reserve(cq))
		return -FI_ENOMEM;
	if (claims && !weft_unexpected_claim(&rxq->unexpected, msg, key)) {
		weft_cq_unreserve(cq);
		return -FI_ENOMEM;
	}

	weft_recv_report_peek(&arrival, request->context);
	if (request->flags & FI_DISCARD) {
		weft_reply_to_match(&arrival);
		weft_unexpected_free(&rxq->unexpected, msg);
	}
	return 0;
}

static int take_claimed(struct weft_rxq *rxq, const struct weft_recv_request *request)
{
	uint64_t key = (uintptr_t)request->context;
	struct weft_unexpected *msg = weft_map_get(&rxq->unexpected.claimed, key);
	struct weft_arrival arrival;

	if (!msg)
		return -FI_EINVAL;
	weft_unexpected_view(&rxq->unexpected, msg, &arrival);
	if (request->flags & FI_DISCARD) {
		if (!weft_cq_reserve(&arrival.ep->cqs[WEFT_RX]))
			return -FI_ENOMEM;
		weft_recv_report_peek(&arrival, request->context);
		weft_reply_to_match(&arrival);
	} else if (!weft_deliver(&arrival, request)) {
		return -FI_ENOMEM;
	}
	weft_unexpected_free(&rxq->unexpected, weft_map_remove(&rxq->unexpected.claimed, key));
	return 0;
}

static int post(struct weft_rxq *rxq, const struct weft_recv_request *request)
{
	struct weft_recv *receive;
	struct weft_arrival arrival;
	struct weft_unexpected *msg;

	if (request->flags & FI_PEEK)
		return peek(rxq, request);
	if (request->flags & FI_CLAIM)
		return take_claimed(rxq, request);
	if (request->flags & FI_MULTI_RECV)
		return post_multi(rxq, request);
	msg = find_unexpected(rxq, request, &arrival);
	if (!msg)
		return add_receive(rxq, request, &receive);
	if (unlikely(!weft_deliver(&arrival, request)))
		return -FI_ENOMEM;
	weft_unexpected_free(&rxq->unexpected, msg);
	return 0;
}

static int post_any(struct weft_rxq *rxq, const struct weft_recv_request *request)
{
	int err = post(rxq, request);

	if (unlikely(rxq->disconnected))
		weft_rxq_disconnect(rxq);
	return err;
}

int weft_rxq_post_triggered(struct weft_rxq *rxq, const struct weft_recv_request *request)
{
	int err;

	weft_outsider_enter(rxq->lock);
	err = post_any(rxq, request);
	weft_outsider_exit(rxq->lock);
	return err;
}

static WEFT_NOINLINE int post_general(struct weft_rxq *rxq, const struct weft_recv_request *request,
				      bool entered)
{
	int err;

	if (!entered)
		weft_owner_enter(rxq->lock);
	err = post_any(rxq, request);
	weft_owner_exit(rxq->lock);
	return err;
}

/* The fast path, which calls nothing, is for one buffer with no message to look through. */
int weft_rxq_post(struct weft_rxq *rxq, const struct weft_recv_request *request)
{
	struct weft_matcher *matcher = weft_matcher_of(rxq, request);
	struct weft_owner_lock *lock = rxq->lock;
	struct weft_recv *receive;

	if (unlikely(!weft_owner_try_enter(lock)))
		return post_general(rxq, request, false);
	if (unlikely(request->flags & (FI_PEEK | FI_CLAIM | FI_MULTI_RECV) ||
		     request->buffers.count != 1 || weft_no_fast_path ||
		     rxq->unexpected.unmatched[!!(request->flags & FI_TAGGED)].count ||
		     rxq->receives.used >= WEFT_RX_SIZE_MAX || !rxq->receives.free ||
		     rxq->disconnected ||
		     (request->source && (!rxq->sender_watch.due || rxq->aliases.count))))
		return post_general(rxq, request, true);
	receive = rxq->receives.free;
	enlist(rxq, matcher, receive, request);
	receive->request.buffers.count = 1;
	weft_buffers_assign_one(&receive->request.buffers, &request->buffers, 0);
	weft_owner_exit(lock);
	return 0;
}

static struct weft_recv *find_posted(struct weft_rxq *rxq, void *context)
{
	for (size_t i = 0; i < ARRAY_SIZE(rxq->matchers); i++) {
		struct weft_posted *posted = weft_posted_with_context(&rxq->matchers[i], context);

		if (posted)
			return weft_container(posted, struct weft_recv, posted);
	}
	return NULL;
}

static bool cancel_failed(struct weft_rxq *rxq, const void *context)
{
	struct weft_ep_state *ep = weft_rxq_reporter(rxq);
	struct weft_cq_ring *ring = ep ? ep->cqs[WEFT_RX].ring : NULL;

	return ring && weft_cq_ring_cancel(ring, context);
}

int weft_rxq_cancel(struct weft_rxq *rxq, void *context)
{
	struct weft_recv *receive;
	bool found;
	int err = 0;

	weft_owner_enter(rxq->lock);
	receive = find_posted(rxq, context);
	found = receive || cancel_failed(rxq, context);
	if (receive && receive->gets) {
		/* A buffer that is still being filled is reported when its last get ends. */
		weft_recv_retire(receive);
		receive->cancelled = true;
	} else if (receive && !weft_recv_fail(receive, NULL, cancelled, false)) {
		err = -FI_ENOMEM;
	}
	weft_owner_exit(rxq->lock);
	return err ?: found;
}
