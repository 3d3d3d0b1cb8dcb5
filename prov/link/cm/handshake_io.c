#include <netinet/tcp.h>
#include <poll.h>
#include <string.h>
#include <sys/socket.h>
#include <nettle/chacha.h>
#include <nettle/hmac.h>
#include <nettle/memops.h>
#include <rdma/fi_errno.h>
#include <weft/base/clock.h>
#include <weft/base/random.h>
#include "handshake_io.h"

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "the wire is little-endian");
_Static_assert(WEFT_SIGNATURE_SIZE == SHA256_DIGEST_SIZE, "the signature is a whole digest");
_Static_assert(WEFT_SIGNATURE_SIZE == CHACHA_KEY_SIZE, "a digest makes a key");

/* The kind, link and flags stay readable, so that a parcel is found under a wrong key too. */
#define HIDDEN_START offsetof(struct weft_step, from_ctx)
#define HIDDEN_END offsetof(struct weft_step, signature)

/* The key stream of one step. */
struct pad {
	uint8_t key[WEFT_SIGNATURE_SIZE];
	uint8_t step[HIDDEN_END - HIDDEN_START];
	uint8_t private_data[sizeof(struct weft_private_data)];
};

static const char magic[4] = { 'w', 'e', 'f', 't' };

/*
 * The socket fails when the peer's kernel has been silent for a little under half the timeout. It
 * also fails when a stopped process has taken nothing for that long, and is then called again.
 */
void weft_talk_tune(int fd, uint64_t timeout)
{
	int silence = (int)(timeout / WEFT_MILLISECOND * 45 / 100);
	const struct {
		int level, name, value;
	} options[] = {
		{ IPPROTO_TCP, TCP_NODELAY, 1 },
		{ SOL_SOCKET, SO_KEEPALIVE, 1 },
		{ IPPROTO_TCP, TCP_KEEPIDLE, (int)weft_max(silence / 2000, 1) },
		{ IPPROTO_TCP, TCP_KEEPINTVL, (int)weft_max(silence / 10000, 1) },
		{ IPPROTO_TCP, TCP_USER_TIMEOUT, silence },
	};

	for (size_t i = 0; i < ARRAY_SIZE(options); i++)
		setsockopt(fd, options[i].level, options[i].name, &options[i].value, sizeof(int));
}

/* Each side waits for the other, so these few bytes always fit the socket's buffer. */
static int put(struct weft_talk *talk, const void *bytes, size_t length)
{
	ssize_t sent = send(talk->fd, bytes, length, MSG_NOSIGNAL | MSG_DONTWAIT);

	return sent == (ssize_t)length ? 0 : -FI_ECONNRESET;
}

/* Reads no further than asked: what follows the handshake belongs to the link. */
static int fill(struct weft_talk *talk, void *bytes, size_t length)
{
	ssize_t got =
		recv(talk->fd, (char *)bytes + talk->filled, length - talk->filled, MSG_DONTWAIT);

	if (got < 0)
		return errno == EINTR ? -FI_EAGAIN : -errno;
	if (!got)
		return -FI_ECONNRESET;
	talk->filled += (size_t)got;
	if (talk->filled < length)
		return -FI_EAGAIN;
	talk->filled = 0;
	return 0;
}

int weft_socket_name(int fd, enum weft_end end, struct weft_name *name)
{
	union weft_sockaddr address = { 0 };
	socklen_t length = sizeof(address);

	if (end == WEFT_NEAR_END ? getsockname(fd, &address.any, &length) :
				   getpeername(fd, &address.any, &length))
		return errno == ENOTCONN ? -FI_ECONNRESET : -errno;
	return weft_name_from_sockaddr(name, &address);
}

static void digest(const struct weft_talk *talk, const void *bytes, size_t length, uint8_t *result,
		   size_t result_size)
{
	struct hmac_sha256_ctx hmac;

	hmac_sha256_set_key(&hmac, sizeof(talk->key), talk->key);
	hmac_sha256_update(&hmac, length, bytes);
	hmac_sha256_digest(&hmac, result_size, result);
}

/*
 * A token stands for one listener, but a whole job shares a key. So without a token the address that was
 * called counts too. Else whoever took that port could pass the call on to another member, and own it.
 */
static int make_key(struct weft_talk *talk, const struct weft_secret *secret, uint64_t token)
{
	struct weft_name listener = { .token = token };
	struct hmac_sha256_ctx hmac;

	if (secret->length && !token) {
		int err = weft_socket_name(talk->fd,
					   talk->role == WEFT_CALLER ? WEFT_FAR_END : WEFT_NEAR_END,
					   &listener);

		if (err)
			return err;
	}
	hmac_sha256_set_key(&hmac, secret->length, secret->bytes);
	hmac_sha256_update(&hmac, sizeof(listener), (const uint8_t *)&listener);
	hmac_sha256_digest(&hmac, sizeof(talk->key), talk->key);
	return 0;
}

static void make_knock(const struct weft_talk *talk, uint8_t *knock)
{
	digest(talk, talk->greetings[WEFT_CALLER].nonce, WEFT_NONCE_SIZE, knock, WEFT_KNOCK_SIZE);
}

int weft_talk_knock(struct weft_talk *talk)
{
	talk->holds_greeting = false;
	return put(talk, &talk->greetings[talk->role], sizeof(struct weft_greeting));
}

