/*
 * The handshake on its socket: a hello each way, then messages that are signed and encrypted. The
 * structs here are the wire format, and docs/wire.md explains the exchange and the keys. Nothing
 * here blocks.
 */
#pragma once

#include <weft/link/conn_request.h>
#include <weft/link/link.h>
#include "link/host/netif_list.h"

/* How soon to try again what gave -FI_EAGAIN, or found its lock taken. */
#define WEFT_CM_RETRY_TIME WEFT_MILLISECOND

/* An offer of this link is always declined, and so only asks for the server's rails. */
#define WEFT_NO_LINK WEFT_LINK_KINDS

#define WEFT_NONCE_SIZE 12
#define WEFT_KEY_HINT_SIZE 4
#define WEFT_SIGNATURE_SIZE 32

/*
 * In place of links, in the hello of a client that has dialled one of the server's interfaces, where
 * a stranger may answer. It has the token of weft_cm_netifs, and waits for the server's proof.
 */
#define WEFT_CM_WANTS_PROOF 0x8000

struct weft_cm_hello {
	char magic[4];
	uint16_t version;
	uint16_t links; /* of WEFT_LINK_BIT(): what the server may take; 0 if it does not know */
	uint8_t nonce[WEFT_NONCE_SIZE];
	/*
	 * The start of HMAC(the server's key, the client's nonce); 0 from the server. It keeps a real
	 * client's place in a crowd, and admits nobody.
	 */
	uint8_t key_hint[WEFT_KEY_HINT_SIZE];
};

enum weft_cm_msg_kind {
	/* From the client. */
	WEFT_CM_OFFER = 1,
	WEFT_CM_READY,
	/* The server's answers. */
	WEFT_CM_ACCEPT,
	WEFT_CM_OTHER_LINK,
	WEFT_CM_CROSSED, /* the server's own offer has the larger channel id: wait for that */
	WEFT_CM_GONE,	 /* no such context, or no such connection to resume */
	/* From the client: asks to move a working channel to another link or pair of rails. */
	WEFT_CM_MIGRATE,
	/* A refusal, whose error is an enum weft_reject_reason. */
	WEFT_CM_REJECT,
	/* From the client: a further socket for tcp. The ACCEPT has its number as the address. */
	WEFT_CM_SUBFLOW,
	/* From the client: an offer whose connection serves only its probes, while the channel works on. */
	WEFT_CM_TRIAL,
};

enum weft_cm_msg_flags {
	WEFT_CM_RECONNECT = 1 << 0, /* of an offer: the streams go on where they were */
	WEFT_CM_CAPPED = 1 << 1,    /* only the cap on queue pairs has ruled out rc */
	WEFT_CM_HAS_DATA = 1 << 2,  /* private data follows */
	/*
	 * The private data has the sender's aliases as IPv6 or mapped IPv4 addresses, this socket's
	 * first. Any other private data makes a first message a connection request.
	 */
	WEFT_CM_ALIASES = 1 << 3,
};

/* For diagnoses alone. Text from a peer, which need not end in a zero. */
struct weft_host_info {
	char host[40];
	char device[24];
};

enum weft_cm_rail_flags {
	WEFT_CM_RAIL_DOWN = 1 << 0,
	WEFT_CM_RAIL_STRIPES = 1 << 1,
};

/* What helps to guess which of the peer's ports a port reaches. */
struct weft_cm_rail {
	uint8_t gid[16];
	uint16_t sm_lid;
	uint16_t name_hash; /* ports of the same name tend to share a switch */
	uint8_t network;    /* an enum weft_network */
	uint8_t flags;
};

struct weft_cm_rails {
	uint8_t count, zero[5];
	struct weft_cm_rail rail[WEFT_RAILS_MAX];
};

struct weft_cm_netif {
	struct in6_addr ip; /* IPv4 comes mapped */
	uint32_t speed;	    /* as in struct weft_netif */
};

/* The other ways to an endpoint's handshake. All zeroes if it is confined to its address. */
struct weft_cm_netifs {
	uint64_t token; /* that of its name, if the name has one */
	uint16_t port;	/* in network order */
	uint16_t count;
	uint32_t zero;
	struct weft_cm_netif all[WEFT_NETIFS_MAX];
};

