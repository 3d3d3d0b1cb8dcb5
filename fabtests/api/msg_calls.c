/* Each call of fi_msg(3) and fi_tagged(3), at each size, and the path that it takes. */
#include <sys/mman.h>
#include "rig/group.h"

#define TAG UINT64_C(0xfedcba9876543210)
#define DATA UINT64_C(0x8877665544332211)

/* Alternates between a receive that waits for its message and one that finds it waiting. */
static void exchange(struct msg send, struct msg receive, bool unexpected)
{
	uint64_t kept = receiver_count("unexpected");
	struct msg *received = unexpected ? NULL : msg_receive(receive);
	struct msg *sent = msg_send(send);

	if (unexpected) {
		group_flush(0);
		received = msg_receive(receive);
	}
	msg_expect(received, sent);
	rig_equal(receiver_count("unexpected") - kept, unexpected);
	if (send.call != CALL_INJECT && send.call != CALL_INJECT_DATA)
		rig_equal(msg_done(sent).cq.flags, FI_SEND | (send.untagged ? FI_MSG : FI_TAGGED));
}

static void check_calls(bool untagged)
{
	unsigned int turn = 0;

	for (size_t i = 0; i < 2 * (size_t)SIZE_CLASSES; i++) {
		for (enum msg_call call = 0; call < MSG_CALLS; call++) {
			struct msg send = { .call = call, .untagged = untagged, .tag = TAG + i };
			struct msg receive = send;

			send.size = group.sizes[i / 2];
			if (call >= CALL_INJECT &&
			    send.size > group.sender->ep->info->tx_attr->inject_size)
				send.size = group.sender->ep->info->tx_attr->inject_size;
			send.data = DATA + turn;
			send.flags = call == CALL_MSG_VECTOR ? FI_REMOTE_CQ_DATA : 0;
			receive.call = turn++ % CALL_DATA;
			receive.size = send.size + turn % 3;
			rig_note("%zu bytes, send call %d, receive call %d", send.size, call,
				 receive.call);
			exchange(send, receive, i % 2);
		}
	}
}

RIG_TEST(msg_calls, untagged_ones_carry_every_size, .senders = 1)
{
	check_calls(true);
}

RIG_TEST(msg_calls, tagged_ones_carry_every_size, .senders = 1)
{
	check_calls(false);
}

RIG_TEST(msg_calls, truncate_at_every_size_and_leave_the_endpoint_usable, .senders = 1)
{
	unsigned int turn = 0;

	for (size_t i = 1; i < SIZE_CLASSES; i++) {
		size_t size = group.sizes[i];
		const size_t rooms[] = { 0, size / 2, size - 1 };

		for (size_t j = 0; j < 4 * RIG_COUNT(rooms); j++, turn++) {
			struct msg send = { .call = CALL_DATA, .size = size, .tag = TAG };
			struct msg receive = { .size = rooms[j / 4], .tag = TAG };

			send.data = DATA;
			send.untagged = receive.untagged = turn % 5 == 0;
			send.registered = receive.registered = turn % 3 == 0;
			receive.call = j & 2 ? CALL_VECTOR : CALL_PLAIN;
			rig_note("%zu bytes into %zu, case %zu", size, receive.size, j);
			exchange(send, receive, j & 1);
		}
		exchange((struct msg){ .size = size }, (struct msg){ .size = size }, false);
	}
}

static void *map_at(void *address, size_t size)
{
	void *memory = mmap(address, size, PROT_READ | PROT_WRITE,
			    MAP_PRIVATE | MAP_ANONYMOUS | (address ? MAP_FIXED : 0), -1, 0);

	rig_true(memory != MAP_FAILED);
	return memory;
}

/* The buffers stay mapped, so that none is at an address that weft has seen before. */
static void check_path(size_t size, bool registered, const char *receiver_path)
{
	static const char *const paths[] = { "rendezvous_nic", "rendezvous_message",
					     "rendezvous_direct" };
	const char *sender_path = receiver_path ? "send_rendezvous" : "send_eager";
	uint64_t before[] = { receiver_count(paths[0]), receiver_count(paths[1]),
			      receiver_count(paths[2]) };
	uint64_t sends = sender_count(sender_path);
	struct msg send = { .size = size, .registered = registered }, receive = send;

	rig_note("%zu bytes, registered: %d", size, registered);
	send.bytes = map_at(NULL, size + MSG_GUARD);
	receive.bytes = map_at(NULL, size + MSG_GUARD);
	rig_fill(send.bytes, size, size);
	exchange(send, receive, false);
	rig_equal(sender_count(sender_path) - sends, 1);
	for (size_t i = 0; i < RIG_COUNT(paths); i++)
		rig_equal(receiver_count(paths[i]) - before[i],
			  receiver_path && !strcmp(receiver_path, paths[i]));
}

