#include <fcntl.h>
#include <sys/mman.h>
#include "link/hub/internal.h"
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

int weft_slab_open(struct weft_nic *nic, size_t size, struct weft_pin *pin)
{
	void *slab = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	int err;

	if (slab == MAP_FAILED)
		return weft_errno();
	/* A child has no use for it, and a fork would have to copy every pinned page. */
	madvise(slab, size, MADV_DONTFORK);
	/* mlx5 copies a small receive out of its completion with the CPU, to the iova as a pointer. */
	err = weft_nic_pin(nic, slab, size, WEFT_PIN_WRITE | WEFT_PIN_IN_PLACE, pin);
	if (err)
		munmap(slab, size);
	return err;
}

void weft_slab_close(struct weft_pin *pin)
{
	if (!pin->handle)
		return;
	weft_nic_unpin(pin);
	munmap((void *)pin->base, pin->length);
}
