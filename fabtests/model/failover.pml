/*
 * Fail-over with a loan outstanding, as docs/rails.md and docs/atomics.md give it. One word's owner has
 * two rails and two peers. The first peer starts on rail 0 as a borrower. A connection may break at any
 * moment, each end stops by itself, and the next one is on either rail or on tcp. Packets may still be
 * executed after their sender has stopped. Each inline names the code that it stands for.
 *
 * Messages are reliable and in order, and may be handled at any time. lending.pml has their replay,
 * the fence behind a recall, and the close of a region.
 *
 * WITHOUT in the environment names one rule to leave out, and CAST one of the casts at the end of
 * this file; fabtests/model/run lists both.
 */
#include "settings.pml"

#define PEERS 2
#define RAILS 2
#define TCP RAILS
#define NOWHERE 3
#define EACH 3		   /* operations of a peer, at most */
#define OWN (PEERS * EACH) /* the owner's, on its own word */
#define ROOM 6

/* The rules. */
bool psn_skips, psn_resends, only_rest, stop_first, trial, rkey_epoch, rkey_ends, needs_qp,
     one_port, dead_before_move, last_borrower, loan_ends, takes_back, stops_peers, loopback_psn;

/* The casts that may play, and what the chosen one allows. */
bool cast_fates, cast_twice, cast_rails, cast_returns, cast_loopback;
byte faults_left, to_post[PEERS];
bool writes;	/* the first operation is a write of two packets */
bool psn_lives; /* else the owner's devices give the first PSN */
bool port_fails;

/* What must never be true. spin names the one that is. */
hidden byte update_lost, update_doubled, deadlock, ledger_is_wrong, needless_error, loan_is_stuck;

/* The ledger. Each atomic adds 1, and a peer's second operation fetches. */
mtype = { UNUSED, ON_NIC, IN_DOUBT, BY_MESSAGE, DONE, UNANSWERED, UNKNOWN };
mtype state[OWN + 1] = UNUSED;
byte applied[OWN + 1]; /* packets */
byte word, updates;
#define is_write(op) (writes && op == 0)
#define packets(op) (is_write(op) -> 2 : 1)
#define fetches(op) (op % EACH == 1)

/* The owner. */
byte lent = 0; /* to that rail */
bool borrows[PEERS], recalled[PEERS];
bool arbiter, nic_busy[RAILS], port_down;

/* Each connection. */
byte rail[PEERS], epoch[PEERS];
bool responds[PEERS] = true;  /* the owner's queue pair is not in the error state */
bool executing[PEERS];	      /* and is in the middle of an atomic */
bool has_qp[PEERS] = true;    /* the owner has not had its qp_stopped event */
bool requests[PEERS] = true;  /* nor has the peer */
bool broken[PEERS];
byte sq_psn[PEERS], rq_psn[PEERS], psn[OWN], doubted[PEERS];

/* Each peer. */
bool has_rkey[PEERS], asking[PEERS];
byte posted[PEERS];

mtype = { ACCESS, ASK, RETURN, REPLY, RKEY, NO_RKEY, RECALL, STOPPED };
chan to_owner[PEERS] = [ROOM] of { mtype, byte, byte }; /* kind, operation, first packet */
chan to_peer[PEERS] = [ROOM + 2] of { mtype, byte, byte };
#define NO_PSN 255

hidden byte i;
#define for_each_op(peer) for (i : peer * EACH .. peer * EACH + EACH - 1)
#define is_at(peer, which) \
	(state[peer * EACH] == which || state[peer * EACH + 1] == which || state[peer * EACH + 2] == which)

inline place(op, packet)
{
	never_be(update_doubled, applied[op] > packet);
	applied[op]++
}

inline add(op, value)
{
	value = word;
	d_step {
		place(op, 0);
		word = value + 1;
		updates++;
		never_be(update_lost, word != updates);
		value = 0
	}
}

/* take_back(), weft_nic_stop_peers() */
inline take_back()
{
	atomic {
		takes_back && (!stops_peers || !nic_busy[lent]) ->
		for (i : 0 .. PEERS - 1) {
			if
			:: stops_peers && rail[i] == lent -> responds[i] = false; broken[i] = true
			:: else
			fi
		};
		lent = NOWHERE
	}
}

