/* The links' get_recv_iov and recv_advance events. */
#pragma once

bool weft_recv_in_place(struct weft_channel *channel, void *hdr, size_t length,
			struct weft_recv_iov *place);
void weft_recv_in_place_advance(struct weft_channel *channel, void *hdr, size_t length);
