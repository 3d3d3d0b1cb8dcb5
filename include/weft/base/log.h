/* Logging through libfabric, which prints nothing unless FI_LOG_LEVEL is set. */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <rdma/fabric.h>
#include <rdma/providers/fi_log.h>

/* The entry point fills in the calls; the lower layers need only its identity. */
extern struct fi_provider weft_provider;

/* The subsystem is one of CORE, FABRIC, DOMAIN, EP_CTRL, EP_DATA, AV, CQ, EQ, MR and CNTR. */
#define weft_warn(subsystem, format, ...) \
	FI_WARN(&weft_provider, FI_LOG_##subsystem, format "\n", ##__VA_ARGS__)
#define weft_info(subsystem, format, ...) \
	FI_INFO(&weft_provider, FI_LOG_##subsystem, format "\n", ##__VA_ARGS__)

/* Whether to print a message on standard error: true once for each flag, and never while muted. */
bool weft_log_once(atomic_bool *told);
/* Mutes standard error while weft works for a program that has not asked for it. Calls come in pairs. */
void weft_log_mute(bool mute);
bool weft_log_is_muted(void);

/* Copies text from a user or a peer, cut to fit, with control characters escaped. Returns buffer. */
const char *weft_printable(char *buffer, size_t size, const char *text);
