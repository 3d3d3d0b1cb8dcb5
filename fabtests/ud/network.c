#include <weft/base/map.h>
#include "network.h"

/* Criterion's own assertions are too slow for every packet. */
#define check(condition, ...)                        \
	do {                                         \
		if (!(condition))                    \
			cr_assert_fail(__VA_ARGS__); \
	} while (0)

#define HANG_TIME (600 * WEFT_SECOND)
#define SEND_QUEUE_TIME (40 * WEFT_MICROSECOND)

struct sim_packet {
	struct ud_timer timer;
	struct sim_station *to;
	bool queued;
	size_t length;
	uint64_t bytes[];
};

/* About 100 Gb/s, and 10 million packets a second. */
static uint64_t wire_time(size_t length)
{
	return 100 + length / 16;
}

static bool chance(struct sim *sim, uint32_t of_thousand)
{
	return of_thousand && next_random(&sim->random) % 1000 < of_thousand;
}

static struct sim_station *station_of(struct ud_engine *engine)
{
	return weft_container(engine, struct sim_station, engine);
}

static struct sim_end *end_of(struct ud_flow *flow)
{
	return weft_container(flow, struct sim_end, flow);
}

static size_t compose(const struct sim_end *from, uint32_t index, uint64_t *words)
{
	uint64_t key = weft_hash(from->key + index);
	size_t length = from->station->sim->options.size;

	if (!length && key % 16 == 0)
		length = UD_MESSAGE_MAX - key / 16 % 9;
	else if (!length)
		length = 8 + key / 16 % (key % 16 < 4 ? UD_MESSAGE_MAX - 8 : 300);
	for (size_t i = 0; i < (length + 7) / 8; i++)
		words[i] = key * (2 * i + 1);
	/* No chunk of a replay starts like this. */
	words[0] &= ~UINT64_C(1);
	return length;
}

static struct ud_flow *find(struct ud_engine *engine, uint32_t slot)
{
	struct sim_station *station = station_of(engine);

	return slot < station->end_count ? &station->ends[slot].flow : NULL;
}

static void *reserve(struct ud_engine *engine)
{
	struct sim_station *station = station_of(engine);

	return station->sending_until > engine->now + SEND_QUEUE_TIME ? NULL :
									station->sim->scratch;
}

static struct sim_packet *copy_packet(struct sim_station *to, const void *bytes, size_t length)
{
	struct sim_packet *packet = malloc(sizeof(*packet) + length);

	check(packet, "no memory");
	*packet = (struct sim_packet){ .to = to, .length = length };
	memcpy(packet->bytes, bytes, length);
	return packet;
}

static void launch(struct sim *sim, struct sim_packet *packet, uint64_t when)
{
	when += sim->options.delay;
	if (chance(sim, sim->options.late))
		when += next_random(&sim->random) % (4 * sim->options.delay);
	check(weft_ud_timer_heap_add(&sim->packets, &packet->timer, when), "no memory");
}

/* An old packet comes again, and this one takes its place in the archive. */
static void replay(struct sim *sim, struct sim_station *to, size_t length)
{
	struct sim_packet **old =
		&sim->archive[next_random(&sim->random) % ARRAY_SIZE(sim->archive)];

	if (*old)
		launch(sim, *old, sim->now);
	*old = copy_packet(to, sim->scratch, length);
}

static bool path_drops(struct sim_end *end, const struct ud_header *header, size_t length)
{
	struct sim *sim = end->station->sim;

	if (end->to_drop) {
		end->to_drop--;
		return true;
	}
	return length > end->longest || chance(sim, sim->options.loss) ||
	       (end->drops_gap && header->kind == UD_DATA &&
		header->sequence == sim->options.first);
}

static void transmit(struct ud_engine *engine, struct ud_flow *flow, size_t length, bool wakes)
{
	struct sim_station *station = station_of(engine), *to = end_of(flow)->other->station;
	struct sim *sim = station->sim;
	const struct ud_header *header = (const void *)sim->scratch;
	struct sim_end *end = end_of(flow);

	check(length <= sim->options.mtu, "a packet has %zu bytes", length);
	station->transmitted[header->kind]++;
	station->woken += wakes;
	station->sending_until = weft_max(station->sending_until, sim->now) + wire_time(length);
	if (header->kind == UD_DATA && !ud_before(header->sequence, end->other->flow.expected))
		end->span = (uint32_t)weft_max(end->span,
					       header->sequence - end->other->flow.expected + 1);
	if (chance(sim, sim->options.stale))
		replay(sim, to, length);
	if (path_drops(end, header, length))
		return;
	do
		launch(sim, copy_packet(to, header, length), station->sending_until);
	while (chance(sim, sim->options.copies));
}

void sim_check(struct sim_end *end, const void *message, size_t length)
{
	static uint64_t words[UD_MESSAGE_MAX / 8];

	check((uintptr_t)message % 8 == 0, "a message is not aligned");
	check(end->received < end->other->sent, "a message came that was never sent");
	check(compose(end->other, end->received, words) == length &&
		      !memcmp(words, message, length),
	      "message %u is wrong, with seed %ju", end->received,
	      (uintmax_t)end->station->sim->options.seed);
	end->received++;
	end->station->sim->undelivered--;
}

