/* Single copies between this process's memory and a neighbour's. */
#include <unistd.h>
#ifdef __x86_64__
#include <cpuid.h>
#endif
#include <weft/base/alloc.h>
#include <weft/base/iov.h>
#include <weft/base/log.h>
#include "shm.h"

/* The kernel moves less than 2 GiB in one call. */
#define COPY_MAX (UINT64_C(1) << 30)
/* From here on, half of the copy takes longer than a second system call and the handing over. */
#define SHARED_MIN (UINT64_C(64) << 10)
#define CHUNK_MAX (UINT64_C(512) << 10)
/* Far more than a chunk takes. */
#define HELP_TIMEOUT WEFT_MILLISECOND
#define HELP_BATCH 8
#define SOLO_COPIES 15
/* A copy of this size outgrows the caches, and lasts long enough for help to turn up. */
#define ALWAYS_SHARED (UINT64_C(8) << 20)
/* Less than it takes for a process to end and another to start with its number and its addresses. */
#define ALIVE_TIME (50 * WEFT_MICROSECOND)
#define CPUID_FAST_SHORT_MOVES (1U << 4)
#define ALIAS_PERIOD 4096
#define ALIAS_REACH 32
#define BOUNCE_SIZE ((size_t)256 << 10)

/*
 * The kernel knows the neighbour only by a number, which may be another program's by the time that
 * the call runs. But it looks the number up once, and stops at the first hole. So each call starts
 * with the guard, at whose address no other process has anything, not even a child of the neighbour.
 */
static bool transfer_directly(const struct shm_conn *conn, const struct iovec *local, size_t count,
			      uint64_t address, size_t length, bool write)
{
	uint64_t guard = conn->theirs.guard;
	struct iovec near[1 + WEFT_PIECES_MAX] = { { &guard, sizeof(guard) } };
	struct iovec far[] = { { (void *)(uintptr_t)guard, sizeof(guard) },
			       { (void *)(uintptr_t)address, length } };
	ssize_t moved;

	memcpy(near + 1, local, count * sizeof(*local));
	/* A short count means a hole. */
	errno = EFAULT;
	moved = (write ? process_vm_writev : process_vm_readv)(conn->conn.pid, near, 1 + count, far,
							       ARRAY_SIZE(far), 0);
	return moved == (ssize_t)(sizeof(guard) + length) && guard == conn->theirs.guard;
}

/*
 * The kernel copies by the processor's string instruction. On AMD's from Zen 3 on, that takes four
 * times as long if the target lies just after the source within their pages. A buffer from malloc and
 * one that starts a page often lie so.
 */
bool weft_shm_cpu_aliases(void)
{
#ifdef __x86_64__
	unsigned int unused, features = 0;

	__get_cpuid_count(7, 0, &unused, &unused, &unused, &features);
	return __builtin_cpu_is("amd") && features & CPUID_FAST_SHORT_MOVES;
#else
	return false;
#endif
}

static bool is_aliased(uint64_t to, uint64_t from)
{
	return (to - from) % ALIAS_PERIOD - 1 < ALIAS_REACH - 1;
}

/* By the kernel, since either buffer may be a region's, and have a hole. */
static bool copy_here(struct iovec to, struct iovec from)
{
	errno = EFAULT;
	return process_vm_readv(getpid(), &to, 1, &from, 1, 0) == (ssize_t)to.iov_len;
}

/* Two copies, by way of a buffer that lies well for both. */
static bool transfer_bounced(const struct shm_conn *conn, char *local, uint64_t address,
			     size_t length, bool write)
{
	char *bounce = conn->link->bounce;

	bounce += ((uintptr_t)local + ALIAS_PERIOD / 2 - (uintptr_t)bounce) % ALIAS_PERIOD;
	for (size_t done = 0; done < length; done += BOUNCE_SIZE) {
		size_t part = weft_min(length - done, BOUNCE_SIZE);
		struct iovec own = { local + done, part }, between = { bounce, part };

		if ((write && !copy_here(between, own)) ||
		    !transfer_directly(conn, &between, 1, address + done, part, write) ||
		    (!write && !copy_here(own, between)))
			return false;
	}
	weft_count(conn->link->link.set->stats, copies_bounced);
	return true;
}

static bool transfer(const struct shm_conn *conn, const struct iovec *local, size_t count,
		     uint64_t address, size_t length, bool write)
{
	struct shm_link *link = conn->link;
	uint64_t own = (uintptr_t)local->iov_base;

	if (link->cpu_aliases && count == 1 &&
	    (write ? is_aliased(address, own) : is_aliased(own, address))) {
		link->bounce = link->bounce ?: weft_malloc(BOUNCE_SIZE + ALIAS_PERIOD);
		if (link->bounce)
			return transfer_bounced(conn, local->iov_base, address, length, write);
	}
	return transfer_directly(conn, local, count, address, length, write);
}

