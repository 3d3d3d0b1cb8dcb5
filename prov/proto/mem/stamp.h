/*
 * The proof that the NIC has filled the pages that are mapped now. The CPU stores a word, the stamp,
 * in each page before the read. A stamp that is left afterwards lies in a page that the pin did not
 * have. Data that happens to equal the stamp only costs a second read.
 *
 * The buffer's old contents are lost, so all of it must be about to be overwritten.
 */
#pragma once

#include <sys/uio.h>
#include <weft/base/compiler.h>

/* Never 0. */
uint64_t weft_stamp_new(void);
/*
 * The first or last page may hold less than a word of the buffer. That part gets no stamp, and has to
 * be copied. This cuts a buffer after such a part or before it, and returns false in the first case.
 */
bool weft_stamp_cut(struct iovec *buffer);
/* These take a buffer of at least a word. */
void weft_stamp_set(struct iovec buffer, uint64_t stamp);
bool weft_stamp_is_left(struct iovec buffer, uint64_t stamp);
