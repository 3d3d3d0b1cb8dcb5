/* Another rank's memory, regions and counters, reached without weft. */
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include "rig.h"

struct transfer {
	char *memory;
	size_t size;
	bool store;
	char bytes[];
};

#define TRANSFER_MAX (RIG_CALL_MAX - sizeof(struct transfer))

static void serve_transfer(struct rig *rig, void *arg)
{
	struct transfer *transfer = arg;

	if (transfer->store)
		memcpy(transfer->memory, transfer->bytes, transfer->size);
	else
		memcpy(transfer->bytes, transfer->memory, transfer->size);
}

/* Stores from the source if there is one, and else loads into the sink. */
static void move(struct rig *rig, const struct rig_remote *remote, size_t offset,
		 const char *source, char *sink, size_t size)
{
	struct transfer *transfer = rig_alloc(sizeof(*transfer) + MIN(size, TRANSFER_MAX));

	for (size_t done = 0; done < size; done += transfer->size) {
		transfer->memory = remote->memory + offset + done;
		transfer->size = MIN(size - done, TRANSFER_MAX);
		transfer->store = source;
		if (source)
			memcpy(transfer->bytes, source + done, transfer->size);
		rig_call(rig, remote->rank, serve_transfer, transfer,
			 sizeof(*transfer) + transfer->size);
		if (sink)
			memcpy(sink + done, transfer->bytes, transfer->size);
	}
	free(transfer);
}

void rig_peek(struct rig *rig, const struct rig_remote *remote, size_t offset, void *bytes,
	      size_t size)
{
	move(rig, remote, offset, NULL, bytes, size);
}

void rig_poke(struct rig *rig, const struct rig_remote *remote, size_t offset, const void *bytes,
	      size_t size)
{
	move(rig, remote, offset, bytes, NULL, size);
}

void rig_expect_bytes(struct rig *rig, const struct rig_remote *remote, size_t offset,
		      const void *bytes, size_t size)
{
	void *found = rig_alloc(size);

	rig_peek(rig, remote, offset, found, size);
	rig_same(found, bytes, size);
	free(found);
}

struct opening {
	struct rig_region_options options;
	struct rig_remote remote;
};

static void serve_open(struct rig *rig, void *arg)
{
	struct opening *opening = arg;
	struct rig_region *region = rig_alloc(sizeof(*region));

	rig_region_open(region, &rig->ep, opening->options);
	opening->remote = rig_region_describe(region);
}

struct rig_remote rig_remote_open(struct rig *rig, int rank, struct rig_region_options options)
{
	struct opening opening = { .options = options };

	rig_call(rig, rank, serve_open, &opening, sizeof(opening));
	opening.remote.rank = rank;
	opening.remote.addr = rig->ep.peer[rank].addr;
	return opening.remote;
}

static void serve_close(struct rig *rig, void *arg)
{
	struct rig_remote *remote = arg;

	rig_region_close(remote->region);
	free(remote->region);
}

void rig_remote_close(struct rig *rig, const struct rig_remote *remote)
{
	struct rig_remote copy = *remote;

	rig_call(rig, remote->rank, serve_close, &copy, sizeof(copy));
}

struct reading {
	const char *name;
	uint64_t value;
};

static void serve_counter(struct rig *rig, void *arg)
{
	struct reading *reading = arg;

	reading->value = rig_counter(&rig->ep, reading->name);
}

uint64_t rig_remote_counter(struct rig *rig, int rank, const char *name)
{
	struct reading reading = { .name = name };

	rig_call(rig, rank, serve_counter, &reading, sizeof(reading));
	return reading.value;
}

uint64_t peek_word(struct rig *rig, const struct rig_remote *remote, size_t offset)
{
	uint64_t word;

	rig_peek(rig, remote, offset, &word, sizeof(word));
	return word;
}

static void serve_ep_close(struct rig *rig, void *unused)
{
	rig_ep_close(&rig->ep);
}

void rig_remote_ep_close(struct rig *rig, int rank)
{
	rig_call(rig, rank, serve_ep_close, NULL, 0);
}
