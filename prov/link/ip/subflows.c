#include <netinet/tcp.h>
#include <sys/resource.h>
#include <weft/base/alloc.h>
#include "dial.h"
#include "report.h"
#include "subflows.h"

#define PROOF_TIME WEFT_SECOND
/* Calls are made for this long after the channel has last asked. */
#define DEMAND_TIME (2 * WEFT_SECOND)
#define REVIEW_PERIOD (250 * WEFT_MILLISECOND)
/* Before an interface from which every call has failed is tried again. */
#define PAUSE (125 * WEFT_MILLISECOND)

enum {
	PAUSE_DOUBLINGS = 4,
	CALLS_MAX = 64,
	/* Of one worker, both ways. */
	SUBFLOWS_MAX = 512,
};

struct call {
	struct weft_dial dial;
	struct plan *plan;
	uint8_t local;
	uint64_t deadline; /* WEFT_NEVER once the peer has proved itself */
};

/* What goes on at one of this host's interfaces. */
struct end {
	struct call *call; /* or NULL */
	uint8_t remote;	   /* of the call or the subflow */
	bool worked;
	unsigned int rank, failures;
	uint64_t next_call;
};

/* It stays with the channel, once that has asked for subflows. */
struct plan {
	struct weft_ip *ip;
	struct weft_channel *channel;
	uint64_t asked_at, due;
	struct end ends[];
};

static void set_timer(struct plan *plan, uint64_t due)
{
	plan->due = weft_min(plan->due, due);
	plan->ip->plans_due = weft_min(plan->ip->plans_due, due);
	weft_progress_tick_at(plan->ip->set, due);
}

static struct plan *get_plan(struct weft_ip *ip, struct weft_channel *channel)
{
	struct plan *plan = weft_map_get(&ip->plans, channel->id);

	if (plan)
		return plan;
	plan = weft_calloc(1, sizeof(*plan) + ip->netifs->count * sizeof(*plan->ends));
	if (!plan || weft_map_put(&ip->plans, channel->id, plan)) {
		free(plan);
		return NULL;
	}
	plan->ip = ip;
	plan->channel = channel;
	plan->due = WEFT_NEVER;
	return plan;
}

/* A connection that has broken refuses them itself. */
static bool takes_subflows(const struct weft_channel *channel)
{
	return channel->netif && !channel->error && channel->conn->ops->subflows.held;
}

/*
 * Subflows only add speed, so they leave most descriptors to first sockets and to the program. The
 * kernel gives out the lowest number that is free, so the number shows how many are in use.
 */
static bool has_room(const struct weft_ip *ip, struct weft_conn *conn, int fd)
{
	unsigned int total = conn->ops->subflows.total(conn) + ip->subflow_calls;
	struct rlimit limit;

	return total < SUBFLOWS_MAX && !getrlimit(RLIMIT_NOFILE, &limit) &&
	       total < limit.rlim_cur / 8 && (rlim_t)fd < limit.rlim_cur / 2;
}

static void hang_up(struct plan *plan, struct end *end)
{
	if (!end->call)
		return;
	weft_dial_stop(&end->call->dial);
	free(end->call);
	end->call = NULL;
	plan->ip->subflow_calls--;
}

static void use(struct weft_ip *ip, struct weft_channel *channel, unsigned int local)
{
	channel->netifs_used |= 1U << local;
	/* On a detour, this interface may have been the one whose usual path has failed. */
	if (!channel->on_detour || channel->netif != local + 1)
		weft_ip_report_return(ip, channel, local);
}

/* The first failures are followed at once by a call to the next address. */
static void call_failed(struct plan *plan, unsigned int local, int err)
{
	struct end *end = &plan->ends[local];
	unsigned int rounds = ++end->failures / weft_host_get(plan->ip, plan->channel)->count;

	hang_up(plan, end);
	if (err != -FI_EBUSY)
		end->rank++;
	if (end->worked && weft_is_outage(err)) {
		end->worked = false;
		weft_ip_report_loss(plan->ip, plan->channel, local);
	}
	end->next_call = weft_now() + (rounds ? PAUSE << weft_min(rounds, PAUSE_DOUBLINGS) : 0);
	set_timer(plan, end->next_call);
}

