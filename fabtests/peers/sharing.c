/* More peers than queue pairs. This runs on rc, with ud allowed too. */
#include "rig/stream.h"

#define STREAMING ALONE, .ep.caps = DIRECTED_CAPS, .ep.order = FI_ORDER_RAW
#define SIZE_MAX_IN_VM (24 * KIB)

struct star {
	struct rig_ep centre, rim[3];
	struct stream stream[3];
};

static void open_capped(struct rig *rig, struct rig_ep *ep, int domain, const char *cap)
{
	setenv("FI_WEFT_MAX_QPS", cap, 1);
	rig->options.ep.domain = domain;
	rig_ep_open(ep, &rig->options.ep);
}

static void star_open(struct star *star, struct rig *rig, const char *links, const char *cap)
{
	setenv("FI_WEFT_LINKS", links, 1);
	open_capped(rig, &star->centre, 0, cap);
	for (size_t i = 0; i < RIG_COUNT(star->rim); i++)
		open_capped(rig, &star->rim[i], 1, "");
}

static void star_close(struct star *star)
{
	rig_equal(rig_counter(&star->centre, "peers_lost"), 0);
	rig_ep_close(&star->centre);
	for (size_t i = 0; i < RIG_COUNT(star->rim); i++) {
		rig_ep_close(&star->rim[i]);
		stream_close(&star->stream[i]);
	}
}

/* The centre calls the first two, and the third calls it. */
static void meet(struct star *star)
{
	for (size_t i = 0; i < 2; i++)
		stream_open(&star->stream[i], &star->centre, &star->rim[i], SIZE_MAX_IN_VM);
	stream_open(&star->stream[2], &star->rim[2], &star->centre, SIZE_MAX_IN_VM);
	for (size_t i = 0; i < RIG_COUNT(star->stream); i++)
		stream_round(&star->stream[i], NULL);
}

RIG_TEST(sharing, gives_ud_to_the_peers_past_the_cap, STREAMING)
{
	struct star star;

	star_open(&star, rig, "rc,ud,tcp", "1");
	meet(&star);
	rig_equal(rig_counter(&star.centre, "peers_rc"), 1);
	rig_equal(rig_counter(&star.centre, "peers_ud"), 2);
	rig_equal(rig_counter(&star.rim[0], "peers_rc"), 1);
	star_close(&star);
}

RIG_TEST(sharing, gives_them_tcp_where_there_is_no_ud, STREAMING)
{
	struct star star;

	star_open(&star, rig, "rc,tcp", "2");
	meet(&star);
	rig_equal(rig_counter(&star.centre, "peers_rc"), 2);
	rig_equal(rig_counter(&star.centre, "peers_tcp"), 1);
	star_close(&star);
}

/* The stream runs through the move, and the NIC serves its adds afterwards. */
static void earn_queue_pair(struct star *star, size_t index)
{
	struct stream *stream = &star->stream[index];
	uint64_t had = rig_counter(&star->rim[index], "peers_rc"), on_nic;

	rig_note("peer %zu", index);
	rig_while(rig_counter(&star->rim[index], "peers_rc") == had)
		stream_round(stream, NULL);
	on_nic = rig_counter(stream->from, "atomic_nic");
	/* Its adds on ud may have had an earlier loan recalled, and the next must be earned. */
	rig_while(rig_counter(stream->from, "atomic_nic") == on_nic)
		stream_round(stream, NULL);
	rig_equal(rig_counter(&star->centre, "qp_active"), 1);
}

static void hand_round(struct rig *rig)
{
	struct star star;

	star_open(&star, rig, "rc,ud", "1");
	meet(&star);
	for (size_t turn = 1; turn <= 4; turn++)
		earn_queue_pair(&star, turn % 3);
	rig_equal(rig_counter(&star.centre, "peers_moved"), 8);
	for (size_t i = 0; i < RIG_COUNT(star.stream); i++)
		stream_round(&star.stream[i], NULL);
	star_close(&star);
}

RIG_TEST(sharing, hands_an_idle_queue_pair_to_a_busy_peer, STREAMING,
	 .ep.progress = FI_PROGRESS_MANUAL)
{
	hand_round(rig);
}

RIG_TEST(sharing, does_so_beside_the_service_thread, STREAMING, .ep.progress = FI_PROGRESS_AUTO)
{
	hand_round(rig);
}
