#include <fcntl.h>
#include "completions.h"

int weft_completions_open(struct weft_completions *completions, struct weft_hub *hub, uint32_t size)
{
	struct ibv_context *context = hub->nic->context;
	int err;

	completions->hub = hub;
	completions->events = ibv_create_comp_channel(context);
	if (!completions->events || fcntl(completions->events->fd, F_SETFL, O_NONBLOCK))
		return weft_verbs_refusal(WEFT_LIMIT_DEVICE);
	completions->cq = ibv_create_cq(context, (int)size, NULL, completions->events, 0);
	if (!completions->cq)
		return weft_verbs_refusal(WEFT_LIMIT_DEVICE);
	err = weft_poller_add(&hub->data, completions->events->fd, EPOLLIN, NULL);
	/* Under manual progress the service thread watches the control set alone. */
	completions->wakes_control = !load_relaxed(&hub->background);
	if (!err && completions->wakes_control)
		err = weft_poller_add(&hub->control, completions->events->fd, EPOLLIN, NULL);
	return err;
}

static void unwatch(struct weft_completions *completions)
{
	weft_poller_remove(&completions->hub->control, completions->events->fd, NULL);
	weft_poller_remove(&completions->hub->data, completions->events->fd, NULL);
}

void weft_completions_close(struct weft_completions *completions)
{
	if (completions->cq)
		ibv_destroy_cq(completions->cq);
	if (!completions->events)
		return;
	unwatch(completions);
	ibv_destroy_comp_channel(completions->events);
}

/*
 * Only this takes events from the descriptor, and it always asks for the next. So a sleeper is
 * woken whoever else polls or arms after it.
 */
void weft_completions_arm(struct weft_completions *completions, bool urgent_only)
{
	struct ibv_cq *cq;
	void *context;

	/* The descriptor of a device that is gone stays readable. */
	if (atomic_load(&completions->hub->nic->failed)) {
		unwatch(completions);
		return;
	}
	if (!urgent_only && completions->wakes_control) {
		weft_poller_remove(&completions->hub->control, completions->events->fd, NULL);
		completions->wakes_control = false;
	}
	while (!ibv_get_cq_event(completions->events, &cq, &context))
		ibv_ack_cq_events(cq, 1);
	if (ibv_req_notify_cq(completions->cq, urgent_only))
		weft_hub_remind(completions->hub, weft_now() + WEFT_MILLISECOND);
}
