/* Posting, peeking at and cancelling receives. */
#include <weft/base/alloc.h>
#include "aliases.h"
#include "vigil.h"

static const struct weft_outcome cancelled = { FI_ECANCELED, NULL };

int weft_inbox_open(struct weft_inbox **opened)
{
	struct weft_inbox *inbox = weft_alloc_lines(sizeof(*inbox));

	if (!inbox)
		return -FI_ENOMEM;
	*inbox = (struct weft_inbox){ .lock = &inbox->own_lock };
	for (size_t i = 0; i < ARRAY_SIZE(inbox->matchers); i++)
		weft_matcher_init(&inbox->matchers[i]);
	weft_pool_init(&inbox->receives, sizeof(struct weft_receive), WEFT_POOL_NO_INDEX);
	weft_store_init(&inbox->store);
	weft_list_init(&inbox->ports);
	*opened = inbox;
	return 0;
}

void weft_inbox_close(struct weft_inbox *inbox)
{
	for (size_t i = 0; i < ARRAY_SIZE(inbox->matchers); i++)
		weft_matcher_fini(&inbox->matchers[i]);
	weft_pool_fini(&inbox->receives);
	weft_store_fini(&inbox->store);
	weft_map_clear(&inbox->aliases);
	free(inbox);
}

void weft_inbox_join(struct weft_inbox *inbox, struct weft_port *port)
{
	port->inbox = inbox;
	weft_list_add_tail(&inbox->ports, &port->inbox_node);
}

void weft_inbox_leave(struct weft_port *port)
{
	weft_store_drop_port(&port->inbox->store, port);
	weft_list_remove(&port->inbox_node);
	weft_aliases_port_left(port->inbox);
}

static struct weft_matcher *matcher_of(struct weft_inbox *inbox,
				       const struct weft_receive_request *request)
{
	return weft_matcher_for(inbox, request->flags & FI_TAGGED);
}

void weft_receive_retire(struct weft_receive *receive)
{
	receive->retired = true;
	weft_wanted_remove(matcher_of(receive->inbox, &receive->request), &receive->wanted);
}

static inline bool heeds_aliases(const struct weft_inbox *inbox,
				 const struct weft_receive_request *request)
{
	return request->source && unlikely(inbox->aliases.count);
}

static inline struct weft_kept *find_kept(struct weft_inbox *inbox,
					  const struct weft_receive_request *request,
					  struct weft_arrival *arrival)
{
	bool tagged = request->flags & FI_TAGGED;
	uint64_t source = heeds_aliases(inbox, request) ? weft_aliases_source(inbox, request) :
							  request->source;
	struct weft_kept *kept =
		weft_store_search(&inbox->store, tagged, source, request->tag, request->ignore);

	if (unlikely(source != request->source) && !kept)
		kept = weft_store_search(&inbox->store, tagged, request->source, request->tag,
					 request->ignore);
	if (kept)
		weft_kept_view(&inbox->store, kept, arrival);
	return kept;
}

void weft_inbox_drop_receives(struct weft_inbox *inbox)
{
	struct weft_receive *receive, *next;

	for (size_t i = 0; i < ARRAY_SIZE(inbox->matchers); i++) {
		weft_list_for_each_safe(receive, next, &inbox->matchers[i].wanted, wanted.by_age) {
			weft_receive_retire(receive);
			if (!receive->pulls)
				weft_receive_free(receive);
		}
	}
}

struct weft_port *weft_inbox_reporter(struct weft_inbox *inbox)
{
	struct weft_port *port;

	weft_list_for_each(port, &inbox->ports, inbox_node) {
		if (port->sinks[WEFT_RX].queue)
			return port;
	}
	return weft_list_first(&inbox->ports, struct weft_port, inbox_node);
}

static int report_error(struct weft_inbox *inbox, const struct weft_receive_request *request,
			const struct weft_peer *peer, struct weft_outcome outcome)
{
	struct weft_completion completion = {
		.context = request->context,
		.flags = FI_RECV | (request->flags & (FI_MSG | FI_TAGGED | FI_MULTI_RECV)),
		.tag = request->tag,
		.source = FI_ADDR_NOTAVAIL,
		.error = outcome.error,
	};
	struct weft_port *port = weft_inbox_reporter(inbox);

	if (!port)
		return -FI_ENOCQ;
	if (!weft_sink_claim(&port->sinks[WEFT_RX]))
		return -FI_ENOMEM;
	completion.detail = weft_outcome_detail(peer, outcome);
	weft_sink_push(&port->sinks[WEFT_RX], &completion);
	if (outcome.error != FI_ENOMSG)
		weft_count_event(port, WEFT_EVENT_RECV, request->counter, true);
	return 0;
}

