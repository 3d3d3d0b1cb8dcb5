/*
 * One word, its owner, an rc borrower and a message peer: lending, loopback, recall, reconnection
 * and the close of a region, as docs/wire.md and docs/atomics.md give them. Each inline
 * names the code that it stands for.
 *
 * Every operation adds 1. The CPU and the NIC each read and then write, so they can lose each
 * other's update. The owner closes its region, registers the same memory under the same key, closes
 * that, and frees the memory. The queue pair breaks at every refusal, and once more at any moment.
 *
 * The device does not tell its PSN; failover.pml has one that does, and several rails.
 *
 * The owner recalls at any moment, so the counting that decides when needs no model.
 *
 * WITHOUT in the environment names one rule to leave out, and CAST one of the casts at the end of
 * this file; fabtests/model/run lists both.
 */
#include "settings.pml"

#define BORROWED 3 /* the borrower's operations: the first asks, so two can be on the NIC */
#define PEERS BORROWED	    /* the message peer's operation */
#define OWN (BORROWED + 1)  /* the owner's, on its own word */
#define OPS (BORROWED + 2)
#define REGISTRATIONS 2
#define RECALLS 2
#define ROOM (BORROWED + REGISTRATIONS + RECALLS)

/* The rules. */
bool loopback, lending_lock, unpin_first, close_lock, close_wait, new_iova, no_replay, numbering,
     resending, fallback, recall_wait, fence, recall_bars, epochs, close_keeps, dead_first;

/* The casts that may play, and what the chosen one allows. */
bool cast_everyone, cast_updates, cast_offloads, cast_recalls, cast_mended_recall, cast_loss;
byte faults_most, recalls_left;
bool pleads; /* each add that goes as a message asks for the loan */

/* What must never be true. spin names the one that is. */
hidden byte update_lost, update_doubled, access_after_close, error_without_fault, deadlock,
	    ledger_is_wrong;

/* The ledger. */
mtype = { UNUSED, WAITING, DONE, REFUSED, UNKNOWN };
mtype outcome[OPS] = UNUSED;
byte word, updates, faults;
bool applied[OPS], freed;

/* The owner. Registrations count from 1, and 0 is none. */
byte listed;	 /* in the space's table */
byte pinned;	 /* known to the NIC, by its iova */
bool lent, told; /* the loan is active; the borrower holds a description */
bool borrows;	 /* the borrower may be using the loan */
byte recalled;	 /* the epoch of the recall that it has not answered, or 0 */
byte withdrawals;
bool arbiter;	   /* the lock of the word's page */
bool transport[2]; /* the owner locks of the borrower's and the peer's lanes */
bool nic_busy;	   /* with a read-modify-write */
mtype offload = DONE; /* an atomic of the owner's on the borrower's memory */

/* The borrower. */
byte known; /* the iova in its description, with the loan */
bool asked;
byte posted, to_post;

/* The connection. A send queue holds requests until they are acknowledged. */
mtype = { ADD, ASK, RELEASE, REPAY, NIC_ADD, REPLY, NO_KEY, DESCRIPTION, WITHDRAW, RECALL };
chan send_queue = [ROOM] of { mtype, byte, byte }; /* the borrower's: kind, operation, iova */
chan unconfirmed = [ROOM] of { mtype, byte };
chan again = [BORROWED] of { byte }; /* what the NIC did not do; it follows the unconfirmed */
chan to_owner = [ROOM] of { mtype, byte };
chan to_borrower = [2 * ROOM] of { mtype, byte };
bool broken, dead;
bool refusal; /* the first failure was the NIC refusing the oldest request */
bool arrived; /* the oldest request is a message that has arrived, unacknowledged */

inline store(op, value)
{
	d_step {
		never_be(access_after_close, freed);
		never_be(update_doubled, applied[op]);
		applied[op] = true;
		word = value + 1;
		updates++;
		never_be(update_lost, word != updates);
		value = 0
	}
}

inline cpu_add(op, value)
{
	value = word;
	store(op, value)
}

