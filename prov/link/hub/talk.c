#include <netinet/tcp.h>
#include <string.h>
#include <sys/socket.h>
#include <nettle/hmac.h>
#include <nettle/memops.h>
#include <rdma/fi_errno.h>
#include <weft/base/clock.h>
#include <weft/base/random.h>
#include "talk.h"

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "the wire is little-endian");
_Static_assert(WEFT_SIGNATURE_SIZE == SHA256_DIGEST_SIZE, "the signature is a whole digest");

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

int weft_talk_greet(struct weft_talk *talk, unsigned int links)
{
	struct weft_greeting *ours = &talk->greetings[talk->role];
	int err;

	memcpy(ours->magic, magic, sizeof(magic));
	ours->version = WEFT_WIRE_VERSION;
	ours->links = (uint16_t)links;
	err = weft_random(ours->nonce, sizeof(ours->nonce));
	return err || talk->enclosure ? err : put(talk, ours, sizeof(*ours));
}

int weft_talk_hear_greeting(struct weft_talk *talk)
{
	struct weft_greeting *theirs = &talk->greetings[!talk->role];
	int err = fill(talk, theirs, sizeof(*theirs));

	if (err)
		return err;
	if (memcmp(theirs->magic, magic, sizeof(magic)) != 0)
		return -FI_EIO;
	if (theirs->version != WEFT_WIRE_VERSION)
		return -FI_ENOPROTOOPT;
	talk->greeted = true;
	return 0;
}

/* The nonces and the count tie a step to its place in one conversation. */
static void sign(struct weft_talk *talk, const struct weft_step *step,
		 const struct weft_parcel *parcel, uint8_t *signature)
{
	struct hmac_sha256_ctx hmac;

	hmac_sha256_set_key(&hmac, talk->secret->length, talk->secret->bytes);
	hmac_sha256_update(&hmac, sizeof(talk->token), (const uint8_t *)&talk->token);
	hmac_sha256_update(&hmac, sizeof(talk->greetings), (const uint8_t *)talk->greetings);
	hmac_sha256_update(&hmac, sizeof(talk->steps), (const uint8_t *)&talk->steps);
	hmac_sha256_update(&hmac, offsetof(struct weft_step, signature), (const uint8_t *)step);
	if (parcel)
		hmac_sha256_update(&hmac, sizeof(*parcel), (const uint8_t *)parcel);
	hmac_sha256_digest(&hmac, WEFT_SIGNATURE_SIZE, signature);
	talk->steps++;
}

int weft_talk_hear(struct weft_talk *talk)
{
	int err = talk->in_parcel ? 0 : fill(talk, &talk->step, sizeof(talk->step));
	const struct weft_parcel *parcel = NULL;
	uint8_t expected[WEFT_SIGNATURE_SIZE];

	if (!err && talk->step.flags & WEFT_STEP_ENCLOSES) {
		parcel = &talk->parcel;
		err = fill(talk, &talk->parcel, sizeof(talk->parcel));
		talk->in_parcel = err;
	}
	if (err)
		return err;
	sign(talk, &talk->step, parcel, expected);
	if (!memeql_sec(expected, talk->step.signature, sizeof(expected)))
		return -FI_EACCES;
	return parcel && parcel->length > WEFT_PARCEL_MAX ? -FI_EIO : 0;
}

int weft_talk_say(struct weft_talk *talk, struct weft_step *step)
{
	const struct weft_parcel *parcel = talk->enclosure;
	char bytes[sizeof(struct weft_greeting) + sizeof(*step) + sizeof(*parcel)], *end = bytes;

	if (parcel && talk->role == WEFT_CALLER)
		end = mempcpy(end, &talk->greetings[WEFT_CALLER], sizeof(struct weft_greeting));
	talk->enclosure = NULL;
	step->flags = (step->flags & ~WEFT_STEP_ENCLOSES) | (parcel ? WEFT_STEP_ENCLOSES : 0);
	sign(talk, step, parcel, step->signature);
	end = mempcpy(end, step, sizeof(*step));
	if (parcel)
		end = mempcpy(end, parcel, sizeof(*parcel));
	return put(talk, bytes, (size_t)(end - bytes));
}

void weft_talk_deny(struct weft_talk *talk)
{
	static const struct weft_step nothing;

	put(talk, &nothing, sizeof(nothing));
}