/* weft_arbiter_apply(). The port of rail 0 may go down before the loopback's request, or its answer. */
inline apply(op, value)
{
	lock(arbiter);
	if
	:: lent == NOWHERE -> add(op, value)
	:: lent == 0 && port_fails -> port_down = true; take_back(); add(op, value)
	:: atomic { lent < RAILS && !nic_busy[lent] && !(lent == 0 && port_down) -> nic_busy[lent] = true };
		add(op, value);
		nic_busy[lent] = false;
		if
		:: skip
		:: lent == 0 && port_fails ->
			port_down = true;
			take_back();
			if
			:: !loopback_psn -> add(op, value)
			:: else
			fi
		fi
	fi;
	unlock(arbiter)
}

/* close_query(). The caller has seen the arbiter's lock free. */
inline end_borrowing(peer)
{
	if
	:: borrows[peer] && (!borrows[1 - peer] || !last_borrower) -> lent = NOWHERE
	:: else
	fi;
	borrows[peer] = false;
	recalled[peer] = false
}

/* send_rkey(), grant(). An rkey without the loan plays no part. */
inline grant(peer)
{
	if
	:: rail[peer] != TCP && (has_qp[peer] || !needs_qp) && !recalled[peer] &&
	   (lent == rail[peer] || !one_port || (lent == NOWHERE && !(rail[peer] == 0 && port_down))) ->
		lent = (lent == NOWHERE -> rail[peer] : lent);
		borrows[peer] = true;
		to_peer[peer] ! RKEY, epoch[peer], 0
	:: else -> to_peer[peer] ! NO_RKEY, 0, 0
	fi
}

/* note_stop() */
#define told_psn(peer) (psn_lives -> rq_psn[peer] : (trial -> NO_PSN : 0))

/* weft_rc_drain(), and the qp_stopped event at the owner. */
inline owner_stops(peer, value)
{
	if
	:: !stop_first -> value = told_psn(peer)
	:: !dead_before_move -> d_step { !arbiter -> end_borrowing(peer) }
	:: else
	fi;
	d_step { !executing[peer] -> responds[peer] = false };
	d_step {
		!arbiter ->
		if
		:: loan_ends -> end_borrowing(peer)
		:: else
		fi;
		to_peer[peer] ! STOPPED, epoch[peer], (stop_first -> told_psn(peer) : value);
		has_qp[peer] = false;
		value = 0
	}
}

/* The owner's worker for that peer. */
proctype serve(byte peer)
{
	mtype kind;
	byte op, from, value;
end:	do
	:: broken[peer] && has_qp[peer] -> owner_stops(peer, value)
	:: d_step { to_owner[peer] ? [RETURN, _, _] && !arbiter ->
		to_owner[peer] ? RETURN, _, _;
		if
		:: recalled[peer] -> end_borrowing(peer)
		:: else
		fi }
	:: d_step { to_owner[peer] ? [ASK, _, _] && !arbiter -> to_owner[peer] ? ASK, _, _; grant(peer) }
	:: to_owner[peer] ? ACCESS, op, from ->
		if
		:: d_step { is_write(op) -> for (i : from .. 1) { place(op, i) }; skip }
		:: !is_write(op) -> apply(op, value)
		fi;
		d_step { to_peer[peer] ! REPLY, op, 0; op = 0; from = 0 }
	od
}

/* The owner's NIC, for that peer's packets. */
proctype respond(byte peer)
{
	byte op, value;
#define is_next(op) \
	((state[op] == ON_NIC || state[op] == IN_DOUBT && doubted[peer] == epoch[peer]) && \
	 psn[op] <= rq_psn[peer] && rq_psn[peer] < psn[op] + packets(op))
#define next_op (is_next(peer * EACH) -> peer * EACH : (is_next(peer * EACH + 1) -> peer * EACH + 1 : peer * EACH + 2))
#define has_packet (responds[peer] && rq_psn[peer] < sq_psn[peer])
end:	do
	:: d_step { has_packet && is_write(next_op) -> place(0, rq_psn[peer] - psn[0]); rq_psn[peer]++ }
	:: d_step { has_packet && !is_write(next_op) && !nic_busy[rail[peer]] ->
		op = next_op;
		nic_busy[rail[peer]] = true;
		executing[peer] = true };
		add(op, value);
		d_step { rq_psn[peer]++; nic_busy[rail[peer]] = false; executing[peer] = false; op = 0 }
	od
}