struct weft_cm_msg {
	uint8_t kind;
	uint8_t link;
	uint16_t flags;
	uint16_t from_ctx, to_ctx;
	uint32_t epoch;	    /* grows with each handshake of a channel */
	uint16_t ctx_count; /* of the sender's endpoint */
	uint16_t error;	    /* why a link is declined */
	uint32_t received;  /* the position in the stream from the other side */
	uint32_t zero;
	uint64_t incarnation;
	uint64_t from_channel;
	uint64_t
		to_channel; /* each side's random id for the channel; this one is 0 on first contact */
	struct weft_name name;
	uint8_t address[WEFT_LINK_ADDRESS_SIZE];
	struct weft_host_info host_info;
	uint8_t from_rail, to_rail; /* 0 unless the link is a verbs link */
	struct weft_cm_rails rails; /* the sender's */
	struct weft_cm_netifs netifs;
	uint64_t stream; /* for a new lane: the server's id of its channel */
	uint8_t signature[WEFT_SIGNATURE_SIZE];
};

_Static_assert(sizeof(struct weft_cm_hello) == 24, "the hello is the same in every version");
_Static_assert(sizeof(struct weft_cm_msg) == 696, "messages are on the wire");
_Static_assert(sizeof(struct weft_private_data) == 264, "private data is on the wire");

enum weft_cm_role {
	WEFT_CLIENT,
	WEFT_SERVER,
};

struct weft_cm_io {
	int fd;
	enum weft_cm_role role;
	uint8_t key[WEFT_SIGNATURE_SIZE]; /* the server's; after the hellos, this handshake's */
	bool holds_hello;		  /* to go with the first message, which saves a packet */
	bool got_hello;			  /* from the other side */
	bool hint_ok;			  /* the client seems to have the key */
	bool with_proof;		  /* the client's hello has WEFT_CM_WANTS_PROOF */
	uint32_t msg_count;		  /* so far, both ways */
	size_t filled;
	bool in_data; /* the message before the private data has been read */
	const struct weft_private_data *send_data; /* goes with the next message; or NULL */
	struct weft_cm_hello hellos[2];		   /* by role */
	struct weft_cm_msg msg;			   /* the last one received */
	struct weft_private_data private_data;	   /* and what came with it */
};

/* Sets the options that a socket keeps if it becomes a tcp link's. */
void weft_cm_socket_tune(int fd, uint64_t timeout);
/* Makes the key and the hello, and sends that unless it is held. The token is the server's. */
int weft_cm_io_start(struct weft_cm_io *io, const struct weft_secret *secret, uint64_t token,
		     unsigned int links);
/* Sends a hello that was held. */
int weft_cm_io_send_hello(struct weft_cm_io *io);
/*
 * These give -FI_EAGAIN until all of it is there, and -FI_ECONNRESET at the end of the stream.
 * Another protocol's hello or an echo gives -FI_EIO, another version's -FI_ENOPROTOOPT, and a
 * message with the wrong signature -FI_EACCES.
 */
int weft_cm_io_recv_hello(struct weft_cm_io *io);
int weft_cm_io_recv(struct weft_cm_io *io);
int weft_cm_io_recv_proof(struct weft_cm_io *io);
/* For a server that has the hello of a client who wants proof. -FI_EACCES if that lacks the token. */
int weft_cm_io_prove(struct weft_cm_io *io, const struct weft_secret *secret, uint64_t token);
int weft_cm_io_send(struct weft_cm_io *io, struct weft_cm_msg *msg);
/* Answers a wrong signature with an unsigned message, which tells the client nothing more. */
void weft_cm_io_deny(struct weft_cm_io *io);
/* Whether there is anything to receive, be it only a hang-up. */
bool weft_cm_io_is_readable(const struct weft_cm_io *io);
/* Makes the close a reset, so that the other side cannot send more and think it received. */
void weft_cm_io_reset_on_close(struct weft_cm_io *io);

enum weft_socket_end {
	WEFT_LOCAL_END,
	WEFT_REMOTE_END,
};

int weft_socket_name(int fd, enum weft_socket_end end, struct weft_name *name);

/* The local one, in network order. */
int weft_socket_port(int fd, uint16_t *port);
/* Why a handshake ended with that error, for the user. */
const char *weft_cm_error_cause(int err);