bool weft_receive_fail(struct weft_receive *receive, const struct weft_peer *peer,
		       struct weft_outcome outcome)
{
	if (report_error(receive->inbox, &receive->request, peer, outcome) == -FI_ENOMEM)
		return false;
	weft_receive_retire(receive);
	weft_receive_free(receive);
	return true;
}

/* One that there is no memory to report stays for the next call. */
void weft_inbox_desert(struct weft_inbox *inbox)
{
	struct weft_receive *receive, *next;

	inbox->deserted = true;
	for (size_t i = 0; i < ARRAY_SIZE(inbox->matchers); i++) {
		weft_list_for_each_safe(receive, next, &inbox->matchers[i].wanted, wanted.by_age)
			weft_receive_fail(receive, NULL, cancelled);
	}
}

/* Takes the pool's next receive. The caller adds the buffers. */
WEFT_INLINE void enlist(struct weft_inbox *inbox, struct weft_matcher *matcher,
			struct weft_receive *receive, const struct weft_receive_request *request)
{
	weft_pool_take(&inbox->receives, receive);
	inbox->receive_count++;
	receive->inbox = inbox;
	receive->wanted.source = request->source;
	receive->wanted.tag = request->tag;
	receive->wanted.ignore = request->ignore;
	receive->used = 0;
	receive->pulls = 0;
	receive->retired = false;
	receive->cancelled = false;
	weft_wanted_add(matcher, &receive->wanted);
	weft_copy_words(&receive->request, request, offsetof(struct weft_receive_request, buffers));
}

static int add_receive(struct weft_inbox *inbox, const struct weft_receive_request *request,
		       struct weft_receive **added)
{
	if (unlikely(inbox->receive_count >= WEFT_RX_SIZE_MAX))
		return -FI_EAGAIN;
	if (unlikely(!inbox->receives.free) && !weft_pool_grow(&inbox->receives))
		return -FI_ENOMEM;
	*added = inbox->receives.free;
	enlist(inbox, matcher_of(inbox, request), *added, request);
	weft_buffers_copy(&(*added)->request.buffers, &request->buffers);
	if (heeds_aliases(inbox, request))
		(*added)->wanted.source = weft_aliases_aim(inbox, request);
	if (request->source && unlikely(!inbox->vigil.due))
		weft_vigil_start(inbox);
	return 0;
}

static int post_multi(struct weft_inbox *inbox, const struct weft_receive_request *request)
{
	struct weft_arrival arrival;
	struct weft_receive *multi;
	struct weft_kept *kept;
	int err = add_receive(inbox, request, &multi);

	/* Once freed it stays readable in the pool, and nothing here can take it again. */
	while (!err && !multi->retired && (kept = find_kept(inbox, request, &arrival))) {
		if (weft_deliver_multi(&arrival, multi)) {
			weft_kept_free(&inbox->store, kept);
			continue;
		}
		/* Left posted, it would take later messages ahead of this one. */
		weft_receive_retire(multi);
		multi->cancelled = true;
		if (multi->pulls)
			break;
		weft_receive_free(multi);
		return -FI_ENOMEM;
	}
	return err;
}

static int peek(struct weft_inbox *inbox, const struct weft_receive_request *request)
{
	struct weft_arrival arrival;
	struct weft_kept *kept = find_kept(inbox, request, &arrival);
	bool claims = (request->flags & (FI_CLAIM | FI_DISCARD)) == FI_CLAIM;
	uint64_t key = (uintptr_t)request->context;
	struct weft_sink *sink;

	if (!kept)
		return report_error(inbox, request, NULL, (struct weft_outcome){ FI_ENOMSG, NULL });
	if (claims && weft_map_get(&inbox->store.claimed, key))
		return -FI_EINVAL;
	sink = &arrival.port->sinks[WEFT_RX];
	if (!weft_sink_claim(sink))
		return -FI_ENOMEM;
	if (claims && !weft_kept_claim(&inbox->store, kept, key)) {
		weft_sink_skip(sink);
		return -FI_ENOMEM;
	}

	weft_report_found(&arrival, request->context);
	if (request->flags & FI_DISCARD) {
		weft_acknowledge_match(&arrival);
		weft_kept_free(&inbox->store, kept);
	}
	return 0;
}