static void deliver(struct ud_flow *flow, const void *message, size_t length)
{
	end_of(flow)->channel.received += weft_stream_size(length);
	sim_check(end_of(flow), message, length);
}

static bool expects(struct ud_flow *flow)
{
	return end_of(flow)->expects;
}

static void fail(struct ud_flow *flow, enum ud_error error)
{
	end_of(flow)->errors[error]++;
	end_of(flow)->error_at = end_of(flow)->station->sim->now;
}

static const struct ud_events events = { find, reserve, transmit, deliver, expects, fail };

static bool send_one(struct sim_end *end)
{
	static uint64_t words[UD_MESSAGE_MAX / 8];
	size_t length = compose(end, end->sent, words);
	size_t hdr =
		weft_min(length, WEFT_HDR_MAX - (length < UD_MAX_PAYLOAD ? end->sent % 99 : 0));
	size_t cut = (length - hdr) / 3;
	struct iovec pieces[] = { { (char *)words + hdr, cut },
				  { (char *)words + hdr + cut, length - hdr - cut } };
	struct weft_message message = { words, hdr, pieces, 2, length - hdr, 0, 0 };

	if (!weft_ud_flow_send(&end->station->engine, &end->flow, &message))
		return false;
	end->channel.sent += weft_stream_size(length);
	end->sent++;
	end->to_send--;
	end->station->to_send--;
	return true;
}

/* A pass, as a link set makes one. */
static void attend(struct sim_station *station)
{
	struct ud_engine *engine = &station->engine;
	struct sim *sim = station->sim;
	uint64_t next;

	engine->now = sim->now;
	weft_ud_expire(engine);
	do {
		for (uint32_t i = 0; i < station->end_count && station->to_send; i++) {
			while (station->ends[i].to_send && send_one(&station->ends[i]))
				;
		}
	} while (weft_ud_output(engine));

	sim->most_queued = (uint32_t)weft_max(sim->most_queued, engine->queued);
	sim->most_ooo = (uint32_t)weft_max(sim->most_ooo, engine->ooo);
	next = ud_deadline(engine);
	if (ud_has_output(engine))
		next = weft_min(next, station->sending_until - SEND_QUEUE_TIME / 2);
	weft_ud_timer_heap_move(&sim->timers, &station->timer, weft_max(next, sim->now));
}

static void arrive(struct sim *sim, struct sim_packet *packet)
{
	struct sim_station *station = packet->to;

	if (!packet->queued && station->waiting < sim->options.capacity) {
		packet->queued = true;
		station->waiting++;
		station->receiving_until =
			weft_max(station->receiving_until, sim->now) + wire_time(packet->length);
		weft_ud_timer_heap_move(&sim->packets, &packet->timer, station->receiving_until);
		return;
	}
	weft_ud_timer_heap_remove(&sim->packets, &packet->timer);
	if (packet->queued) {
		station->waiting--;
		station->engine.now = sim->now;
		weft_ud_input(&station->engine, packet->bytes, packet->length);
		attend(station);
	} else {
		sim->overflows++;
	}
	free(packet);
}

static uint64_t next_event(const struct sim *sim)
{
	return weft_min(ud_timer_heap_next(&sim->packets), ud_timer_heap_next(&sim->timers));
}

bool sim_step(struct sim *sim)
{
	if (next_event(sim) == WEFT_NEVER)
		return false;
	sim->now = next_event(sim);
	check(sim->now < HANG_TIME, "it never ends, with seed %ju", (uintmax_t)sim->options.seed);
	if (ud_timer_heap_next(&sim->packets) == sim->now)
		arrive(sim, weft_container(sim->packets.timers[0], struct sim_packet, timer));
	else
		attend(weft_container(sim->timers.timers[0], struct sim_station, timer));
	return true;
}

void sim_run_for(struct sim *sim, uint64_t time)
{
	uint64_t end = sim->now + time;

	while (next_event(sim) <= end)
		sim_step(sim);
	sim->now = end;
}

uint64_t sim_deliver(struct sim *sim)
{
	uint64_t start = sim->now;

	while (sim->undelivered)
		check(sim_step(sim), "%ju messages are stuck, with seed %ju",
		      (uintmax_t)sim->undelivered, (uintmax_t)sim->options.seed);
	return sim->now - start;
}

uint64_t sim_finish(struct sim *sim)
{
	uint64_t time = sim_deliver(sim);

	while (sim_step(sim))
		;
	for (struct sim_station *station = sim->stations; station <= sim->centre; station++) {
		const struct ud_engine *engine = &station->engine;

		check(!engine->heap.count && !engine->queued && !engine->ooo && !engine->senders,
		      "an idle station still has active flows, with seed %ju",
		      (uintmax_t)sim->options.seed);
		for (uint32_t i = 0; i < station->end_count; i++)
			check(!station->ends[i].error_at, "a flow had an error, with seed %ju",
			      (uintmax_t)sim->options.seed);
	}
	return time;
}

