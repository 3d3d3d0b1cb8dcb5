/* What is known of the interfaces of peers' hosts. */
#pragma once

#include "state.h"

/* Ownership: shared by the channels to that host. */
struct weft_host {
	/* Both are 0 unless a peer's name lacks them. Then this serves that peer alone. */
	uint64_t token;
	uint16_t port;

	uint8_t count;
	bool is_local;
	bool has_detour; /* the last call to it went by this path, and not to a name */
	struct weft_ip_path detour;
	unsigned int users;
	uint32_t number; /* takes less room in a channel than a pointer */
	struct weft_cm_netif all[];
};

/* What the channel's own peer has told, or NULL. */
static inline struct weft_host *weft_host_get(const struct weft_ip *ip,
					      const struct weft_channel *channel)
{
	return channel->host ? weft_map_get(&ip->hosts_by_number, channel->host) : NULL;
}

/* Takes what a peer has told in a handshake. Without memory it has only its name. */
void weft_host_learn(struct weft_ip *ip, struct weft_channel *channel,
		     const struct weft_cm_netifs *told);
void weft_host_forget(struct weft_ip *ip, struct weft_channel *channel);
/* The channel's, or before its first handshake that of another on the same host. Or NULL. */
const struct weft_host *weft_host_of(const struct weft_ip *ip, const struct weft_channel *channel);
/* Whether anything but a peer's name may lead to it, as far as is known. */
bool weft_host_has_ways(const struct weft_ip *ip, const struct weft_channel *channel);
/* For a channel that has. The addresses are in the order of weft_host_of(), if that finds one. */
void weft_host_ways(const struct weft_ip *ip, const struct weft_channel *channel,
		    struct weft_cm_netifs *ways);
/* The place of that IP address, or -1. */
int weft_host_find(const struct weft_cm_netif *all, unsigned int count,
		   const struct weft_name *address);
/* The interface that has the socket's local address, or -1. */
int weft_ip_local_end(const struct weft_ip *ip, int fd);
/* Remembers how a call of this side's has reached the channel's host. */
void weft_host_note_path(const struct weft_ip *ip, struct weft_channel *channel,
			 const struct weft_cm_io *io);