/* The caller has taken nic_busy: the NIC is atomic with itself alone. */
inline nic_add(op, value)
{
	cpu_add(op, value);
	unlock(nic_busy)
}

/* weft_arbiter_apply() */
inline apply(op, value)
{
	lock(arbiter);
	if
	:: lent && loopback ->
		lock(nic_busy);
		nic_add(op, value)
	:: else -> cpu_add(op, value)
	fi;
	unlock(arbiter)
}

/* weft_describe(), weft_loan_grant() */
inline describe(region)
{
	if
	:: atomic { (!recalled || !recall_bars) && (!arbiter || !lending_lock || lent) ->
		lent = true;
		told = true;
		borrows = true;
		to_borrower ! DESCRIPTION, (new_iova -> region : 1) }
	:: recalled && recall_bars
	fi
}

/* weft_arbiter_hold(), when the last borrower is out. */
inline hold()
{
	atomic { !arbiter -> lent = false; borrows = false; recalled = 0 }
}

/* weft_access_arrived(), weft_release_arrived(), weft_repay_arrived() */
inline owner_hears(kind, op, region, value)
{
	if
	:: kind == RELEASE -> withdrawals = (withdrawals -> withdrawals - 1 : 0)
	:: kind == REPAY ->
		if
		:: recalled && (op == recalled || !epochs) -> hold()
		:: else
		fi
	:: (kind == ADD || kind == ASK) && !region -> to_borrower ! NO_KEY, op
	:: else ->
		if
		:: kind == ASK -> describe(region)
		:: else
		fi;
		apply(op, value);
		to_borrower ! REPLY, op
	fi
}

/* Whichever thread makes progress on the borrower's lane. */
proctype serve_borrower()
{
	mtype kind;
	byte op, region, value;
end:	do
	:: atomic { !transport[0] && !dead && nempty(to_owner) ->
		transport[0] = true;
		to_owner ? kind, op;
		region = listed };
		owner_hears(kind, op, region, value);
		d_step { unlock(transport[0]); kind = 0; op = 0; region = 0 }
	od
}

/* A peer on tcp, shm or ud, as its lane at the owner sees it. */
proctype serve_peer()
{
	byte value;
	lock(transport[1]);
	if
	:: listed ->
		apply(PEERS, value);
		d_step { outcome[PEERS] = DONE; unlock(transport[1]) }
	:: else -> d_step { outcome[PEERS] = REFUSED; unlock(transport[1]) }
	fi
}

/* weft_region_close(): withdraw(), weft_await_offloads(), weft_arbiter_unpin() */
inline close_region()
{
	listed = 0;
	atomic {
		!transport[0] || !close_lock ->
		if
		:: told -> told = false; withdrawals++; to_borrower ! WITHDRAW, 0
		:: else
		fi;
		lent = lent && close_keeps;
		borrows = false;
		recalled = 0
	};
	!withdrawals || offload != WAITING || !close_wait;
	!transport[1] || !close_lock;

	lock(arbiter);
	if
	:: unpin_first ->
		/* ibv_dereg_mr waits for an access that has begun. */
		atomic { !nic_busy -> pinned = 0 };
		d_step { lent = false; unlock(arbiter) }
	:: else ->
		d_step { lent = false; unlock(arbiter) };
		atomic { !nic_busy -> pinned = 0 }
	fi
}

/* The application. It may update its word whenever the memory is there, through any region. */
proctype owner()
{
	byte registrations = 1;
	do
	:: close_region();
		if
		:: registrations == REGISTRATIONS -> break
		:: else -> d_step {
			registrations++;
			listed = registrations;
			pinned = (new_iova -> registrations : 1) }
		fi
	od;
	atomic { outcome[OWN] != WAITING -> freed = true }
}

proctype owner_updates()
{
	byte value;
	apply(OWN, value);
	outcome[OWN] = DONE
}