static int take_claimed(struct weft_inbox *inbox, const struct weft_receive_request *request)
{
	uint64_t key = (uintptr_t)request->context;
	struct weft_kept *kept = weft_map_get(&inbox->store.claimed, key);
	struct weft_arrival arrival;

	if (!kept)
		return -FI_EINVAL;
	weft_kept_view(&inbox->store, kept, &arrival);
	if (request->flags & FI_DISCARD) {
		if (!weft_sink_claim(&arrival.port->sinks[WEFT_RX]))
			return -FI_ENOMEM;
		weft_report_found(&arrival, request->context);
		weft_acknowledge_match(&arrival);
	} else if (!weft_deliver(&arrival, request)) {
		return -FI_ENOMEM;
	}
	weft_kept_free(&inbox->store, weft_map_remove(&inbox->store.claimed, key));
	return 0;
}

static int post(struct weft_inbox *inbox, const struct weft_receive_request *request)
{
	struct weft_receive *receive;
	struct weft_arrival arrival;
	struct weft_kept *kept;

	if (request->flags & FI_PEEK)
		return peek(inbox, request);
	if (request->flags & FI_CLAIM)
		return take_claimed(inbox, request);
	if (request->flags & FI_MULTI_RECV)
		return post_multi(inbox, request);
	kept = find_kept(inbox, request, &arrival);
	if (!kept)
		return add_receive(inbox, request, &receive);
	if (unlikely(!weft_deliver(&arrival, request)))
		return -FI_ENOMEM;
	weft_kept_free(&inbox->store, kept);
	return 0;
}

static WEFT_NOINLINE int post_any(struct weft_inbox *inbox,
				  const struct weft_receive_request *request, bool locked)
{
	int err;

	if (!locked)
		weft_lock(inbox->lock);
	err = post(inbox, request);
	if (unlikely(inbox->deserted))
		weft_inbox_desert(inbox);
	weft_unlock(inbox->lock);
	return err;
}

/* The shortcut, which calls nothing, is for one buffer with no message to look through. */
int weft_inbox_post(struct weft_inbox *inbox, const struct weft_receive_request *request)
{
	struct weft_matcher *matcher = matcher_of(inbox, request);
	struct weft_lock *lock = inbox->lock;
	struct weft_receive *receive;

	if (unlikely(!weft_trylock(lock)))
		return post_any(inbox, request, false);
	if (unlikely(request->flags & (FI_PEEK | FI_CLAIM | FI_MULTI_RECV) ||
		     request->buffers.count != 1 ||
		     inbox->store.unmatched[!!(request->flags & FI_TAGGED)].count ||
		     inbox->receive_count >= WEFT_RX_SIZE_MAX || !inbox->receives.free ||
		     inbox->deserted ||
		     (request->source && (!inbox->vigil.due || inbox->aliases.count))))
		return post_any(inbox, request, true);
	receive = inbox->receives.free;
	enlist(inbox, matcher, receive, request);
	receive->request.buffers.count = 1;
	weft_buffer_copy(&receive->request.buffers, &request->buffers, 0);
	weft_unlock(lock);
	return 0;
}

size_t weft_inbox_room(struct weft_inbox *inbox)
{
	size_t count;

	weft_lock(inbox->lock);
	count = inbox->receive_count;
	weft_unlock(inbox->lock);
	return WEFT_RX_SIZE_MAX - count;
}

static struct weft_receive *find_posted(struct weft_inbox *inbox, void *context)
{
	struct weft_receive *receive;

	for (size_t i = 0; i < ARRAY_SIZE(inbox->matchers); i++) {
		weft_list_for_each(receive, &inbox->matchers[i].wanted, wanted.by_age) {
			if (receive->request.context == context)
				return receive;
		}
	}
	return NULL;
}

int weft_inbox_cancel(struct weft_inbox *inbox, void *context)
{
	struct weft_receive *receive;
	int err = 0;

	weft_lock(inbox->lock);
	receive = find_posted(inbox, context);
	if (receive && receive->pulls) {
		/* A buffer that is still being filled is reported when its last pull ends. */
		weft_receive_retire(receive);
		receive->cancelled = true;
	} else if (receive && !weft_receive_fail(receive, NULL, cancelled)) {
		err = -FI_ENOMEM;
	}
	weft_unlock(inbox->lock);
	return err ?: receive != NULL;
}
