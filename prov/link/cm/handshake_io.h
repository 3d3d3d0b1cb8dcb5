/*
 * The handshake's conversation on one socket: a greeting each way, then steps that are signed
 * and encrypted.
 * docs/wire.md has the formats. Nothing here blocks.
 */
#pragma once

#include <weft/link/conn_request.h>
#include <weft/link/link.h>

#define WEFT_NONCE_SIZE 12
#define WEFT_KNOCK_SIZE 4
#define WEFT_SIGNATURE_SIZE 32

struct weft_greeting {
	char magic[4];
	uint16_t version;
	uint16_t links; /* that the listener may take; 0 while it does not know */
	uint8_t nonce[WEFT_NONCE_SIZE];
	uint8_t knock
		[WEFT_KNOCK_SIZE]; /* keeps a real caller's place in a crowd, and admits nobody */
};

enum weft_step_kind {
	/* From the caller. */
	WEFT_STEP_OFFER = 1,
	WEFT_STEP_READY,
	/* The listener's answers. */
	WEFT_STEP_ACCEPT,
	WEFT_STEP_OTHER_LINK,
	WEFT_STEP_CROSSED, /* its own call wins: wait for that one */
	WEFT_STEP_GONE,	   /* no such lane, or no such connection to mend */
	/* From the caller: asks to move a working connection to another link. */
	WEFT_STEP_MOVE,
	/* A passive listener's answer. Its error is an enum weft_reject_reason. */
	WEFT_STEP_REFUSE,
};

enum weft_step_flags {
	WEFT_STEP_MENDS = 1 << 0,    /* of an offer: the connection goes on where it was */
	WEFT_STEP_CAPPED = 1 << 1,   /* only the cap on queue pairs has ruled out rc */
	WEFT_STEP_ENCLOSES = 1 << 2, /* a parcel follows */
	/* It has the caller's addresses. Any other makes a first step a request to a passive listener. */
	WEFT_STEP_ALIASES = 1 << 3,
};

/* For messages alone. Text from a peer, which need not end in a zero. */
struct weft_whereabouts {
	char host[40];
	char device[24];
};

struct weft_step {
	uint8_t kind;
	uint8_t link;
	uint16_t flags;
	uint16_t from_ctx, to_ctx;
	uint32_t epoch;
	uint16_t ctx_count; /* of the sender's endpoint */
	uint16_t error;	    /* why a link is declined */
	uint64_t incarnation;
	uint64_t from_channel;
	uint64_t to_channel; /* 0 on first contact */
	struct weft_name name;
	uint8_t address[WEFT_LINK_ADDRESS_SIZE];
	struct weft_whereabouts whereabouts;
	uint8_t signature[WEFT_SIGNATURE_SIZE];
};

_Static_assert(sizeof(struct weft_greeting) == 24, "the greeting is the same in every version");
_Static_assert(sizeof(struct weft_step) == 240, "steps are on the wire");
_Static_assert(sizeof(struct weft_private_data) == 264, "parcels are on the wire");

enum weft_role {
	WEFT_CALLER,
	WEFT_LISTENER,
};

struct weft_talk {
	int fd;
	enum weft_role role;
	uint8_t key[WEFT_SIGNATURE_SIZE]; /* the listener's; once greeted, this conversation's */
	bool holds_greeting;		  /* to go with the first step, which saves a packet */
	bool greeted;			  /* by the other side */
	bool knocked;			  /* by a caller that seems to have the key */
	uint32_t steps;			  /* so far, both ways */
	size_t filled;
	bool in_parcel; /* the step before it has been read */
	const struct weft_private_data
		*enclosure;		       /* goes with the next step that is said; or NULL */
	struct weft_greeting greetings[2];     /* by role */
	struct weft_step step;		       /* the last one heard */
	struct weft_private_data private_data; /* and what it enclosed */
};

/* Sets the options that a socket keeps if it becomes a tcp link's. */
void weft_talk_tune(int fd, uint64_t timeout);
/* The token is the listener's. */
int weft_talk_greet(struct weft_talk *talk, const struct weft_secret *secret, uint64_t token,
		    unsigned int links);
/* Sends a greeting that was held. */
int weft_talk_knock(struct weft_talk *talk);
/*
 * These give -FI_EAGAIN until all of it is there, and -FI_ECONNRESET at the end of the stream.
 * A stranger's greeting or an echo gives -FI_EIO, another version's -FI_ENOPROTOOPT, and a step with the wrong
 * signature -FI_EACCES.
 */
int weft_talk_hear_greeting(struct weft_talk *talk);
int weft_talk_hear(struct weft_talk *talk);
int weft_talk_say(struct weft_talk *talk, struct weft_step *step);
/* Answers a wrong signature with an unsigned step, which tells the caller and nothing more. */
void weft_talk_deny(struct weft_talk *talk);
/* Whether there is anything to hear, be it only a hang-up. */
bool weft_talk_has_news(const struct weft_talk *talk);
/* Has the close reset the socket, so that the other side cannot say another step and think it heard. */
void weft_talk_cut_off(struct weft_talk *talk);

enum weft_end {
	WEFT_NEAR_END,
	WEFT_FAR_END,
};

int weft_socket_name(int fd, enum weft_end end, struct weft_name *name);