/* Ptrace rules, seccomp and PID namespaces may each forbid it, so only trying tells. */
void weft_shm_probe_cma(struct shm_conn *conn)
{
	pid_t pid = conn->conn.pid;
	uint64_t cookie = 0;
	struct iovec local = { &cookie, sizeof(cookie) };

	conn->conn.single_copy =
		conn->link->link.set->config.single_copy != WEFT_SINGLE_COPY_OFF && pid &&
		transfer_directly(conn, &local, 1, conn->theirs.probe, sizeof(cookie), false) &&
		cookie == conn->theirs.cookie;
	if (!conn->conn.single_copy)
		weft_info(EP_CTRL, "no single copy with process %d: large transfers use the ring",
			  pid);
}

/* So that the guard is hardly ever relied on. Asking costs as much as copying 8 KiB. */
static bool has_ended(struct shm_conn *conn)
{
	uint64_t now = weft_now();

	if (now < conn->alive_until)
		return false;
	if (weft_shm_has_ended(conn))
		return true;
	conn->alive_until = now + ALIVE_TIME;
	return false;
}

static bool is_alive(struct shm_conn *conn)
{
	return !conn->conn.channel->error && !has_ended(conn);
}

/* As few chunks as keep two CPUs busy: a writer that gets no help pays a system call for each. */
static uint64_t chunk_size(uint64_t length)
{
	return weft_min(weft_align_up((length + 1) / 2, 4096), CHUNK_MAX);
}

static uint64_t chunk_count(uint64_t length)
{
	return (length - 1) / chunk_size(length) + 1;
}

/* The writer claims from the front, and the reader from the back. */
static bool claim(struct shm_job *job, uint64_t seen, bool front, uint64_t *index)
{
	*index = front ? seen >> SHM_CHUNK_BITS & SHM_CHUNK_MASK : (seen & SHM_CHUNK_MASK) - 1;
	return atomic_compare_exchange_strong(
		&job->chunks, &seen, front ? seen + (UINT64_C(1) << SHM_CHUNK_BITS) : seen - 1);
}

/*
 * The server's jobs count from the buffer's end. So each side copies the same part whichever of them
 * asks, and finds it in its own cache when a buffer is used again, or passed on.
 */
static bool transfer_chunk(const struct shm_conn *conn, uint64_t local, uint64_t remote,
			   uint64_t index, uint64_t length, bool write, bool from_client)
{
	uint64_t size = chunk_size(length);
	uint64_t offset = (from_client ? index : chunk_count(length) - 1 - index) * size;
	struct iovec piece = { (void *)(uintptr_t)(local + offset),
			       weft_min(length - offset, size) };

	return transfer(conn, &piece, 1, remote + offset, piece.iov_len, write);
}

/*
 * The job cannot end before this has counted its chunk, so a claim proves the fields read before it.
 * A job that this side cannot vouch for is left to its writer.
 */
unsigned int weft_shm_help(struct shm_conn *conn)
{
	struct shm_job *job = &conn->in->job;
	struct weft_conn *base = &conn->conn;
	unsigned int taken = 0;
	uint64_t seen, index;

	if (!base->single_copy || !conn->may_access)
		return 0;
	for (int i = 0; i < HELP_BATCH && shm_chunks_left(seen = atomic_load(&job->chunks)); i++) {
		struct weft_neighbour_range ours = { job->remote, job->name, job->offered };
		uint64_t theirs = job->local, length = job->length;
		bool write = !job->writes;

		if (!is_alive(conn) || !length || length > COPY_MAX ||
		    (seen & SHM_CHUNK_MASK) > chunk_count(length) ||
		    !conn->may_access(base->channel, &ours, length, !write))
			break;
		if (!claim(job, seen, false, &index))
			continue;
		if (!transfer_chunk(conn, ours.address, theirs, index, length, write,
				    !conn->is_client)) {
			base->single_copy = errno == EFAULT;
			job->failed = true;
		}
		job->helped++;
		taken++;
		if (job->awaited)
			shm_notify(conn);
	}
	return taken;
}

