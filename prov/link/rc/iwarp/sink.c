#include <sys/mman.h>
#include <weft/base/alloc.h>
#include "link/rc/offload.h"
#include "link/rc/sq.h"
#include "link/verbs/slab.h"
#include "sink.h"

enum {
	BOUNCE_MAX = RC_FRAGMENT_MAX,
	/* Of 1 MiB at most. Each costs two calls under the lock, and counts against the memlock limit. */
	LONG_READS_MAX = 4,
	AREA_SIZE = 4 * BOUNCE_MAX,
};

struct rc_sink {
	uint64_t id;	     /* of the read's descriptor */
	struct weft_pin pin; /* of a long read */
	void *destination;   /* of a short one */
	uint32_t start, length;
};

/* Two rings, which are freed in the order of the reads. Their counts run free. */
struct rc_sinks {
	struct weft_pin area;
	uint32_t area_head;
	uint32_t head, tail;
	uint32_t long_reads;
	struct rc_sink ring[RC_IWARP_READS];
};

static bool open_area(struct weft_nic *nic, struct weft_pin *area)
{
	void *base =
		mmap(NULL, AREA_SIZE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	if (base == MAP_FAILED)
		return false;
	madvise(base, AREA_SIZE, MADV_DONTFORK);
	if (!weft_nic_pin(nic, base, AREA_SIZE, WEFT_PIN_REMOTE_WRITE, area))
		return true;
	munmap(base, AREA_SIZE);
	return false;
}

void weft_rc_sinks_close(struct rc_conn *conn)
{
	if (conn->sinks)
		weft_slab_close(&conn->sinks->area);
	free(conn->sinks);
}

static char *bounce_of(const struct rc_sinks *sinks, const struct rc_sink *sink)
{
	return (char *)sinks->area.base + sink->start % AREA_SIZE;
}

/* Sets where the sink starts, and how much of the area it takes. False for want of room. */
static bool place(struct rc_sinks *sinks, struct rc_sink *sink, size_t length)
{
	sink->length = length <= BOUNCE_MAX ? (uint32_t)length : 0;
	sink->start = sinks->area_head;
	if (sink->start % AREA_SIZE + sink->length > AREA_SIZE)
		sink->start += AREA_SIZE - sink->start % AREA_SIZE;
	return sinks->head == sinks->tail ||
	       sink->start + sink->length - sinks->ring[sinks->tail % RC_IWARP_READS].start <=
		       AREA_SIZE;
}

/* Points the read at its sink. */
static bool pin_sink(struct rc_conn *conn, struct rc_sink *sink, struct weft_offload *read)
{
	struct rc_sinks *sinks = conn->sinks;
	struct weft_nic *nic = conn->link->nic;

	if (read->length > BOUNCE_MAX) {
		if (weft_nic_pin(nic, read->local, read->length, WEFT_PIN_REMOTE_WRITE, &sink->pin))
			return false;
		weft_count(conn->link->link.set->stats, sinks_pinned);
		read->pin = &sink->pin;
		return true;
	}
	if (!sinks->area.handle && !open_area(nic, &sinks->area))
		return false;
	sink->destination = read->local;
	read->local = bounce_of(sinks, sink);
	read->pin = &sinks->area;
	return true;
}

/* A read between the probe pages brings the cookie back in its turn, and it then goes by messages. */
static bool read_nothing(struct rc_conn *conn, struct weft_offload *read)
{
	read->pin = &conn->link->nic->probe_pin;
	read->local = (char *)read->pin->base;
	read->length = sizeof(uint64_t);
	read->iova = conn->page_iova;
	read->rkey = conn->page_rkey;
	if (!weft_rc_offload(&conn->conn, read))
		return false;
	/* Nothing may pass it, so the queue admits no more until it is empty. */
	conn->depth = 0;
	return true;
}

/* Each is signalled, so that its room comes back by itself. */
bool weft_rc_sink_read(struct rc_conn *conn, const struct weft_offload *offload)
{
	struct weft_offload read = *offload;
	struct rc_sinks *sinks;
	struct rc_sink *sink;

	read.flags = WEFT_SIGNALED;
	if (!rc_sq_has_room(conn, 1, 0))
		return false;
	sinks = conn->sinks = conn->sinks ?: weft_calloc(1, sizeof(*sinks));
	if (!sinks)
		return read_nothing(conn, &read);
	if (sinks->head - sinks->tail == RC_IWARP_READS ||
	    (read.length > BOUNCE_MAX && sinks->long_reads == LONG_READS_MAX))
		return false;
	sink = &sinks->ring[sinks->head % RC_IWARP_READS];
	if (!place(sinks, sink, read.length))
		return false;
	if (!pin_sink(conn, sink, &read))
		return read_nothing(conn, &read);
	if (!weft_rc_offload(&conn->conn, &read)) {
		weft_nic_unpin(&sink->pin);
		return false;
	}
	sink->id = conn->posted.last->id;
	sinks->area_head = sink->start + sink->length;
	sinks->long_reads += sink->pin.handle != NULL;
	sinks->head++;
	return true;
}

bool weft_rc_sink_finish(struct rc_conn *conn, const struct rc_desc *desc, bool succeeded)
{
	struct rc_sinks *sinks = conn->sinks;
	struct rc_sink *sink;

	if (!sinks || sinks->head == sinks->tail)
		return false;
	sink = &sinks->ring[sinks->tail % RC_IWARP_READS];
	if (sink->id != desc->id)
		return false;
	if (succeeded && sink->length)
		memcpy(sink->destination, bounce_of(sinks, sink), sink->length);
	sinks->long_reads -= sink->pin.handle != NULL;
	weft_nic_unpin(&sink->pin);
	sinks->tail++;
	return true;
}
