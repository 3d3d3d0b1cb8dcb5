#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <weft/base/alloc.h>
#include "api/core/address.h"
#include "cq.h"
#include "wait_set.h"

/* A queue that is never empty must still make progress now and then. */
#define READS_PER_PROGRESS 16
#define UNKNOWN_SENDER "the message has arrived, but its sender is not in the address vector"

struct sleeper {
	struct weft_cq_ring *ring;
	uint64_t signals;
};

static struct weft_cq *cq_from(struct fid_cq *fid)
{
	return weft_container(fid, struct weft_cq, fid);
}

static inline bool progress_is_due(struct weft_cq *cq)
{
	unsigned int served = load_relaxed(&cq->reads_served) + 1;

	store_relaxed(&cq->reads_served, served);
	return served % READS_PER_PROGRESS == 0;
}

/* Whether a read can do without progress, and is not a wrong one. The length is the queue's. */
WEFT_INLINE bool can_serve(struct weft_cq *cq, size_t length, const void *entries, size_t count)
{
	return length && likely(count && entries && !progress_is_due(cq));
}

WEFT_INLINE ssize_t poll_and_take(struct weft_cq *cq, void *entries, size_t entry_size,
				  size_t count, fi_addr_t *sources)
{
	if (unlikely(!entries && count))
		return -FI_EINVAL;
	weft_wait_progress(&cq->ring.wait);
	return weft_cq_ring_read(&cq->ring, entries, entry_size, count, sources);
}

WEFT_INLINE ssize_t take(struct weft_cq *cq, size_t length, void *entries, size_t entry_size,
			 size_t count, fi_addr_t *sources)
{
	if (unlikely(!cq->ring.wait.serialised))
		return weft_cq_ring_take_locked(&cq->ring, entries, entry_size, count, sources);
	return weft_cq_ring_take_some(&cq->ring, entries, entry_size, weft_min(count, length),
				      sources);
}

static ssize_t cq_readfrom(struct fid_cq *fid, void *entries, size_t count, fi_addr_t *sources)
{
	struct weft_cq *cq = cq_from(fid);
	size_t length = weft_cq_ring_length(&cq->ring);

	return can_serve(cq, length, entries, count) ?
		       take(cq, length, entries, cq->entry_size, count, sources) :
		       poll_and_take(cq, entries, cq->entry_size, count, sources);
}

/*
 * Fills buffer with the sender's address, or with text, and returns the bytes used; more than size
 * if the address was cut. An error that needs neither leaves it alone: consumers read cancellations
 * into entries that they never cleared.
 */
static size_t write_detail(struct weft_cq *cq, const struct weft_completion *completion,
			   char *buffer, size_t size)
{
	if (!completion->detail)
		return 0;
	if (completion->error == FI_EADDRNOTAVAIL)
		return weft_address_export(cq->domain->format, completion->detail, buffer, size);
	weft_copy_text(completion->detail, buffer, size);
	return strlen(buffer) + 1;
}

static void write_key_id(const struct weft_domain *domain, struct fi_cq_err_entry *entry,
			 fi_addr_t id)
{
	if (!domain->keys_in_av)
		id = FI_ADDR_NOTAVAIL;
	if (weft_min(domain->fabric->fid.api_version, fi_version()) >= FI_VERSION(1, 20))
		memcpy((char *)entry + WEFT_ERROR_SOURCE_OFFSET, &id, sizeof(id));
}

/* Writes no field that the caller's API version lacks: its structure may end before that. */
static ssize_t cq_readerr(struct fid_cq *fid, struct fi_cq_err_entry *entry, uint64_t flags)
{
	struct weft_cq *cq = cq_from(fid);
	struct weft_completion completion;
	size_t size = sizeof(cq->err_data), needed;

	if (!entry)
		return -FI_EINVAL;
	weft_wait_progress(&cq->ring.wait);
	if (!weft_cq_ring_read_error(&cq->ring, &completion))
		return -FI_EAGAIN;

	memcpy(entry, &completion, sizeof(struct fi_cq_tagged_entry));
	entry->olen = completion.lost;
	entry->err = completion.error;

	/* An entry that is used again may still point at our own buffer. */
	if (entry->err_data_size && entry->err_data && entry->err_data != cq->err_data)
		size = entry->err_data_size;
	else
		entry->err_data = completion.detail ? cq->err_data : NULL;
	needed = write_detail(cq, &completion, entry->err_data, size);
	/* The sign tells fi_cq_strerror whether it can read err_data. */
	entry->prov_errno = needed && needed <= size ? completion.error : -completion.error;
	entry->err_data_size = weft_min(needed, size);
	if (completion.error == FI_EADDRNOTAVAIL)
		write_key_id(cq->domain, entry, completion.source);
	free(completion.detail);
	return 1;
}

static bool is_signalled(const struct sleeper *sleeper)
{
	return atomic_load(&sleeper->ring->signals) != sleeper->signals;
}

static bool should_wake(void *argument)
{
	const struct sleeper *sleeper = argument;

	return !weft_cq_ring_is_empty(sleeper->ring) || is_signalled(sleeper);
}

/* A threshold is only a hint, and is ignored. A signal ends all reads under way, or the next. */
static ssize_t cq_sreadfrom(struct fid_cq *fid, void *entries, size_t count, fi_addr_t *sources,
			    const void *condition, int timeout)
{
	struct weft_cq *cq = cq_from(fid);
	struct sleeper sleeper = { &cq->ring, atomic_load(&cq->signals_seen) };
	ssize_t result = cq_readfrom(fid, entries, count, sources);
	uint64_t deadline;

	if (result != -FI_EAGAIN)
		return result;

	deadline = weft_deadline(timeout);
	while (result == -FI_EAGAIN) {
		int err;

		if (is_signalled(&sleeper)) {
			atomic_store(&cq->signals_seen, atomic_load(&cq->ring.signals));
			break;
		}
		err = weft_wait_until(&cq->ring.wait, should_wake, &sleeper, deadline);
		if (err)
			return weft_read_failure(err);
		result = cq_readfrom(fid, entries, count, sources);
	}
	return result;
}

