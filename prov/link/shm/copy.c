/* Single copies between this process's memory and a neighbour's. */
#include <weft/base/iov.h>
#include <weft/base/log.h>
#include "shm.h"

/* The kernel moves less than 2 GiB in one call. */
#define COPY_MAX (UINT64_C(1) << 30)
/* From here on, half of the copy takes longer than a second system call and the handing over. */
#define SHARED_MIN (UINT64_C(64) << 10)
#define CHUNK_MAX (UINT64_C(512) << 10)
#define HELP_BATCH 8
#define SOLO_COPIES 15

static bool transfer(pid_t pid, const struct iovec *local, size_t count, uint64_t address,
		     size_t length, bool write)
{
	struct iovec remote = { (void *)(uintptr_t)address, length };

	/* A short count means a hole. */
	errno = EFAULT;
	return (write ? process_vm_writev : process_vm_readv)(pid, local, count, &remote, 1, 0) ==
	       (ssize_t)length;
}

/* Ptrace rules, seccomp and PID namespaces may each forbid it, so only trying tells. */
void weft_shm_probe(struct shm_conn *conn, const struct shm_address *theirs)
{
	pid_t pid = conn->conn.pid;
	uint64_t cookie = 0;
	struct iovec local = { &cookie, sizeof(cookie) };

	conn->conn.copies = conn->link->link.hub->single_copy != WEFT_SINGLE_COPY_OFF && pid &&
			    transfer(pid, &local, 1, theirs->probe, sizeof(cookie), false) &&
			    cookie == theirs->cookie;
	if (!conn->conn.copies)
		weft_info(EP_CTRL, "no single copy with process %d: large transfers use the ring",
			  pid);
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

/* The writer claims from the front and the reader from the back, so each keeps its part cached. */
static bool claim(struct shm_job *job, uint64_t seen, bool front, uint64_t *index)
{
	*index = front ? seen >> SHM_CHUNK_BITS & SHM_CHUNK_MASK : (seen & SHM_CHUNK_MASK) - 1;
	return atomic_compare_exchange_strong(
		&job->chunks, &seen, front ? seen + (UINT64_C(1) << SHM_CHUNK_BITS) : seen - 1);
}

static bool transfer_chunk(pid_t pid, uint64_t local, uint64_t remote, uint64_t index,
			   uint64_t length, bool write)
{
	uint64_t size = chunk_size(length), offset = index * size;
	struct iovec piece = { (void *)(uintptr_t)(local + offset),
			       weft_min(length - offset, size) };

	return transfer(pid, &piece, 1, remote + offset, piece.iov_len, write);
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

	if (!base->copies || !conn->exposes || base->channel->error || weft_shm_has_ended(conn))
		return 0;
	for (int i = 0; i < HELP_BATCH && shm_chunks_left(seen = atomic_load(&job->chunks)); i++) {
		struct weft_exposed ours = { job->remote, job->name, job->offered };
		uint64_t theirs = job->local, length = job->length;
		bool write = !job->writes;

		if (!length || length > COPY_MAX || (seen & SHM_CHUNK_MASK) > chunk_count(length) ||
		    !conn->exposes(base->channel, &ours, length, !write))
			break;
		if (!claim(job, seen, false, &index))
			continue;
		if (!transfer_chunk(base->pid, ours.address, theirs, index, length, write)) {
			base->copies = errno == EFAULT;
			job->failed = true;
		}
		job->helped++;
		taken++;
	}
	return taken;
}

/* False if any of it may be missing. */
static bool share(struct shm_conn *conn, uint64_t local, struct weft_exposed remote, size_t length,
		  bool write)
{
	struct shm_job *job = &conn->out->job;
	uint64_t count = chunk_count(length), next = 0, seen, index;
	unsigned int rounds = 0;
	bool whole = true;

	job->local = local;
	job->remote = remote.address;
	job->name = remote.name;
	job->offered = remote.offered;
	job->length = length;
	job->writes = write;
	job->failed = false;
	job->helped = 0;
	job->chunks = ((job->chunks >> 2 * SHM_CHUNK_BITS) + 1) << 2 * SHM_CHUNK_BITS | count;
	weft_shm_knock(conn);

	while (shm_chunks_left(seen = atomic_load(&job->chunks))) {
		if (!claim(job, seen, true, &index))
			continue;
		if (index != next++ || !count--) {
			weft_channel_fail(conn->conn.channel, FI_EIO,
					  "the peer spoilt a shared copy");
			return false;
		}
		whole = whole &&
			transfer_chunk(conn->conn.pid, local, remote.address, index, length, write);
	}
	while (job->helped < count) {
		if (weft_shm_has_ended(conn))
			return false;
		weft_back_off(&rounds);
	}
	weft_stats_add(conn->link->link.hub->stats, WEFT_STAT_shared_copies, count != 0);
	conn->solo_copies = count ? 0 : SOLO_COPIES;
	return whole && !job->failed;
}

/* A neighbour that did not help is probably still busy, and cutting up a short copy is then a loss. */
static bool is_worth_sharing(struct shm_conn *conn, size_t length)
{
	if (length < SHARED_MIN)
		return false;
	if (!conn->solo_copies || length >= 2 * CHUNK_MAX)
		return true;
	conn->solo_copies--;
	return false;
}

/* Once it has ended, its number may be another program's. */
static bool is_there(struct shm_conn *conn)
{
	return !conn->conn.channel->error && !weft_shm_has_ended(conn);
}

bool weft_shm_copy(struct weft_conn *base, const struct iovec *local, struct weft_exposed remote,
		   size_t length, bool write)
{
	struct shm_conn *conn = shm_conn_of(base);

	if (!is_there(conn))
		return false;
	for (size_t done = 0; done < length; done += COPY_MAX, remote.address += COPY_MAX) {
		size_t part = weft_min(length - done, COPY_MAX);
		struct iovec pieces[WEFT_PIECES_MAX];
		size_t count = weft_iov_slice(pieces, local, done, part);

		if (count == 1 && is_worth_sharing(conn, part)) {
			if (share(conn, (uintptr_t)pieces->iov_base, remote, part, write))
				continue;
			if (!is_there(conn))
				return false;
		}
		if (!transfer(base->pid, pieces, count, remote.address, part, write)) {
			/* Writing alone may be forbidden, or the neighbour's credentials have changed. */
			base->copies = errno == EFAULT;
			return false;
		}
	}
	weft_count(conn->link->link.hub->stats, single_copies);
	return true;
}
