/* Cutting messages into packets, and putting packets on the wire. */
#pragma once

#include "flow.h"

/* False for back-pressure. */
bool weft_ud_flow_send(struct ud_engine *engine, struct ud_flow *flow,
		       const struct weft_message *message);
/* Transmits what the other calls have made ready, while the wire has room. Returns how much. */
unsigned int weft_ud_output(struct ud_engine *engine);

/* False if the wire is full. */
bool weft_ud_send_control(struct ud_engine *engine, struct ud_flow *flow, enum ud_kind kind,
			  bool full);
void weft_ud_free_packet(struct ud_engine *engine, struct ud_tx *tx, struct ud_packet *packet);
/* For a packet that has arrived out of order. */
void weft_ud_keep_sacked(struct ud_tx *tx, struct ud_packet *packet);
/* Those before that sequence number. */
void weft_ud_free_sacked(struct ud_engine *engine, struct ud_tx *tx, uint32_t sequence);