RIG_TEST(msg_calls, go_eagerly_when_small_and_by_the_nic_when_pinned, .senders = 1)
{
	const char *unpinned = group.single_copy ? "rendezvous_direct" : "rendezvous_message";
	const char *readable = group.link == RIG_RC ? "rendezvous_nic" : unpinned;
	/* Without memory windows, even a send with a descriptor gets a pin of its own. */
	uint64_t own_pins = group.link == RIG_RC && rig_on_iwarp();

	check_path(0, false, NULL);
	check_path(group.eager_max, false, NULL);
	check_path(group.rndv_min, false, unpinned);
	check_path(group.rndv_min, true, readable);
	if (group.link != RIG_TCP)
		check_path((256 << 10) - 1, false, unpinned);
	rig_equal(sender_count("transient_pins"), own_pins);
	check_path(256 << 10, false, group.link == RIG_TCP ? NULL : readable);
	check_path((5 << 20) + 3, false, readable);
	rig_equal(sender_count("transient_pins"), group.link == RIG_RC ? 2 + own_pins : 0);
	rig_equal(sender_count("sends_held"), 0);
}

RIG_TEST(msg_calls, take_empty_lists_and_null_buffers, .senders = 1)
{
	const struct sender *sender = group.sender;
	struct msg *first = msg_new_blank((struct msg){ 0 });
	struct msg *second = msg_new_blank((struct msg){ 0 });
	struct msg *sent = msg_new_source((struct msg){ .untagged = true });

	rig_ok(fi_recvv(group.receiver->fid, NULL, NULL, 0, FI_ADDR_UNSPEC, first));
	rig_ok(fi_recv(group.receiver->fid, NULL, 0, NULL, FI_ADDR_UNSPEC, second));
	group_post(fi_inject(sender->ep->fid, NULL, 0, sender->to.addr));
	group_post(fi_sendv(sender->ep->fid, NULL, NULL, 0, sender->to.addr, sent));
	msg_expect(first, sent);
	msg_expect(second, sent);
	msg_done(sent);
}

RIG_TEST(msg_calls, use_the_new_pages_of_a_remapped_buffer, .senders = 1)
{
	char *source = map_at(NULL, MSG_PINNED);
	char *target = map_at(NULL, MSG_PINNED);

	for (size_t i = 3; i < 3 * (size_t)SIZE_CLASSES; i++) {
		size_t size = group.sizes[i / 3];

		rig_note("%zu bytes", size);
		rig_fill(map_at(source, MSG_PINNED), size, i);
		exchange((struct msg){ .size = size, .bytes = source },
			 (struct msg){ .size = size, .bytes = map_at(target, MSG_PINNED) }, false);
	}
	rig_ok(munmap(source, MSG_PINNED));
	rig_ok(munmap(target, MSG_PINNED));
}

RIG_TEST(msg_calls, refuse_bad_arguments_and_give_no_entry, .senders = 1)
{
	const struct fi_info *info = group.receiver->info;
	struct fid_ep *tx = group.sender->ep->fid, *rx = group.receiver->fid;
	fi_addr_t to = group.sender->to.addr;
	size_t too_long = info->tx_attr->inject_size + 1;
	struct msg *refused = msg_new_blank((struct msg){ .size = too_long, .ended = true });
	struct iovec iov[MSG_PIECES + 1] = { { refused->bytes, too_long } };
	struct fi_msg plain = { iov, NULL, 1, to, refused, 0 };
	struct fi_msg_tagged tagged = { iov, NULL, 1, to, 0, 0, refused, 0 };

	rig_equal(info->tx_attr->iov_limit, MSG_PIECES);
	rig_equal(fi_inject(tx, refused->bytes, too_long, to), -FI_EMSGSIZE);
	rig_equal(fi_tinject(tx, refused->bytes, too_long, to, 0), -FI_EMSGSIZE);
	rig_equal(fi_sendmsg(tx, &plain, FI_INJECT), -FI_EMSGSIZE);
	rig_equal(fi_send(tx, iov, info->ep_attr->max_msg_size + 1, NULL, to, refused),
		  -FI_EMSGSIZE);
	rig_equal(fi_send(tx, NULL, 1, NULL, to, refused), -FI_EINVAL);
	rig_equal(fi_send(tx, iov, 1, NULL, to + 100, refused), -FI_EINVAL);
	rig_equal(fi_sendv(tx, iov, NULL, RIG_COUNT(iov), to, refused), -FI_EINVAL);
	rig_equal(fi_sendv(tx, NULL, NULL, 1, to, refused), -FI_EINVAL);
	rig_equal(fi_sendv(tx, NULL, NULL, 2, to, refused), -FI_EINVAL);
	rig_equal(fi_trecvv(rx, iov, NULL, RIG_COUNT(iov), to, 0, 0, refused), -FI_EINVAL);
	rig_equal(fi_recv(rx, NULL, 1, NULL, to, refused), -FI_EINVAL);
	rig_equal(fi_tsendmsg(tx, &tagged, FI_PEEK), -FI_EBADFLAGS);
	rig_equal(fi_sendmsg(tx, &plain, FI_COMMIT_COMPLETE), -FI_EBADFLAGS);
	rig_equal(fi_recvmsg(rx, &plain, FI_PEEK), -FI_EBADFLAGS);
	rig_equal(fi_trecvmsg(rx, &tagged, FI_DISCARD), -FI_EBADFLAGS);
	rig_equal(fi_trecvmsg(rx, &tagged, FI_CLAIM), -FI_EINVAL);
	plain.iov_count = 2;
	rig_equal(fi_recvmsg(rx, &plain, FI_MULTI_RECV), -FI_EINVAL);

	exchange((struct msg){ .size = 8 }, (struct msg){ .size = 8 }, true);
	rig_equal(receiver_count("unexpected"), 1);
}