/* weft_recalls_send() */
proctype owner_recalls()
{
end:	do
	:: d_step { recalls_left && borrows && !recalled && !transport[0] ->
		recalled = recalls_left;
		recalls_left--;
		lent = recall_wait;
		to_borrower ! RECALL, recalled }
	od
}

/* weft_channels_reap(), weft_loans_forget_peer(). The borrower does not know, and goes on. */
proctype owner_gives_up()
{
end:	atomic { borrows && !transport[0] -> transport[0] = true };
	if
	:: dead_first -> atomic { !nic_busy -> dead = true }; hold()
	:: else -> hold(); atomic { !nic_busy -> dead = true }
	fi;
	unlock(transport[0])
}

/* weft_peer_may_offload(). It ends well unless the queue pair breaks first; see mend(). */
proctype owner_offloads()
{
end:	atomic { !withdrawals && !broken && !transport[0] -> offload = WAITING };
	atomic { !broken || offload != WAITING -> offload = DONE }
}

/* weft_description_arrived(), weft_withdraw_arrived(), weft_recall_arrived(), weft_reply_arrived() */
inline borrower_hears(kind, value)
{
	if
	:: kind == DESCRIPTION -> known = (asked || pleads -> value : 0)
	:: kind == RECALL -> known = 0; send_queue ! REPAY, value, 0
	:: kind == WITHDRAW -> known = 0; asked = false; send_queue ! RELEASE, 0, 0
	:: kind == REPLY -> outcome[value] = DONE
	:: kind == NO_KEY -> outcome[value] = REFUSED; asked = (known && !pleads)
	fi
}

/* weft_description_wanted() */
inline send_add(op)
{
	send_queue ! (asked -> ADD : ASK), op, 0;
	asked = !pleads
}

/* Each step holds the borrower's owner lock. */
proctype borrower()
{
	mtype kind;
	byte value;
end:	do
	:: d_step { posted < to_post && !broken ->
		if
		:: known -> send_queue ! NIC_ADD, posted, known
		:: else -> send_add(posted)
		fi;
		outcome[posted] = WAITING;
		posted++ }
	:: d_step { nempty(to_borrower) ->
		to_borrower ? kind, value;
		borrower_hears(kind, value);
		kind = 0; value = 0 }
	od
}

/* retire_failed(), fall_back(), and then confirm() and weft_rc_start() on a new queue pair. */
inline mend(kind, op, iova)
{
	if
	:: offload == WAITING ->
		offload = UNKNOWN;
		never_be(error_without_fault, !faults)
	:: else
	fi;
	/* The qp_stopped event. */
	known = 0;
	asked = false;
	do
	:: to_borrower ?? [DESCRIPTION, _] -> to_borrower ?? DESCRIPTION, _
	:: else -> break
	od;
	lent = lent && !borrows;
	borrows = false;
	recalled = 0;
	do
	:: send_queue ? kind, op, iova ->
		if
		:: kind == NIC_ADD ->
			if
			:: (refusal && fallback) || !no_replay -> again ! op
			:: else ->
				outcome[op] = UNKNOWN;
				never_be(error_without_fault, !faults)
			fi
		:: kind != NIC_ADD && ((arrived && numbering) || !resending) -> skip
		:: else -> unconfirmed ! kind, op
		fi;
		arrived = false
	:: empty(send_queue) -> break
	od;
	do
	:: unconfirmed ? kind, op -> send_queue ! kind, op, 0
	:: empty(unconfirmed) -> break
	od;
	do
	:: again ? op -> send_add(op)
	:: empty(again) -> break
	od;
	broken = false;
	refusal = false;
	kind = 0; op = 0; iova = 0
}

/* The oldest request has taken effect. Its acknowledgement comes back, or the queue pair breaks. */
inline acknowledge(kind, op, iova)
{
	if
	:: send_queue ? kind, op, iova;
		if
		:: kind == NIC_ADD -> outcome[op] = DONE
		:: else
		fi
	:: faults < faults_most -> faults++; broken = true; arrived = (kind != NIC_ADD)
	fi;
	kind = 0; op = 0; iova = 0
}

