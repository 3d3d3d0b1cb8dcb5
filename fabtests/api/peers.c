/* Making, refusing and losing connections. */
#include <netinet/in.h>
#include "rig/rig.h"

static void call_everyone(struct rig *rig, struct rig_ep *ep)
{
	struct word_op words[RIG_MAX_RANKS][4];

	for (size_t i = 0; i < RIG_COUNT(words[0]); i++)
		for (int rank = 0; rank < rig->ranks; rank++)
			op_post(ep, op_word(&words[rank][i], OP_FETCH, &ep->peer[rank],
					    rig->rank * WORD, 1));
	rig_drain(ep, rig->ranks * RIG_COUNT(words[0]));
	rig_barrier(rig);
	for (int rank = 0; rank < rig->ranks; rank++)
		rig_equal(((uint64_t *)ep->window.memory)[rank], RIG_COUNT(words[0]));
}

RIG_TEST_ALL(peers, that_call_each_other_at_once_get_one_connection, .ranks = 3, .bare = true)
{
	for (int round = 0; round < 4; round++) {
		struct rig_ep ep;

		rig_ep_open(&ep, &rig->options.ep);
		rig_connect(rig, &ep);
		call_everyone(rig, &ep);
		rig_equal(rig_counter(&ep, rig_peers_counter(rig->link)), rig->ranks - 1);
		rig_equal(rig_counter(&ep, "peers_lost"), 0);
		rig_barrier(rig);
		rig_ep_close(&ep);
	}
}

static void check_unreachable(struct rig *rig, const struct rig_remote *to)
{
	struct word_op words[OP_KINDS];
	unsigned int failed = 0;

	for (enum op_kind kind = 0; kind < OP_KINDS; kind++)
		op_post(&rig->ep, op_word(&words[kind], kind, to, 0, 1));
	for (size_t i = 0; i < OP_KINDS; i++) {
		struct fi_cq_err_entry entry = rig_next(&rig->ep);
		const struct word_op *word = entry.op_context;

		rig_true(entry.err);
		rig_true(word >= words && word < words + OP_KINDS);
		failed |= 1U << word->op.kind;
	}
	rig_equal(failed, (1U << OP_KINDS) - 1);
	rig_true(rig_counter(&rig->ep, "peers_lost") > 0);
}

RIG_TEST(peers, that_do_not_listen_fail_each_operation, .ranks = 2,
	 .ep.addr_format = FI_SOCKADDR_IN)
{
	int deaf = socket(AF_INET, SOCK_STREAM, 0);
	struct rig_remote nobody = *rig->remote;
	struct sockaddr_in name;

	/* Bound, so that the port is nobody else's. */
	memcpy(&name, rig->ep.name, sizeof(name));
	name.sin_port = 0;
	rig_true(deaf >= 0);
	rig_ok(bind(deaf, (struct sockaddr *)&name, sizeof(name)));
	rig_ok(getsockname(deaf, (struct sockaddr *)&name, &(socklen_t){ sizeof(name) }));
	nobody.addr = rig_insert(&rig->ep, &name);

	check_unreachable(rig, &nobody);
	check_unreachable(rig, &nobody);
	op_works(&rig->ep, rig->remote);
	close(deaf);
}

RIG_TEST(peers, that_have_closed_fail_each_operation_and_spare_the_others, .ranks = 3)
{
	op_works(&rig->ep, &rig->ep.peer[1]);
	op_works(&rig->ep, &rig->ep.peer[2]);
	rig_remote_ep_close(rig, 1);
	check_unreachable(rig, &rig->ep.peer[1]);
	op_works(&rig->ep, &rig->ep.peer[2]);
}

/* Ranks 0 and 1 have the same secret. Rank 2 has one that begins alike, and rank 3 has none. */
static const char *const secrets[] = { "open sesame", "open sesame", "open sesame!", NULL };

static void give_auth_key(struct rig *rig)
{
	rig->options.ep.auth_key = secrets[rig->rank];
}

static void set_key(struct rig *rig)
{
	if (secrets[rig->rank])
		setenv("FI_WEFT_KEY", secrets[rig->rank], 1);
}

static void check_secrets(struct rig *rig)
{
	if (rig->rank == 0)
		check_unreachable(rig, &rig->ep.peer[3]);
	if (rig->rank >= 2)
		check_unreachable(rig, &rig->ep.peer[1]);
	rig_barrier(rig);
	rig_equal(*(uint64_t *)rig->ep.window.memory, 0);
	rig_barrier(rig);
	if (rig->rank == 0)
		op_works(&rig->ep, &rig->ep.peer[1]);
}

RIG_TEST_CASE(peers, need_the_same_auth_key, check_secrets, .ranks = 4, .prepare = give_auth_key)

RIG_TEST_CASE(peers, need_the_same_key_setting, check_secrets, .ranks = 4, .prepare = set_key,
	      .ep.addr_format = FI_SOCKADDR_IN)

/* Rank 0 has a connection when it injects, and rank 1 has none. */
RIG_TEST_ALL(peers, get_what_was_injected_just_before_a_close, .ranks = 3)
{
	const uint64_t count = 100;
	const uint64_t *words = (uint64_t *)rig->ep.window.memory;
	struct word_op word;

	if (rig->rank == rig->target) {
		rig_while(rig_watch_word(&words[1]) != 2 * count ||
			  rig_watch_word(&words[2]) != count || rig_watch_word(&words[3]) != count)
			rig_idle();
		return;
	}

	if (rig->rank == 0)
		op_works(&rig->ep, rig->remote);
	for (uint64_t i = 0; i < count; i++) {
		op_word(&word, OP_ATOMIC, rig->remote, WORD, 1)->form = FORM_INJECT;
		op_post(&rig->ep, &word.op);
	}
	op_word(&word, OP_WRITE, rig->remote, (2 + rig->rank) * WORD, count)->form = FORM_INJECT;
	op_post(&rig->ep, &word.op);
	rig_ep_close(&rig->ep);
}

RIG_TEST(peers, are_kept_when_a_forked_child_closes_what_it_inherited, .ranks = 2)
{
	struct rig_remote *to = rig->remote;
	pid_t child;

	for (int i = 0; i < 2; i++) {
		rig_post(&rig->ep,
			 fi_write(rig->ep.fid, "a", 1, NULL, to->addr, to->base, to->key, rig));
		rig_done(&rig->ep, rig);
	}
	child = fork();
	if (!child)
		_exit(fi_close(&rig->ep.fid->fid) || fi_close(&rig->ep.window.mr->fid) ||
		      fi_close(&rig->ep.domain->fid));
	await_child(child);

	rig_post(&rig->ep, fi_atomic(rig->ep.fid, "\1", 1, NULL, to->addr, to->base, to->key,
				     FI_UINT8, FI_SUM, rig));
	rig_done(&rig->ep, rig);
	rig_expect(rig, to, 0, "b", 1);
	rig_equal(rig_counter(&rig->ep, "peers_lost"), 0);
}