struct ud_engine *sim_engine(struct sim_end *end)
{
	struct sim_station *station = end->station;

	station->engine.now = station->sim->now;
	weft_ud_timer_heap_move(&station->sim->timers, &station->timer, station->sim->now);
	return &station->engine;
}

void sim_send(struct sim_end *end, uint32_t messages)
{
	end->to_send += messages;
	end->station->to_send += messages;
	end->station->sim->undelivered += messages;
	sim_engine(end);
}

struct sim_end *sim_peer(struct sim *sim, uint32_t peer)
{
	return sim->stations[peer].ends;
}

static void join(struct sim_end *end)
{
	struct ud_flow_address ours, theirs;

	weft_ud_flow_prepare(sim_engine(end), &end->flow, &ours);
	weft_ud_flow_prepare(sim_engine(end->other), &end->other->flow, &theirs);
	check(!weft_ud_flow_join(sim_engine(end), &end->flow, &theirs) &&
		      !weft_ud_flow_join(sim_engine(end->other), &end->other->flow, &ours),
	      "a join failed");
}

static void start(struct sim_end *end)
{
	check(!weft_ud_flow_start(sim_engine(end), &end->flow) &&
		      !weft_ud_flow_start(sim_engine(end->other), &end->other->flow),
	      "a start failed");
	end->error_at = end->other->error_at = 0;
}

static void renew(struct sim_end *end)
{
	struct sim_station *station = end->station;
	struct sim *sim = station->sim;

	weft_ud_flow_stop(sim_engine(end), &end->flow);
	weft_ud_flow_init(&end->flow, (uint32_t)(end - station->ends), next_random(&sim->random),
			  sim->options.first);
	sim->undelivered -= end->to_send + end->sent - end->other->received;
	station->to_send -= end->to_send;
	end->key = next_random(&sim->random);
	end->to_send = end->sent = end->other->received = 0;
	end->longest = UD_MTU_MAX;
}

void sim_rejoin(struct sim_end *end)
{
	renew(end);
	renew(end->other);
	join(end);
}

void sim_restart(struct sim_end *end)
{
	sim_rejoin(end);
	start(end);
}

static void open_station(struct sim *sim, struct sim_station *station, uint32_t ends)
{
	station->sim = sim;
	station->engine = (struct ud_engine){ .events = &events,
					      .stats = &station->stats,
					      .timeout = SIM_FLOW_TIMEOUT,
					      .mtu = sim->options.mtu,
					      .capacity = sim->options.capacity,
					      .budget = sim->options.budget };
	weft_ud_engine_open(&station->engine);
	station->end_count = ends;
	station->ends = calloc(ends, sizeof(*station->ends));
	check(station->ends && weft_ud_timer_heap_add(&sim->timers, &station->timer, WEFT_NEVER),
	      "no memory");
}

struct sim *sim_open(struct sim_options options)
{
	struct sim *sim = calloc(1, sizeof(*sim));

	check(sim, "no memory");
	sim->random = weft_hash(options.seed + 1);
	sim->now = WEFT_SECOND;
	options.peers = options.peers ? options.peers : 1;
	options.mtu = options.mtu ? options.mtu : UD_MTU_MAX;
	options.capacity = options.capacity ? options.capacity : 512;
	options.budget = options.budget ? options.budget : UD_WINDOW;
	options.delay = options.delay ? options.delay : 5 * WEFT_MICROSECOND;
	options.first = options.first ? options.first : (uint32_t)next_random(&sim->random);
	sim->options = options;

	sim->stations = calloc(options.peers + 1, sizeof(*sim->stations));
	check(sim->stations, "no memory");
	sim->centre = &sim->stations[options.peers];
	open_station(sim, sim->centre, options.peers);
	for (uint32_t i = 0; i < options.peers; i++) {
		struct sim_end *near = &sim->centre->ends[i], *far;

		open_station(sim, &sim->stations[i], 1);
		far = sim_peer(sim, i);
		*near = (struct sim_end){ .station = sim->centre, .other = far };
		*far = (struct sim_end){ .station = &sim->stations[i], .other = near };
		sim_restart(far);
	}
	return sim;
}

void sim_close(struct sim *sim)
{
	struct sim_station *station;

	for (station = sim->stations; station <= sim->centre; station++) {
		for (uint32_t i = 0; i < station->end_count; i++)
			weft_ud_flow_stop(&station->engine, &station->ends[i].flow);
	}
	for (station = sim->stations; station <= sim->centre; station++) {
		weft_ud_engine_close(&station->engine);
		free(station->ends);
	}
	for (uint32_t i = 0; i < sim->packets.count; i++)
		free(weft_container(sim->packets.timers[i], struct sim_packet, timer));
	for (size_t i = 0; i < ARRAY_SIZE(sim->archive); i++)
		free(sim->archive[i]);
	free(sim->packets.timers);
	free(sim->timers.timers);
	free(sim->stations);
	free(sim);
}

uint64_t sim_total(const struct sim *sim, enum weft_stat stat)
{
	uint64_t total = 0;

	for (const struct sim_station *station = sim->stations; station <= sim->centre; station++)
		total += station->stats.value[stat];
	return total;
}