/* weft_am_emit() */
inline send(peer, op, from)
{
	if
	:: !asking[peer] && !has_rkey[peer] && rail[peer] != TCP ->
		asking[peer] = true;
		to_owner[peer] ! ASK, 0, 0
	:: else
	fi;
	to_owner[peer] ! ACCESS, op, from;
	state[op] = BY_MESSAGE
}

/* weft_stopped_arrived(), weft_doubt_resolve(), weft_offload_settled() */
inline settle(peer, stop)
{
	for_each_op(peer) {
		if
		:: state[i] != IN_DOUBT
		:: else ->
			if
			:: stop == NO_PSN -> state[i] = UNKNOWN
			:: stop != NO_PSN && (stop >= psn[i] + packets(i) -> psn_skips : !psn_resends) ->
				state[i] = (fetches(i) -> UNANSWERED : DONE)
			:: else -> send(peer, i, (only_rest && stop == psn[i] + 1 && is_write(i)))
			fi;
			psn[i] = 0
		fi
	}
}

/* Each step holds the peer's lock. */
proctype initiate(byte peer)
{
	mtype kind;
	byte first, second;
#define next (peer * EACH + posted[peer])
#define oldest (state[peer * EACH] == ON_NIC -> peer * EACH : (state[peer * EACH + 1] == ON_NIC -> peer * EACH + 1 : peer * EACH + 2))
end:	do
	:: d_step { posted[peer] < to_post[peer] && requests[peer] ->
		if
		:: has_rkey[peer] && rail[peer] != TCP ->
			state[next] = ON_NIC;
			psn[next] = sq_psn[peer];
			sq_psn[peer] = sq_psn[peer] + packets(next)
		:: else -> send(peer, next, 0)
		fi;
		posted[peer]++ }
	/* An acknowledgement. */
	:: d_step { is_at(peer, ON_NIC) && rq_psn[peer] >= psn[oldest] + packets(oldest) && !broken[peer] ->
		psn[oldest] = 0;
		state[oldest] = DONE }
	/* weft_rc_end_failed(), and the qp_stopped event at the peer. */
	:: d_step { broken[peer] && requests[peer] ->
		for_each_op(peer) {
			if
			:: state[i] == ON_NIC -> state[i] = IN_DOUBT; doubted[peer] = epoch[peer]
			:: else
			fi
		};
		requests[peer] = false;
		has_rkey[peer] = has_rkey[peer] && !rkey_ends;
		asking[peer] = false }
	/* A stop comes over a later connection. A return is fenced, or goes over a later one. */
	:: d_step { nempty(to_peer[peer]) &&
		    !(to_peer[peer] ? [STOPPED, eval(epoch[peer]), _]) &&
		    !(to_peer[peer] ? [RECALL, _, _] && (is_at(peer, ON_NIC) || !requests[peer])) ->
		to_peer[peer] ? kind, first, second;
		if
		:: kind == REPLY -> state[first] = DONE
		:: kind == RKEY ->
			has_rkey[peer] = (first == epoch[peer] && requests[peer]) || !rkey_epoch;
			asking[peer] = false
		:: kind == NO_RKEY -> asking[peer] = false
		:: kind == RECALL -> has_rkey[peer] = false; to_owner[peer] ! RETURN, 0, 0
		:: kind == STOPPED -> settle(peer, second)
		:: else
		fi;
		kind = 0; first = 0; second = 0 }
	od
}

