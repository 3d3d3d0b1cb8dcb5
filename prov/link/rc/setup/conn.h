/* A connection, which outlives its queue pairs: with a new one it goes on where it was. */
#pragma once

#include "link/rc/rc.h"

int weft_rc_create(struct weft_link *base, struct weft_conn **created);
int weft_rc_prepare(struct weft_conn *base, void *address, const void *offered);
int weft_rc_join(struct weft_conn *base, const void *address);
int weft_rc_start(struct weft_conn *base, int *fd);
bool weft_rc_drained(struct weft_conn *base);
void weft_rc_destroy(struct weft_conn *base);
/* Ends every connection. */
void weft_rc_break_all(struct rc_link *link, const char *cause);