int weft_talk_greet(struct weft_talk *talk, const struct weft_secret *secret, uint64_t token,
		    unsigned int links)
{
	struct weft_greeting *ours = &talk->greetings[talk->role];
	int err = make_key(talk, secret, token) ?: weft_random(ours->nonce, sizeof(ours->nonce));

	if (err)
		return err;
	memcpy(ours->magic, magic, sizeof(magic));
	ours->version = WEFT_WIRE_VERSION;
	ours->links = (uint16_t)links;
	if (talk->role == WEFT_CALLER)
		make_knock(talk, ours->knock);
	return talk->holds_greeting ? 0 : weft_talk_knock(talk);
}

int weft_talk_hear_greeting(struct weft_talk *talk)
{
	struct weft_greeting *theirs = &talk->greetings[!talk->role];
	int err = fill(talk, theirs, sizeof(*theirs));
	uint8_t knock[WEFT_KNOCK_SIZE];

	if (err)
		return err;
	if (memcmp(theirs->magic, magic, sizeof(magic)) != 0)
		return -FI_EIO;
	if (theirs->version != WEFT_WIRE_VERSION)
		return -FI_ENOPROTOOPT;
	if (!memcmp(theirs->nonce, talk->greetings[talk->role].nonce, WEFT_NONCE_SIZE))
		return -FI_EIO;
	if (talk->role == WEFT_LISTENER) {
		make_knock(talk, knock);
		talk->knocked = memeql_sec(knock, theirs->knock, sizeof(knock));
	}
	digest(talk, talk->greetings, sizeof(talk->greetings), talk->key, sizeof(talk->key));
	talk->greeted = true;
	return 0;
}

/* The count and the speaker tie a step to its place in the conversation. */
static void next_pad(struct weft_talk *talk, enum weft_role speaker, bool encloses, struct pad *pad)
{
	const uint32_t nonce[CHACHA_NONCE_SIZE / sizeof(uint32_t)] = { talk->steps++, speaker };
	struct chacha_ctx chacha;

	*pad = (struct pad){ 0 };
	chacha_set_key(&chacha, talk->key);
	chacha_set_nonce(&chacha, (const uint8_t *)nonce);
	chacha_crypt(&chacha, encloses ? sizeof(*pad) : offsetof(struct pad, private_data),
		     (uint8_t *)pad, (const uint8_t *)pad);
}

static void flip(const struct pad *pad, struct weft_step *step,
		 struct weft_private_data *private_data)
{
	memxor((char *)step + HIDDEN_START, pad->step, sizeof(pad->step));
	if (private_data)
		memxor(private_data, pad->private_data, sizeof(pad->private_data));
}

static void sign(const struct pad *pad, const struct weft_step *step,
		 const struct weft_private_data *private_data, uint8_t *signature)
{
	struct hmac_sha256_ctx hmac;

	hmac_sha256_set_key(&hmac, sizeof(pad->key), pad->key);
	hmac_sha256_update(&hmac, offsetof(struct weft_step, signature), (const uint8_t *)step);
	if (private_data)
		hmac_sha256_update(&hmac, sizeof(*private_data), (const uint8_t *)private_data);
	hmac_sha256_digest(&hmac, WEFT_SIGNATURE_SIZE, signature);
}

int weft_talk_hear(struct weft_talk *talk)
{
	int err = talk->in_parcel ? 0 : fill(talk, &talk->step, sizeof(talk->step));
	struct weft_private_data *private_data = NULL;
	uint8_t expected[WEFT_SIGNATURE_SIZE];
	struct pad pad;

	if (!err && talk->step.flags & WEFT_STEP_ENCLOSES) {
		private_data = &talk->private_data;
		err = fill(talk, private_data, sizeof(*private_data));
		talk->in_parcel = err;
	}
	if (err)
		return err;
	next_pad(talk, !talk->role, private_data, &pad);
	sign(&pad, &talk->step, private_data, expected);
	if (!memeql_sec(expected, talk->step.signature, sizeof(expected)))
		return -FI_EACCES;
	flip(&pad, &talk->step, private_data);
	return private_data && private_data->length > WEFT_PRIVATE_DATA_MAX ? -FI_EIO : 0;
}

/* A first step is said before the listener has proved anything, so only the right one can read it. */
int weft_talk_say(struct weft_talk *talk, struct weft_step *step)
{
	struct {
		struct weft_greeting greeting;
		struct weft_step step;
		struct weft_private_data private_data;
	} out;
	struct weft_private_data *private_data = talk->enclosure ? &out.private_data : NULL;
	const char *start = talk->holds_greeting ? (char *)&out : (char *)&out.step;
	const char *end = private_data ? (char *)(private_data + 1) : (char *)&out.private_data;
	struct pad pad;

	step->flags = (step->flags & ~WEFT_STEP_ENCLOSES) | (private_data ? WEFT_STEP_ENCLOSES : 0);
	out.greeting = talk->greetings[talk->role];
	out.step = *step;
	if (private_data)
		*private_data = *talk->enclosure;
	talk->enclosure = NULL;
	talk->holds_greeting = false;
	next_pad(talk, talk->role, private_data, &pad);
	flip(&pad, &out.step, private_data);
	sign(&pad, &out.step, private_data, out.step.signature);
	return put(talk, start, (size_t)(end - start));
}

void weft_talk_deny(struct weft_talk *talk)
{
	static const struct weft_step nothing;

	put(talk, &nothing, sizeof(nothing));
}

bool weft_talk_has_news(const struct weft_talk *talk)
{
	return poll(&(struct pollfd){ .fd = talk->fd, .events = POLLIN }, 1, 0) == 1;
}

void weft_talk_cut_off(struct weft_talk *talk)
{
	static const struct linger reset = { .l_onoff = 1 };

	setsockopt(talk->fd, SOL_SOCKET, SO_LINGER, &reset, sizeof(reset));
}