static void answered(struct weft_watch *watch, uint32_t events)
{
	struct call *call = weft_container(watch, struct call, dial.watch);
	struct weft_cm_msg *answer = &call->dial.io.msg;
	struct plan *plan = call->plan;
	struct weft_channel *channel = plan->channel;
	unsigned int local = call->local;
	int fd, err = weft_cm_io_recv(&call->dial.io);

	if (err == -FI_EAGAIN)
		return;
	fd = weft_dial_take(&call->dial);
	if (!err && (answer->kind != WEFT_CM_ACCEPT || !takes_subflows(channel)))
		err = -FI_EBUSY;
	if (!err)
		err = channel->conn->ops->subflows.add_sender(channel->conn, fd, local,
							      answer->address[0]);
	if (err) {
		weft_close(fd);
		call_failed(plan, local, err);
		return;
	}
	hang_up(plan, &plan->ends[local]);
	plan->ends[local].worked = true;
	plan->ends[local].failures = 0;
	use(plan->ip, channel, local);
}

static void proved(struct weft_dial *dial, int err)
{
	struct call *call = weft_container(dial, struct call, dial);
	const struct weft_channel *channel = call->plan->channel;
	struct weft_cm_msg msg = { .kind = WEFT_CM_SUBFLOW,
				   .to_ctx = channel->ctx_index,
				   .epoch = channel->epoch,
				   .from_channel = channel->id,
				   .to_channel = channel->remote_id };

	dial->watch.ready = answered;
	call->deadline = WEFT_NEVER;
	err = err ?: weft_cm_io_send(&dial->io, &msg);
	if (err)
		call_failed(call->plan, call->local, err);
}

static void place_call(struct plan *plan, const struct weft_ip_paths *paths,
		       struct weft_ip_path path)
{
	struct call *call = weft_malloc(sizeof(*call));
	int err = call ? weft_dial_start(&call->dial, paths, &path, NULL) : -FI_ENOMEM;

	if (!err && !has_room(plan->ip, plan->channel->conn, call->dial.io.fd)) {
		weft_dial_stop(&call->dial);
		err = -FI_EBUSY;
	}
	if (err) {
		free(call);
		call_failed(plan, path.local, err);
		return;
	}
	call->dial.done = proved;
	call->plan = plan;
	call->local = path.local;
	call->deadline = weft_now() + PROOF_TIME;
	plan->ends[path.local].call = call;
	plan->ends[path.local].remote = path.remote;
	plan->ip->subflow_calls++;
}

/* The next fast path from that interface to an address that is not taken. */
static bool find_path(const struct weft_ip_paths *paths, unsigned int local, unsigned int *rank,
		      unsigned int taken, struct weft_ip_path *path)
{
	struct weft_ip_path found[WEFT_NETIFS_MAX];
	unsigned int count = weft_ip_paths_from(paths, local, found);

	for (unsigned int i = 0; i < count; i++, ++*rank) {
		*path = found[*rank % count];
		if (weft_ip_path_is_fast(paths, *path) && !(taken & 1U << path->remote))
			return true;
	}
	return false;
}

static bool has_two_paths(const struct weft_ip_paths *paths)
{
	unsigned int taken = 0;

	for (unsigned int local = 0; local < paths->ip->netifs->count; local++) {
		struct weft_ip_path path;

		if (find_path(paths, local, &(unsigned int){ 0 }, taken, &path))
			taken |= 1U << path.remote;
	}
	return taken & (taken - 1);
}

static unsigned int taken_addresses(const struct plan *plan, unsigned int held)
{
	unsigned int taken = 0;

	for (unsigned int local = 0; local < plan->ip->netifs->count; local++) {
		if (plan->ends[local].call || held & 1U << local)
			taken |= 1U << plan->ends[local].remote;
	}
	return taken;
}

static void place_calls(struct plan *plan, uint64_t now)
{
	struct weft_conn *conn = plan->channel->conn;
	unsigned int held = conn->ops->subflows.held(conn);
	struct weft_ip_paths paths;

	weft_ip_paths_get(plan->ip, plan->channel, &paths);
	if (!has_two_paths(&paths))
		return;
	for (unsigned int local = 0; local < plan->ip->netifs->count; local++) {
		struct end *end = &plan->ends[local];
		struct weft_ip_path path;

		if (!end->call && !(held & 1U << local) && now >= end->next_call &&
		    now >= weft_ip_rests_until(plan->ip, plan->channel, local) &&
		    plan->ip->subflow_calls < CALLS_MAX && has_room(plan->ip, conn, 0) &&
		    find_path(&paths, local, &end->rank, taken_addresses(plan, held), &path))
			place_call(plan, &paths, path);
	}
}

