/* A neighbour that writes what it likes into the files that it shares. */
#include "link/shm/shm.h"
#include "side.h"

static struct shm_conn *conn_of(struct side *side)
{
	struct weft_channel *channel = side_channel(side);

	return channel && weft_channel_is_neighbour(channel) ? shm_conn_of(channel->conn) : NULL;
}

static void forge_job(struct shm_job *job)
{
	honest = false;
	job->local = take_address();
	job->remote = take_address();
	job->length = take_number();
	job->name = take_below(REGIONS);
	job->offered = take_below(2);
	job->writes = take_below(2);
	job->chunks = take_number();
}

static void forge_slot(struct shm_conn *conn)
{
	struct shm_slot *slot = shm_slot_at(conn->in, conn->slots_read);
	uint32_t sequence = conn->slots_read + 1;

	if (!conn->has_shared_slot) {
		slot = &conn->pair->shared_slot;
		sequence = 2 * conn->slots_read + !conn->is_client;
		tally.sights[SAW_BATON_CHANGED]++;
	}
	honest = false;
	slot->length = (uint16_t)take_number();
	slot->position = (uint32_t)take_number();
	slot->sequence = sequence;
}

static void scribble_slot(struct shm_conn *conn)
{
	unsigned int choice = take_byte();
	struct shm_slot *slot = shm_slot_at(conn->in, conn->slots_read + choice % 4);

	if (choice % 8 >= 6) {
		slot = &conn->pair->shared_slot;
		tally.sights[SAW_BATON_CHANGED]++;
	}
	scribble(slot, sizeof(*slot));
}

void neighbours_scribble(struct side *side)
{
	struct shm_conn *conn = conn_of(side);
	struct shm_ring *ring;

	if (!conn)
		return;
	ring = conn->in;
	switch (take_below(10)) {
	case 0:
		scribble(&ring->slots_read, offsetof(struct shm_ring, writer_waits) + 1);
		break;
	case 1:
		scribble(&ring->cold, sizeof(ring->cold));
		break;
	case 2:
		scribble(&ring->revoke_guard, sizeof(ring->revoke_guard));
		break;
	case 3:
		scribble(&ring->job, sizeof(ring->job));
		break;
	case 4:
		scribble_slot(conn);
		break;
	case 5:
		scribble(&ring->bulk[conn->bulk_read % SHM_BULK_SIZE], WEFT_CACHE_LINE);
		break;
	case 6:
		scribble(conn->doorbell, sizeof(*conn->doorbell));
		break;
	case 7:
		forge_job(&ring->job);
		break;
	case 8:
		forge_slot(conn);
		break;
	default:
		tamper_plan(AT_JOB, 0);
	}
}

/* Only now is a job open, for the other side to take a share of. */
void neighbours_copying(void)
{
	for (unsigned int i = 0; i < SIDES; i++) {
		struct shm_conn *conn = conn_of(&sides[i]);
		size_t length = sizeof(struct shm_job);

		if (conn && shm_chunks_left(conn->out->job.chunks))
			tamper(AT_JOB, 0, &conn->out->job, &length, length);
	}
	world_run_others();
}