/* The reader polls this line, and would take it back between stores that each wait for it. */
static void announce(struct shm_conn *conn, uint64_t local, struct weft_neighbour_range remote,
		     size_t length, bool write)
{
	struct shm_job *job = &conn->out->job;
	uint64_t number = (load_relaxed(&job->chunks) >> 2 * SHM_CHUNK_BITS) + 1;

	store_relaxed(&job->local, local);
	store_relaxed(&job->remote, remote.address);
	store_relaxed(&job->name, remote.name);
	store_relaxed(&job->offered, remote.offered);
	store_relaxed(&job->length, length);
	store_relaxed(&job->writes, write);
	store_relaxed(&job->failed, false);
	store_relaxed(&job->awaited, false);
	store_relaxed(&job->helped, 0);
	/* The first chunk is claimed already. */
	job->chunks = (number << SHM_CHUNK_BITS | 1) << SHM_CHUNK_BITS | chunk_count(length);
	weft_shm_hint(conn);
}

/* A neighbour that takes longer is stopped, or has lost its CPU. */
static bool await_help(struct shm_conn *conn)
{
	uint64_t deadline = 0;
	unsigned int rounds = 0;

	while (!shm_has_helped(conn)) {
		uint64_t now = weft_now();

		deadline = deadline ?: now + HELP_TIMEOUT;
		if (now > deadline) {
			conn->out->job.awaited = true;
			return shm_has_helped(conn);
		}
		weft_back_off(&rounds);
	}
	return true;
}

static bool is_whole(const struct shm_conn *conn)
{
	return !conn->own_part_failed && !conn->out->job.failed;
}

/* False if any of it may be missing, but for a share that lags. */
static bool share(struct shm_conn *conn, uint64_t local, struct weft_neighbour_range remote,
		  size_t length, bool write)
{
	struct shm_job *job = &conn->out->job;
	uint64_t count = chunk_count(length) - 1, next = 1, seen, index;
	bool whole;

	announce(conn, local, remote, length, write);
	whole = transfer_chunk(conn, local, remote.address, 0, length, write, conn->is_client);
	while (shm_chunks_left(seen = atomic_load(&job->chunks))) {
		if (!claim(job, seen, true, &index))
			continue;
		if (index != next++ || !count--) {
			weft_channel_fail(conn->conn.channel, FI_EIO,
					  "the peer spoilt a shared copy");
			return false;
		}
		whole = whole && transfer_chunk(conn, local, remote.address, index, length, write,
						conn->is_client);
	}
	conn->shares = (uint32_t)count;
	conn->own_part_failed = !whole;
	conn->conn.copy_pending = !await_help(conn);
	weft_stats_add(conn->link->link.set->stats, WEFT_STAT_shared_copies, count != 0);
	conn->solo_copies = !count && conn->unhelped ? SOLO_COPIES : 0;
	conn->unhelped = !count;
	return conn->conn.copy_pending || is_whole(conn);
}

/*
 * A neighbour that has twice not helped is probably busy. Cutting up a copy is then a loss, and so is
 * help now and then, which moves half of the buffers to the other core's cache and back.
 */
static bool is_worth_sharing(struct shm_conn *conn, size_t length)
{
	if (length < SHARED_MIN || conn->conn.copy_pending || conn->conn.copy_alone)
		return false;
	if (!conn->solo_copies || length >= ALWAYS_SHARED)
		return true;
	conn->solo_copies--;
	return false;
}

bool weft_shm_copy(struct weft_conn *base, const struct iovec *local,
		   struct weft_neighbour_range remote, size_t length, bool write)
{
	struct shm_conn *conn = shm_conn_of(base);

	if (!is_alive(conn))
		return false;
	for (size_t done = 0; done < length; done += COPY_MAX, remote.address += COPY_MAX) {
		size_t part = weft_min(length - done, COPY_MAX);
		struct iovec pieces[WEFT_PIECES_MAX];
		size_t count = weft_iov_slice(pieces, local, done, part);

		if (count == 1 && is_worth_sharing(conn, part)) {
			if (share(conn, (uintptr_t)pieces->iov_base, remote, part, write))
				continue;
			if (!is_alive(conn))
				return false;
		}
		if (!transfer(conn, pieces, count, remote.address, part, write)) {
			/* Writing alone may be forbidden, or the neighbour's credentials have changed. */
			base->single_copy = errno == EFAULT;
			conn->own_part_failed = true;
			return false;
		}
	}
	weft_traffic_add(&conn->link->link.traffic, write ? length : 0, write ? 0 : length);
	if (!base->copy_pending)
		weft_count(conn->link->link.set->stats, single_copies);
	return true;
}

bool weft_shm_finish_copy(struct weft_conn *base)
{
	struct shm_conn *conn = shm_conn_of(base);

	base->copy_pending = !shm_has_helped(conn);
	if (base->copy_pending || !is_whole(conn))
		return false;
	weft_count(conn->link->link.set->stats, single_copies);
	return true;
}
