/*
 * Futex waiters that need no thread. The kernel files a waiter under the inode and offset of its word,
 * so all who map the word can count it, and nobody else can add one. A thread's wait would end when its
 * process is stopped. These are io_uring requests, which end only when it dies.
 *
 * Locking: the lock that this process holds with a latch.
 */
#pragma once

#include <stdint.h>

#define WEFT_WAITERS_MAX 2

/* -FI_EAGAIN if the word has just changed. Any other error means that it cannot be done here. */
int weft_waiter_add(const uint32_t *word);
void weft_waiters_remove(void);
/* The word of the first, or NULL. */
const uint32_t *weft_waiter_word(void);
/* Those of other processes, and any threads that sleep on the word. */
unsigned int weft_waiters_count(const uint32_t *word);
/* Frees what the first weft_waiter_add() has opened. */
void weft_waiters_close(void);
