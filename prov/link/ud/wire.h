/*
 * The ud link's packets. A header is followed by the words of its SACK bitmap, then by a piece
 * of the connection's stream of records, or by padding.
 */
#pragma once

#include <weft/link/link.h>

enum {
	UD_MTU_MIN = 256,
	UD_MTU_MAX = 4096,
	UD_WINDOW = 4096,
	UD_WORD_BITS = 64,
	UD_SACK_WORDS = UD_WINDOW / UD_WORD_BITS,
	UD_MAX_PAYLOAD = 8 << 10,
	UD_MESSAGE_MAX = WEFT_HDR_MAX + UD_MAX_PAYLOAD,
};

enum ud_kind {
	UD_DATA, /* the only kind that is numbered */
	UD_ACK,
	UD_PROBE, /* asks for an echo; either has no body, or is padded to the MTU */
	UD_ECHO,
	UD_FIN,
	UD_FIN_ACK,
	UD_KINDS,
};

enum ud_header_flags {
	UD_ACK_REQ = 1 << 0, /* asks for an acknowledgement without delay */
	UD_SACK = 1 << 1,    /* the bitmap lists every packet that came out of order */
};

struct ud_header {
	uint64_t incarnation;	     /* of the receiver's end */
	uint32_t slot;		     /* where the receiver keeps that end */
	uint32_t sequence;	     /* of a data packet */
	uint32_t serial;	     /* counts transmissions, so a retransmission has a new one */
	uint32_t expected;	     /* all before it have been delivered */
	uint32_t echo;		     /* the highest serial seen */
	uint16_t rwnd;		     /* packets that the other side may have under way */
	uint8_t kind : 4, flags : 4; /* enum ud_kind, enum ud_header_flags */
	uint8_t sack_words;	     /* bit n stands for sequence ud_sack_base(expected) + n */
};

/* Precedes each message, which is padded to 8 bytes and may span packets. */
struct ud_record {
	uint32_t length;
	uint32_t zero;
};

/* One end of a connection, as the handshake tells it to the other. */
struct ud_flow_address {
	uint64_t incarnation;
	uint32_t slot;
	uint32_t sequence; /* the first */
	uint32_t serial;   /* the one before the first */
	uint16_t mtu;	   /* in bytes */
	uint16_t rwnd;
};

_Static_assert(sizeof(struct ud_header) == 32, "headers are on the wire");
_Static_assert(sizeof(struct ud_flow_address) == 24, "addresses are on the wire");

/* Sequence numbers and serials wrap. */
static inline bool ud_before(uint32_t a, uint32_t b)
{
	return (int32_t)(a - b) < 0;
}

static inline uint32_t ud_sack_base(uint32_t expected)
{
	return expected - expected % UD_WORD_BITS;
}

/* How far past the SACK base packets may go: no further than one packet's bitmap reaches. */
static inline uint32_t ud_window(uint32_t mtu)
{
	return (uint32_t)weft_min(UD_WINDOW, (mtu - sizeof(struct ud_header)) * 8);
}