/* The queue pair, and the owner's NIC as its responder: in order, and no further than a refusal. */
proctype connection()
{
	mtype kind;
	byte op, iova, value;
end:	do
	:: d_step { broken && !transport[0] && !arbiter -> mend(kind, op, iova) }
	:: d_step { !broken && faults < faults_most && (len(send_queue) || offload == WAITING) ->
		faults++; broken = true }
	:: atomic { !broken && !dead && len(send_queue) && !send_queue ? [NIC_ADD, _, _] ->
		send_queue ? <kind, op, iova>;
		to_owner ! kind, op;
		acknowledge(kind, op, iova) }
	:: atomic { !fence && send_queue ? [NIC_ADD, _, _] && send_queue ?? [REPAY, _, _] ->
		send_queue ?? REPAY, op, _;
		to_owner ! REPAY, op;
		op = 0 }
	:: atomic { !broken && !dead && !nic_busy && send_queue ? [NIC_ADD, _, _] ->
		send_queue ? <kind, op, iova>;
		if
		:: iova == pinned -> nic_busy = true
		:: else -> broken = true; refusal = true; kind = 0; op = 0; iova = 0; goto end
		fi };
		nic_add(op, value);
		atomic { acknowledge(kind, op, iova) }
	od
}

#define start_owner_updates() outcome[OWN] = WAITING; run owner_updates()
#define start_peer() outcome[PEERS] = WAITING; run serve_peer()

init
{
	byte op;

	atomic {
		c_code {
			now.cast_everyone = plays("everyone");
			now.cast_updates = plays("updates");
			now.cast_offloads = plays("offloads");
			now.cast_recalls = plays("recalls");
			now.cast_mended_recall = plays("mended_recall");
			now.cast_loss = plays("loss");
			now.loopback = !left_out("loopback");
			now.lending_lock = !left_out("lending_lock");
			now.unpin_first = !left_out("unpin_first");
			now.close_lock = !left_out("close_lock");
			now.close_wait = !left_out("close_wait");
			now.new_iova = !left_out("new_iova");
			now.no_replay = !left_out("no_replay");
			now.numbering = !left_out("numbering");
			now.resending = !left_out("resending");
			now.fallback = !left_out("fallback");
			now.recall_wait = !left_out("recall_wait");
			now.fence = !left_out("fence");
			now.recall_bars = !left_out("recall_bars");
			now.epochs = !left_out("epochs");
			now.close_keeps = !left_out("close_keeps");
			now.dead_first = !left_out("dead_first");
		};
		listed = 1;
		pinned = 1;
		run owner();
		/* All at once takes far longer. The other casts have what each rule is about. */
		if
		:: cast_everyone ->
			to_post = BORROWED; faults_most = 1; recalls_left = 1;
			start_owner_updates(); start_peer(); run owner_offloads(); run owner_recalls()
		:: cast_updates ->
			to_post = BORROWED - 1; faults_most = 1; start_owner_updates(); start_peer()
		:: cast_offloads ->
			to_post = BORROWED; faults_most = 1; run owner_offloads()
		:: cast_recalls ->
			to_post = BORROWED; recalls_left = RECALLS; pleads = true;
			start_owner_updates(); run owner_recalls()
		:: cast_mended_recall ->
			to_post = BORROWED - 1; faults_most = 1; recalls_left = 1; pleads = true;
			start_owner_updates(); run owner_recalls()
		:: cast_loss ->
			to_post = BORROWED - 1; start_owner_updates(); run owner_gives_up()
		fi;
		run serve_borrower();
		run borrower();
		run connection()
	}

	/* Nothing can move any more. */
	timeout;
	d_step {
		never_be(deadlock, !freed || posted < to_post || (withdrawals && !dead) || offload == WAITING);
		for (op : (dead -> BORROWED : 0) .. OPS - 1) {
			never_be(deadlock, outcome[op] == WAITING);
			never_be(ledger_is_wrong, outcome[op] != UNKNOWN && applied[op] != (outcome[op] == DONE))
		}
		skip
	}
}
