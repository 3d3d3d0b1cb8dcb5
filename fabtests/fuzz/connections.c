/* The application of a connected endpoint: it listens, requests, answers and shuts down. */
#include <string.h>
#include "side.h"

enum {
	PASSIVE_PORT = 11
};

/* Its bytes follow from its length. */
static struct weft_private_data make_data(uint16_t length)
{
	struct weft_private_data data = { .length = length };

	memset(data.bytes, ~length, length);
	return data;
}

static void check_data(const struct weft_private_data *data)
{
	struct weft_private_data expected;

	require(data->length <= WEFT_PRIVATE_DATA_MAX, "private data's length fits it");
	expected = make_data(data->length);
	require(!honest || !memcmp(data->bytes, expected.bytes, data->length),
		"private data arrives as it was sent");
}

static void advance(struct side *side, enum phase from, enum phase to)
{
	require(side->phase == from, "a connection's events come once each, and in order");
	side->phase = to;
}

static void opened(void *side, const struct weft_private_data *answer)
{
	check_data(answer);
	advance(side, BEGUN, OPENED);
	tally.sights[SAW_CONNECTION]++;
}

static void closed(void *side)
{
	advance(side, OPENED, ENDED);
}

static void failed(void *side, int error, const char *text, const struct weft_private_data *answer)
{
	require(error > 0 && strlen(text), "a failure names its cause");
	check_data(answer);
	advance(side, BEGUN, ENDED);
	tally.sights[SAW_REJECTION] += error == FI_ECONNREFUSED && answer->length;
}

static void called(struct weft_conn_handler *conn_handler, struct weft_conn_request *call)
{
	struct side *side = weft_container(conn_handler, struct side, conn_handler);

	require(!setup.keys_differ, "no request is announced without the key");
	check_data(call->private_data);
	if (side->call)
		weft_conn_request_reject(call, WEFT_BACKLOG_FULL, NULL);
	else
		side->call = call;
}

static void open_connection(struct side *side)
{
	static const struct weft_msg_ep_events events = { opened, closed, failed };

	require(!weft_msg_ep_open(side->worker, &setup.attr.ep, &events, side, &side->connection),
		"a connection opens");
	side->phase = UNUSED;
	side_adopt_port(side, weft_msg_ep_state(side->connection));
}

static void close_connection(struct side *side)
{
	side->phase = CLOSING;
	weft_msg_ep_close(side->connection);
	world_call_returned();
	work_reap(side);
	work_abandon(side);
}

/* A connection serves once. */
static void begin(struct side *side)
{
	if (side->phase != UNUSED) {
		honest = false;
		close_connection(side);
		open_connection(side);
	}
	side->phase = BEGUN;
}

void connections_open(struct side *side, struct weft_listener_attr attr)
{
	attr.bind.port = htons((uint16_t)(PASSIVE_PORT + side->index));
	side->conn_handler.on_request = called;
	require(!weft_listener_open_passive(&attr, &side->conn_handler, &side->passive) &&
			!weft_listener_listen(side->passive, setup.settings.links),
		"a passive listener opens");
	side->name = *weft_listener_name(side->passive);
	open_connection(side);
}

static void refuse(struct side *side, enum weft_reject_reason refusal,
		   const struct weft_private_data *data)
{
	if (!side->call)
		return;
	honest = false;
	weft_conn_request_reject(side->call, refusal, data);
	side->call = NULL;
}

void connections_close(struct side *side)
{
	close_connection(side);
	weft_listener_close(side->passive);
	refuse(side, WEFT_UNANSWERED, NULL);
}

void connection_request(struct side *side)
{
	struct weft_private_data data = make_data(WEFT_PRIVATE_DATA_MAX);
	struct weft_name source = side->name;

	source.port = 0;
	begin(side);
	require(!weft_msg_ep_request(side->connection, &source, &other_side(side)->name, &data),
		"a request can be made");
}

bool connection_accept(struct side *side)
{
	struct weft_private_data data = make_data(5);
	struct weft_conn_request *call = side->call;

	if (!call)
		return false;
	side->call = NULL;
	begin(side);
	require(!weft_msg_ep_accept(side->connection, call, &data), "a request can be accepted");
	return true;
}

void connections_visit(struct side *side)
{
	static const enum weft_cm_poll modes[] = { WEFT_CM_TRY, WEFT_CM_FINISH, WEFT_CM_SLEEP };
	enum weft_cm_poll mode = modes[take_below(ARRAY_SIZE(modes))];

	weft_listener_progress(side->passive, mode);
	weft_worker_visit(side->worker, mode);
}

void connection_step(struct side *side)
{
	unsigned int choice = take_below(4);

	if (choice == 0) {
		connection_request(side);
	} else if (choice == 1) {
		struct weft_private_data data = make_data((uint16_t)take_byte());

		world_serve();
		refuse(side, WEFT_REJECTED, &data);
	} else if (choice == 2) {
		tamper_plan(AT_PRIVATE_DATA, 0);
	} else if (side->phase != UNUSED) {
		honest = false;
		weft_msg_ep_shut_down(side->connection);
		require(side->phase == ENDED, "a shutdown returns after the last event");
	}
}
