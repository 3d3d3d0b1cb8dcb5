#include <netinet/tcp.h>
#include <poll.h>
#include <string.h>
#include <sys/socket.h>
#include <nettle/chacha.h>
#include <nettle/hmac.h>
#include <nettle/memops.h>
#include <rdma/fi_errno.h>
#include <weft/base/clock.h>
#include <weft/base/limits.h>
#include <weft/base/random.h>
#include "cm_io.h"

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "the wire is little-endian");
_Static_assert(WEFT_SIGNATURE_SIZE == SHA256_DIGEST_SIZE, "the signature is a whole digest");
_Static_assert(WEFT_SIGNATURE_SIZE == CHACHA_KEY_SIZE, "a digest makes a key");

/* The kind, link and flags stay readable, so that private data is found under a wrong key too. */
#define HIDDEN_START offsetof(struct weft_cm_msg, from_ctx)
#define HIDDEN_END offsetof(struct weft_cm_msg, signature)

/* The key stream of one message. */
struct pad {
	uint8_t key[WEFT_SIGNATURE_SIZE];
	uint8_t msg[HIDDEN_END - HIDDEN_START];
	uint8_t private_data[sizeof(struct weft_private_data)];
};

static const char magic[4] = { 'w', 'e', 'f', 't' };

/*
 * The socket fails when the peer's kernel has been silent for a little under a third of the
 * timeout. It
 * also fails when a stopped process has taken nothing for that long, and is then reconnected.
 */