static ssize_t cq_sread(struct fid_cq *fid, void *entries, size_t count, const void *condition,
			int timeout)
{
	return cq_sreadfrom(fid, entries, count, NULL, condition, timeout);
}

static int cq_signal(struct fid_cq *fid)
{
	weft_cq_ring_signal(&cq_from(fid)->ring);
	return 0;
}

static const char *cq_strerror(struct fid_cq *fid, int prov_errno, const void *err_data,
			       char *buffer, size_t size)
{
	char text[WEFT_NAME_TEXT_MAX];
	struct weft_name sender;

	if (!err_data || prov_errno <= 0)
		return weft_copy_text(fi_strerror(abs(prov_errno)), buffer, size);
	if (prov_errno != FI_EADDRNOTAVAIL)
		return weft_copy_text(err_data, buffer, size);
	if (!buffer || !size ||
	    weft_address_import(cq_from(fid)->domain->format, err_data, 0, &sender) < 0)
		return weft_copy_text(UNKNOWN_SENDER, buffer, size);
	snprintf(buffer, size, "peer %s: " UNKNOWN_SENDER, weft_name_text(&sender, text));
	return buffer;
}

static int cq_close(struct fid *fid)
{
	struct weft_cq *cq = weft_cq_of(fid);

	if (cq->users)
		return -FI_EBUSY;
	weft_cq_ring_fini(&cq->ring);
	cq->domain->users--;
	free(cq);
	return 0;
}

static int cq_control(struct fid *fid, int command, void *argument)
{
	return weft_wait_control(&weft_cq_of(fid)->ring.wait, command, argument);
}

static struct fi_ops fid_ops = WEFT_FID_OPS(cq_close, weft_no_bind, cq_control, weft_no_ops_open);

/*
 * Each format has its own plain read, which copies entries of a constant size. Progress has a function
 * of its own, so that a read without it saves no registers.
 */
#define DEFINE_FORMAT(name, read, entry)                                                         \
	static WEFT_NOINLINE ssize_t poll_and_##read(struct weft_cq *cq, void *entries,          \
						     size_t count)                               \
	{                                                                                        \
		return poll_and_take(cq, entries, sizeof(entry), count, NULL);                   \
	}                                                                                        \
	static ssize_t read(struct fid_cq *fid, void *entries, size_t count)                     \
	{                                                                                        \
		struct weft_cq *cq = cq_from(fid);                                               \
		size_t length = weft_cq_ring_length(&cq->ring);                                  \
                                                                                                 \
		return can_serve(cq, length, entries, count) ?                                   \
			       take(cq, length, entries, sizeof(entry), count, NULL) :           \
			       poll_and_##read(cq, entries, count);                              \
	}                                                                                        \
	static struct format name = { sizeof(entry),                                             \
				      { sizeof(struct fi_ops_cq), read, cq_readfrom, cq_readerr, \
					cq_sread, cq_sreadfrom, cq_signal, cq_strerror } }

struct format {
	size_t entry_size;
	struct fi_ops_cq ops;
};

DEFINE_FORMAT(context_format, read_context, struct fi_cq_entry);
DEFINE_FORMAT(msg_format, read_msg, struct fi_cq_msg_entry);
DEFINE_FORMAT(data_format, read_data, struct fi_cq_data_entry);
DEFINE_FORMAT(tagged_format, read_tagged, struct fi_cq_tagged_entry);

/* The size asked for does not matter: the queue grows to hold all that is posted. */
int weft_cq_open(struct fid_domain *domain, struct fi_cq_attr *attr, struct fid_cq **opened,
		 void *context)
{
	static struct format *const formats[] = {
		[FI_CQ_FORMAT_UNSPEC] = &context_format, [FI_CQ_FORMAT_CONTEXT] = &context_format,
		[FI_CQ_FORMAT_MSG] = &msg_format,	 [FI_CQ_FORMAT_DATA] = &data_format,
		[FI_CQ_FORMAT_TAGGED] = &tagged_format,
	};
	struct weft_cq *cq;
	int err;

	if (!attr || !opened || (size_t)attr->format >= ARRAY_SIZE(formats))
		return -FI_EINVAL;
	if (attr->wait_obj != FI_WAIT_NONE && (size_t)attr->wait_cond > FI_CQ_COND_THRESHOLD)
		return -FI_EINVAL;
	if (attr->flags & ~FI_AFFINITY)
		return -FI_EBADFLAGS;
	cq = weft_calloc(1, sizeof(*cq));
	if (!cq)
		return -FI_ENOMEM;

	cq->domain = weft_domain(domain);
	weft_cq_ring_init(&cq->ring);
	cq->ring.wait.serialised = cq->domain->serialised;
	cq->ring.wait.triggers = &cq->domain->triggers;
	err = weft_wait_choose(&cq->ring.wait, attr->wait_obj, attr->wait_set);
	if (err) {
		free(cq);
		return err;
	}
	cq->fid.fid = weft_fid(FI_CLASS_CQ, context, &fid_ops);
	cq->fid.ops = &formats[attr->format]->ops;
	cq->entry_size = formats[attr->format]->entry_size;
	cq->domain->users++;
	*opened = &cq->fid;
	return 0;
}
