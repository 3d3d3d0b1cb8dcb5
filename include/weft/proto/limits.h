/* The limits that fi_getinfo reports. */
#pragma once

#include <stdint.h>

#define WEFT_IOV_MAX 4
#define WEFT_INJECT_MAX 256
#define WEFT_TRANSFER_MAX (UINT64_C(1) << 48)
#define WEFT_ATOMIC_BYTES_MAX (UINT64_C(1) << 30)

/* Operations to one peer before -FI_EAGAIN. Sends that wait for a match are not counted. */
#define WEFT_TX_SIZE_DEFAULT 1024
#define WEFT_TX_SIZE_MAX (1 << 20)
/* Sends to one peer whose payload waits here for a match. */
#define WEFT_RNDV_SENDS_MAX (1 << 20)
/* Posted receives, and likewise unmatched messages, of one endpoint. */
#define WEFT_RX_SIZE_MAX (1 << 24)
