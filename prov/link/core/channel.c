/* Making, finding and failing channels. */
#include <weft/base/random.h>
#include "core.h"

struct weft_channel *weft_channel_find(struct weft_link_set *set, uint64_t name_id,
				       unsigned int ctx_index)
{
	return weft_map_get(&set->by_name, weft_ctx_key(name_id, ctx_index));
}

void weft_channel_rename(struct weft_channel *channel, const struct weft_name *name)
{
	channel->name = *name;
	channel->name_id = weft_name_id(name);
}

struct weft_channel *weft_channel_create(struct weft_link_set *set, const struct weft_name *name,
					 unsigned int ctx_index)
{
	struct weft_channel *channel = set->events->create(set);
	int err;

	if (!channel)
		return NULL;
	channel->set = set;
	weft_channel_rename(channel, name);
	channel->ctx_index = (uint16_t)ctx_index;
	weft_list_add_tail(&set->channels, &channel->node);

	err = weft_random_id(&channel->id);
	if (!err)
		err = weft_map_put_dense(&set->by_id, channel->id, channel);
	if (!err)
		return channel;
	weft_channel_fail(channel, -err, "could not make a connection");
	return NULL;
}

/* The set has its listed channels first. */
struct weft_channel *weft_channel_next_unlisted(struct weft_link_set *set,
						struct weft_channel *after)
{
	struct weft_channel *channel =
		weft_list_owner(&set->channels, after ? after->node.prev : set->channels.prev,
				offsetof(struct weft_channel, node));

	return channel && !channel->listed ? channel : NULL;
}

static void note_unlisted(struct weft_channel *channel)
{
	channel->listed = false;
	weft_list_move_tail(&channel->set->channels, &channel->node);
	channel->set->events->unlisted(channel);
}

void weft_channel_unlist(struct weft_channel *channel)
{
	if (!channel->listed)
		return;
	weft_map_remove(&channel->set->by_name, weft_ctx_key(channel->name_id, channel->ctx_index));
	note_unlisted(channel);
}

int weft_channel_list(struct weft_channel *channel)
{
	struct weft_link_set *set = channel->set;
	struct weft_channel *former = weft_channel_find(set, channel->name_id, channel->ctx_index);
	int err = weft_map_put_dense(&set->by_name,
				     weft_ctx_key(channel->name_id, channel->ctx_index), channel);

	if (err)
		return err;
	if (former)
		note_unlisted(former);
	channel->listed = true;
	weft_list_unlink(&channel->node);
	weft_list_add_head(&set->channels, &channel->node);
	return 0;
}

void weft_channel_fail(struct weft_channel *channel, int error, const char *cause)
{
	struct weft_link_set *set = channel->set;

	if (channel->error)
		return;
	/* In a completion queue, that code means an unknown sender, with its address in err_data. */
	channel->error = error == FI_EADDRNOTAVAIL ? FI_EADDRINUSE : (uint16_t)error;
	channel->cause = cause;
	weft_channel_take_down(channel);
	channel->fin_sent |= channel->disconnecting;
	weft_channel_unlist(channel);
	weft_map_remove(&set->by_id, channel->id);
	weft_list_move_tail(&set->ending, &channel->node);
	weft_progress_tick_soon(set);
}

void weft_channel_broken(struct weft_channel *channel, const char *cause)
{
	if (channel->error)
		return;
	weft_channel_take_down(channel);
	channel->set->cm_ops->reconnect(channel, cause);
}

void weft_channel_fell_silent(struct weft_channel *channel, const char *cause)
{
	channel->silent |= weft_channel_is_connected(channel);
	weft_channel_broken(channel, cause);
}

void weft_channel_count_busy(struct weft_channel *channel)
{
	if (++channel->traffic % WEFT_BUSY_TRAFFIC == 0)
		channel->set->cm_ops->ask_for_qp(channel);
}

void weft_channel_ask_for_subflows(struct weft_channel *channel)
{
	channel->set->cm_ops->ask_for_subflows(channel);
}