/* A call that has connected and brings no proof may have met a stranger, but shows no outage. */
static void review(struct plan *plan, uint64_t now)
{
	bool wanted = now - plan->asked_at < DEMAND_TIME, ringing = false;

	plan->due = WEFT_NEVER;
	for (unsigned int local = 0; local < plan->ip->netifs->count; local++) {
		const struct call *call = plan->ends[local].call;

		if (call && now >= call->deadline)
			call_failed(plan, local, call->dial.connected ? -FI_EACCES : -FI_ETIMEDOUT);
		else if (call)
			ringing |= call->deadline != WEFT_NEVER;
	}
	if (wanted && plan->channel->up && takes_subflows(plan->channel))
		place_calls(plan, weft_now());
	if (wanted || ringing)
		set_timer(plan, now + REVIEW_PERIOD);
}

void weft_subflows_run_timers(struct weft_ip *ip)
{
	uint64_t now = weft_now();
	struct weft_map_slot *slot;

	if (ip->plans_due <= now) {
		ip->plans_due = WEFT_NEVER;
		weft_map_for_each(slot, &ip->plans) {
			struct plan *plan = slot->value;

			if (plan->due <= now)
				review(plan, now);
			ip->plans_due = weft_min(ip->plans_due, plan->due);
		}
	}
	weft_progress_tick_at(ip->set, ip->plans_due);
}

void weft_subflows_ask(struct weft_ip *ip, struct weft_channel *channel)
{
	bool may_have =
		channel->netif && ip->netifs->count > 1 && weft_host_get(ip, channel)->count > 1;
	struct plan *plan = may_have ? get_plan(ip, channel) : NULL;

	if (!plan)
		return;
	plan->asked_at = weft_now();
	if (plan->due == WEFT_NEVER)
		set_timer(plan, plan->asked_at);
}

/* Returns the subflow's number, or an error. */
static int admit(struct weft_ip *ip, const struct weft_cm_io *io)
{
	struct weft_channel *channel = weft_map_get(&ip->set->by_id, io->msg.to_channel);
	int number, local = weft_ip_local_end(ip, io->fd);

	if (!channel || channel->remote_id != io->msg.from_channel ||
	    channel->epoch != io->msg.epoch || !takes_subflows(channel) || local < 0 ||
	    weft_now() < weft_ip_rests_until(ip, channel, (unsigned int)local) ||
	    !has_room(ip, channel->conn, io->fd))
		return -FI_EBUSY;
	weft_cm_socket_tune(io->fd, ip->set->config.timeout);
	number = channel->conn->ops->subflows.add_receiver(channel->conn, io->fd,
							   (unsigned int)local);
	if (number >= 0)
		use(ip, channel, (unsigned int)local);
	return number;
}

void weft_subflows_accept(struct weft_ip *ip, struct weft_incoming *client)
{
	int number = admit(ip, &client->io);

	if (number < 0) {
		weft_incoming_turn_away(client);
		return;
	}
	weft_cm_io_send(&client->io, &(struct weft_cm_msg){ .kind = WEFT_CM_ACCEPT,
							    .address[0] = (uint8_t)number });
	/* The handshake has taught the kernel to wait for an answer to carry each ACK. None will come. */
	setsockopt(client->io.fd, IPPROTO_TCP, TCP_QUICKACK, &(int){ 1 }, sizeof(int));
	free(client);
}

/* The calls that follow show which path it was that broke the connection. */
void weft_subflows_restart(struct weft_ip *ip, struct weft_channel *channel)
{
	struct plan *plan = weft_map_get(&ip->plans, channel->id);
	uint64_t now;

	if (!plan)
		return;
	for (unsigned int local = 0; local < ip->netifs->count; local++)
		hang_up(plan, &plan->ends[local]);
	now = weft_now();
	if (plan->asked_at && now - plan->asked_at < ip->set->config.timeout) {
		plan->asked_at = now;
		set_timer(plan, now);
	}
}

void weft_subflows_forget(struct weft_ip *ip, struct weft_channel *channel)
{
	weft_subflows_restart(ip, channel);
	free(weft_map_remove(&ip->plans, channel->id));
}