/* The connection manager. The owner may have joined a queue pair before, in a handshake that was cut short. */
proctype connect(byte peer)
{
end:	do
	:: d_step { faults_left && !broken[peer] && peer == 0 -> faults_left--; broken[peer] = true }
	:: atomic { broken[peer] && !has_qp[peer] && !requests[peer] ->
		if
		:: rail[peer] = 1
		:: !port_down -> rail[peer] = 0
		:: !cast_twice -> rail[peer] = TCP
		fi;
		if
		:: cast_twice -> to_peer[peer] ! STOPPED, NO_PSN, 0
		:: else
		fi;
		epoch[peer]++;
		sq_psn[peer] = 0;
		rq_psn[peer] = 0;
		responds[peer] = true;
		has_qp[peer] = true;
		requests[peer] = true;
		broken[peer] = false }
	od
}

proctype owner_updates()
{
	byte value;
	apply(OWN, value);
	state[OWN] = DONE
}

/* ask_borrowers(), of the first peer */
proctype owner_recalls()
{
end:	d_step { borrows[0] -> recalled[0] = true; to_peer[0] ! RECALL, 0, 0 }
}

/* Without one of these, the search goes on to a lost update. */
#define worse_follows (!one_port || !last_borrower || !stops_peers)
#define start_owner_updates() state[OWN] = BY_MESSAGE; run owner_updates()

init
{
	byte peer;

	atomic {
		c_code {
			now.cast_fates = plays("fates");
			now.cast_twice = plays("twice");
			now.cast_rails = plays("rails");
			now.cast_returns = plays("returns");
			now.cast_loopback = plays("loopback");
			now.psn_skips = !left_out("psn_skips");
			now.psn_resends = !left_out("psn_resends");
			now.only_rest = !left_out("only_rest");
			now.stop_first = !left_out("stop_first");
			now.trial = !left_out("trial");
			now.rkey_epoch = !left_out("rkey_epoch");
			now.rkey_ends = !left_out("rkey_ends");
			now.needs_qp = !left_out("needs_qp");
			now.one_port = !left_out("one_port");
			now.dead_before_move = !left_out("dead_before_move");
			now.last_borrower = !left_out("last_borrower");
			now.loan_ends = !left_out("loan_ends");
			now.takes_back = !left_out("takes_back");
			now.stops_peers = !left_out("stops_peers");
			now.loopback_psn = !left_out("loopback_psn");
		};
		borrows[0] = true;
		has_rkey[0] = true;
		psn_lives = true;
		faults_left = 1;
		if
		:: cast_fates ->
			to_post[0] = 3; writes = true; start_owner_updates();
			if
			:: psn_lives = false
			:: skip
			fi
		:: cast_twice -> to_post[0] = 2; faults_left = 2; start_owner_updates()
		:: cast_rails ->
			to_post[0] = 1; to_post[1] = 2;
			if
			:: rail[1] = 1
			:: borrows[1] = true; has_rkey[1] = true
			fi
		:: cast_returns -> to_post[0] = 1; to_post[1] = 2; rail[1] = 1; run owner_recalls()
		:: cast_loopback -> to_post[0] = 2; faults_left = 0; port_fails = true; start_owner_updates()
		fi;
		cast_fates = false; cast_rails = false; cast_returns = false; cast_loopback = false;
		cast_twice = (faults_left == 2);
		for (peer : 0 .. PEERS - 1) {
			if
			:: to_post[peer] -> run serve(peer); run respond(peer); run initiate(peer); run connect(peer)
			:: else -> rail[peer] = TCP
			fi
		}
	}

	/* Nothing can move any more. */
	timeout;
	d_step {
		for (i : 0 .. OWN) {
			never_be(deadlock, state[i] == ON_NIC || state[i] == IN_DOUBT || state[i] == BY_MESSAGE);
			never_be(needless_error, state[i] == UNKNOWN && psn_lives);
			never_be(ledger_is_wrong, (state[i] == DONE || state[i] == UNANSWERED) && applied[i] != packets(i))
		};
		/* Whoever keeps the loan from moving can use it. */
		for (i : 0 .. PEERS - 1) {
			never_be(deadlock, posted[i] < to_post[i]);
			never_be(loan_is_stuck, borrows[i] && (!has_rkey[i] || lent != rail[i]) && !worse_follows)
		};
		never_be(loan_is_stuck, lent != NOWHERE && !borrows[0] && !borrows[1] && !worse_follows)
	}
}
