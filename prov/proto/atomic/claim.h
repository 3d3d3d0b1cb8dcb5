/*
 * A claim shows that the latch's holder is at work in a page, to exactly those who map that page. It
 * is what tells a stopped holder of another user from an imitation, and keeps overrulers apart.
 *
 * Locking: the lock that this process holds with a latch.
 */
#pragma once

#include <stdbool.h>
#include <sys/uio.h>

/* The same for all processes, whatever the size of the machine's pages. */
#define WEFT_CLAIM_BYTES 4096

/*
 * Claims the page in which an element starts that crosses an aligned weft_widest. Returns whether
 * others can see the claim, or -FI_EIO if another process keeps the page. It lasts until the next, or
 * until the latch is dropped.
 */
int weft_claim(const void *element, bool overrules);
/* Whether another process has a claim on any page of these. It takes 256 system calls a page. */
bool weft_is_claimed(const struct iovec *ranges, size_t count);