void weft_cm_socket_tune(int fd, uint64_t timeout)
{
	int silence = (int)(timeout / WEFT_MILLISECOND * 30 / 100);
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
static int put(struct weft_cm_io *io, const void *bytes, size_t length)
{
	ssize_t sent = send(io->fd, bytes, length, MSG_NOSIGNAL | MSG_DONTWAIT);

	return sent == (ssize_t)length ? 0 : -FI_ECONNRESET;
}

/* Reads no further than asked: what follows the handshake belongs to the link. */
static int fill(struct weft_cm_io *io, void *bytes, size_t length)
{
	ssize_t got = recv(io->fd, (char *)bytes + io->filled, length - io->filled, MSG_DONTWAIT);

	if (got < 0)
		return errno == EINTR ? -FI_EAGAIN : -errno;
	if (!got)
		return -FI_ECONNRESET;
	io->filled += (size_t)got;
	if (io->filled < length)
		return -FI_EAGAIN;
	io->filled = 0;
	return 0;
}

int weft_socket_name(int fd, enum weft_socket_end end, struct weft_name *name)
{
	union weft_sockaddr address = { 0 };
	socklen_t length = sizeof(address);

	if (end == WEFT_LOCAL_END ? getsockname(fd, &address.any, &length) :
				    getpeername(fd, &address.any, &length))
		return errno == ENOTCONN ? -FI_ECONNRESET : weft_errno();
	return weft_name_from_sockaddr(name, &address);
}

static void digest(const struct weft_cm_io *io, const void *bytes, size_t length, uint8_t *result,
		   size_t result_size)
{
	struct hmac_sha256_ctx hmac;

	hmac_sha256_set_key(&hmac, sizeof(io->key), io->key);
	hmac_sha256_update(&hmac, length, bytes);
	hmac_sha256_digest(&hmac, result_size, result);
}

/*
 * A token stands for one listener, but a whole job shares a key. So without a token, the server's
 * address goes into the key too. Otherwise whoever took that port could relay the handshake to
 * another member of the job, and own the connection. So could a stranger who has, on the client's
 * network, an address that the server has on another.
 */
static int make_key(struct weft_cm_io *io, const struct weft_secret *secret, uint64_t token)
{
	struct weft_name listener = { 0 };
	struct hmac_sha256_ctx hmac;

	if ((secret->length && !token) || io->with_proof) {
		int err = weft_socket_name(
			io->fd, io->role == WEFT_CLIENT ? WEFT_REMOTE_END : WEFT_LOCAL_END,
			&listener);

		if (err)
			return err;
	}
	listener.token = token;
	hmac_sha256_set_key(&hmac, secret->length, secret->bytes);
	hmac_sha256_update(&hmac, sizeof(listener), (const uint8_t *)&listener);
	hmac_sha256_digest(&hmac, sizeof(io->key), io->key);
	return 0;
}

static void make_key_hint(const struct weft_cm_io *io, uint8_t *key_hint)
{
	digest(io, io->hellos[WEFT_CLIENT].nonce, WEFT_NONCE_SIZE, key_hint, WEFT_KEY_HINT_SIZE);
}

int weft_cm_io_send_hello(struct weft_cm_io *io)
{
	io->holds_hello = false;
	return put(io, &io->hellos[io->role], sizeof(struct weft_cm_hello));
}

int weft_cm_io_start(struct weft_cm_io *io, const struct weft_secret *secret, uint64_t token,
		     unsigned int links)
{
	struct weft_cm_hello *ours = &io->hellos[io->role];
	int err = make_key(io, secret, token) ?: weft_random(ours->nonce, sizeof(ours->nonce));

	if (err)
		return err;
	memcpy(ours->magic, magic, sizeof(magic));
	ours->version = WEFT_WIRE_VERSION;
	ours->links = io->with_proof ? WEFT_CM_WANTS_PROOF : (uint16_t)links;
	if (io->role == WEFT_CLIENT)
		make_key_hint(io, ours->key_hint);
	return io->holds_hello ? 0 : weft_cm_io_send_hello(io);
}

static void make_session_key(struct weft_cm_io *io)
{
	uint8_t key_hint[WEFT_KEY_HINT_SIZE];

	if (io->role == WEFT_SERVER) {
		make_key_hint(io, key_hint);
		io->hint_ok =
			memeql_sec(key_hint, io->hellos[WEFT_CLIENT].key_hint, sizeof(key_hint));
	}
	digest(io, io->hellos, sizeof(io->hellos), io->key, sizeof(io->key));
}

int weft_cm_io_recv_hello(struct weft_cm_io *io)
{
	struct weft_cm_hello *theirs = &io->hellos[!io->role];
	int err = fill(io, theirs, sizeof(*theirs));

	if (err)
		return err;
	if (memcmp(theirs->magic, magic, sizeof(magic)) != 0)
		return -FI_EIO;
	if (theirs->version != WEFT_WIRE_VERSION)
		return -FI_ENOPROTOOPT;
	if (!memcmp(theirs->nonce, io->hellos[io->role].nonce, WEFT_NONCE_SIZE))
		return -FI_EIO;
	make_session_key(io);
	io->with_proof = io->hellos[WEFT_CLIENT].links == WEFT_CM_WANTS_PROOF;
	io->got_hello = true;
	return 0;
}

static void make_proof(const struct weft_cm_io *io, uint8_t proof[WEFT_SIGNATURE_SIZE])
{
	digest(io, magic, sizeof(magic), proof, WEFT_SIGNATURE_SIZE);
}

int weft_cm_io_prove(struct weft_cm_io *io, const struct weft_secret *secret, uint64_t token)
{
	uint8_t proof[WEFT_SIGNATURE_SIZE];
	int err = token ? make_key(io, secret, token) : -FI_EACCES;

	if (err)
		return err;
	make_session_key(io);
	if (!io->hint_ok)
		return -FI_EACCES;
	make_proof(io, proof);
	return put(io, proof, sizeof(proof));
}

int weft_cm_io_recv_proof(struct weft_cm_io *io)
{
	uint8_t expected[WEFT_SIGNATURE_SIZE];
	int err = fill(io, io->msg.signature, sizeof(expected));

	if (err)
		return err;
	make_proof(io, expected);
	return memeql_sec(expected, io->msg.signature, sizeof(expected)) ? 0 : -FI_EACCES;
}

/* The count and the sender tie a message to its place in the handshake. */
static void next_pad(struct weft_cm_io *io, enum weft_cm_role sender, bool encloses,
		     struct pad *pad)
{
	const uint32_t nonce[CHACHA_NONCE_SIZE / sizeof(uint32_t)] = { io->msg_count++, sender };
	struct chacha_ctx chacha;

	*pad = (struct pad){ 0 };
	chacha_set_key(&chacha, io->key);
	chacha_set_nonce(&chacha, (const uint8_t *)nonce);
	chacha_crypt(&chacha, encloses ? sizeof(*pad) : offsetof(struct pad, private_data),
		     (uint8_t *)pad, (const uint8_t *)pad);
}

static void apply_pad(const struct pad *pad, struct weft_cm_msg *msg,
		      struct weft_private_data *private_data)
{
	memxor((char *)msg + HIDDEN_START, pad->msg, sizeof(pad->msg));
	if (private_data)
		memxor(private_data, pad->private_data, sizeof(pad->private_data));
}

static void sign(const struct pad *pad, const struct weft_cm_msg *msg,
		 const struct weft_private_data *private_data, uint8_t *signature)
{
	struct hmac_sha256_ctx hmac;

	hmac_sha256_set_key(&hmac, sizeof(pad->key), pad->key);
	hmac_sha256_update(&hmac, offsetof(struct weft_cm_msg, signature), (const uint8_t *)msg);
	if (private_data)
		hmac_sha256_update(&hmac, sizeof(*private_data), (const uint8_t *)private_data);
	hmac_sha256_digest(&hmac, WEFT_SIGNATURE_SIZE, signature);
}

int weft_cm_io_recv(struct weft_cm_io *io)
{
	int err = io->in_data ? 0 : fill(io, &io->msg, sizeof(io->msg));
	struct weft_private_data *private_data = NULL;
	uint8_t expected[WEFT_SIGNATURE_SIZE];
	struct pad pad;

	if (!err && io->msg.flags & WEFT_CM_HAS_DATA) {
		private_data = &io->private_data;
		err = fill(io, private_data, sizeof(*private_data));
		io->in_data = err;
	}
	if (err)
		return err;
	next_pad(io, !io->role, private_data, &pad);
	sign(&pad, &io->msg, private_data, expected);
	if (!memeql_sec(expected, io->msg.signature, sizeof(expected)))
		return -FI_EACCES;
	apply_pad(&pad, &io->msg, private_data);
	return private_data && private_data->length > WEFT_PRIVATE_DATA_MAX ? -FI_EIO : 0;
}

/* The first message leaves before the server has proved anything, so it must be encrypted. */
int weft_cm_io_send(struct weft_cm_io *io, struct weft_cm_msg *msg)
{
	struct {
		struct weft_cm_hello hello;
		struct weft_cm_msg msg;
		struct weft_private_data private_data;
	} out;
	struct weft_private_data *private_data = io->send_data ? &out.private_data : NULL;
	const char *start = io->holds_hello ? (char *)&out : (char *)&out.msg;
	const char *end = private_data ? (char *)(private_data + 1) : (char *)&out.private_data;
	struct pad pad;

	msg->flags = (msg->flags & ~WEFT_CM_HAS_DATA) | (private_data ? WEFT_CM_HAS_DATA : 0);
	out.hello = io->hellos[io->role];
	out.msg = *msg;
	if (private_data)
		*private_data = *io->send_data;
	io->send_data = NULL;
	io->holds_hello = false;
	next_pad(io, io->role, private_data, &pad);
	apply_pad(&pad, &out.msg, private_data);
	sign(&pad, &out.msg, private_data, out.msg.signature);
	return put(io, start, (size_t)(end - start));
}

void weft_cm_io_deny(struct weft_cm_io *io)
{
	static const struct weft_cm_msg nothing;

	put(io, &nothing, sizeof(nothing));
}

bool weft_cm_io_is_readable(const struct weft_cm_io *io)
{
	return poll(&(struct pollfd){ .fd = io->fd, .events = POLLIN }, 1, 0) == 1;
}

void weft_cm_io_reset_on_close(struct weft_cm_io *io)
{
	static const struct linger reset = { .l_onoff = 1 };

	setsockopt(io->fd, SOL_SOCKET, SO_LINGER, &reset, sizeof(reset));
}

const char *weft_cm_error_cause(int err)
{
	switch (-err) {
	case FI_EACCES:
		return "the auth_key, FI_WEFT_KEY or the name's token differs, or the call was forwarded";
	case FI_ENOPROTOOPT:
		return "the other side speaks another version of weft's wire protocol";
	case FI_EIO:
		return "the other side does not speak weft's wire protocol";
	case FI_ECONNREFUSED:
		return "no endpoint listens there";
	case FI_ECONNRESET:
		return "the other side hung up in the handshake";
	case FI_ETIMEDOUT:
		return "the host does not answer";
	case FI_EHOSTUNREACH:
	case FI_ENETUNREACH:
	case FI_ENETDOWN:
	case FI_EHOSTDOWN:
		return "there is no route to the host";
	case EMFILE:
	case ENFILE:
		return "there is no descriptor for a socket";
	case FI_EADDRNOTAVAIL:
		return "there is no local address or port to call from";
	case FI_ENOMEM:
	case ENOBUFS:
		return "there is no memory for a connection";
	default:
		return "the handshake failed";
	}
}

int weft_socket_port(int fd, uint16_t *port)
{
	struct weft_name name;
	int err = weft_socket_name(fd, WEFT_LOCAL_END, &name);

	if (!err)
		*port = name.port;
	return err;
}
