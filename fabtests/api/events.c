/* Event queues. */
#include <poll.h>
#include "rig/rig.h"

static struct fid_eq *eq_open(struct rig *rig)
{
	struct fi_eq_attr attr = { .flags = FI_WRITE, .wait_obj = FI_WAIT_FD };
	struct fid_eq *eq;

	rig_ok(fi_eq_open(rig->ep.fabric, &attr, &eq, NULL));
	return eq;
}

static struct fi_eq_entry next_event(struct fid_eq *eq, uint32_t expected, uint64_t flags)
{
	struct fi_eq_entry entry;
	uint32_t kind;

	rig_equal(RIG_HERE(fi_eq_sread(eq, &kind, &entry, sizeof(entry), -1, flags)),
		  sizeof(entry));
	rig_equal(kind, expected);
	return entry;
}

RIG_TEST(events, come_back_in_order_and_show_on_the_descriptor, .ranks = 1)
{
	struct fid_eq *eq = eq_open(rig);
	struct pollfd watched = { .events = POLLIN };
	struct fi_eq_entry entry = { 0 };
	struct fid *fid = &eq->fid;
	uint32_t kind;

	rig_ok(fi_control(fid, FI_GETWAIT, &watched.fd));
	rig_ok(fi_trywait(rig->ep.fabric, &fid, 1));
	rig_equal(poll(&watched, 1, 0), 0);
	for (entry.data = 0; entry.data < 100; entry.data++)
		rig_equal(fi_eq_write(eq, FI_NOTIFY, &entry, sizeof(entry), 0), sizeof(entry));
	rig_equal(poll(&watched, 1, 0), 1);
	rig_equal(fi_trywait(rig->ep.fabric, &fid, 1), -FI_EAGAIN);
	rig_equal(fi_eq_read(eq, &kind, &entry, 1, 0), -FI_ETOOSMALL);

	for (uint64_t i = 0; i < 100; i++) {
		rig_equal(next_event(eq, FI_NOTIFY, FI_PEEK).data, i);
		rig_equal(next_event(eq, FI_NOTIFY, 0).data, i);
	}
	rig_equal(fi_eq_sread(eq, &kind, &entry, sizeof(entry), 2, 0), -FI_EAGAIN);
	rig_ok(fi_trywait(rig->ep.fabric, &fid, 1));
	rig_equal(poll(&watched, 1, 0), 0);
	close_fid(eq);
}

RIG_TEST(events, tell_of_an_insertion_after_each_of_its_failures, .ranks = 1)
{
	struct fi_av_attr attr = { .flags = FI_EVENT };
	struct fi_eq_err_entry error = { 0 };
	char names[2 * RIG_NAME_MAX] = "";
	struct fid_eq *eq = eq_open(rig);
	struct fi_eq_entry entry;
	fi_addr_t addrs[2];
	struct fid_av *av;
	uint32_t kind;

	memcpy(names, rig->ep.name, rig->ep.name_size);
	rig_ok(fi_av_open(rig->ep.domain, &attr, &av, NULL));
	rig_equal(fi_av_insert(av, names, 2, addrs, 0, names), -FI_ENOEQ);
	rig_ok(fi_av_bind(av, &eq->fid, 0));
	rig_ok(fi_av_insert(av, names, 2, addrs, 0, names));

	rig_equal(fi_eq_sread(eq, &kind, &entry, sizeof(entry), -1, 0), -FI_EAVAIL);
	rig_equal(fi_eq_readerr(eq, &error, 0), sizeof(error));
	rig_true(error.context == names && error.data == 1 && error.err == FI_EADDRNOTAVAIL);
	rig_true(strstr(fi_eq_strerror(eq, error.prov_errno, error.err_data, NULL, 0),
			"address 1 of the insertion is malformed"));
	entry = next_event(eq, FI_AV_COMPLETE, 0);
	rig_true(entry.fid == &av->fid && entry.context == names && entry.data == 1);
	rig_true(addrs[0] == 0 && addrs[1] == FI_ADDR_NOTAVAIL);

	rig_equal(fi_close(&eq->fid), -FI_EBUSY);
	close_fid(av);
	close_fid(eq);
}

RIG_TEST(events, name_the_peer_of_a_failed_insertion_within_the_buffer_given, .ranks = 1)
{
	static const char expected[] = "peer 127.0.0.9:0: an address needs a host and a port";
	struct fi_av_attr attr = { .flags = FI_EVENT };
	struct fid_eq *eq = eq_open(rig);
	char data[sizeof(expected)], text[sizeof(expected)];
	struct fid_av *av;

	rig_ok(fi_av_open(rig->ep.domain, &attr, &av, NULL));
	rig_ok(fi_av_bind(av, &eq->fid, 0));
	rig_ok(fi_av_insertsvc(av, "127.0.0.9", "0", NULL, 0, NULL));
	for (size_t size = 1; size <= sizeof(data); size++) {
		struct fi_eq_err_entry error = { .err_data = data, .err_data_size = size };

		rig_equal(fi_eq_readerr(eq, &error, FI_PEEK), sizeof(error));
		rig_true(error.err_data == data && error.err_data_size == size);
		rig_true(fi_eq_strerror(eq, error.prov_errno, data, text, sizeof(text)) == text);
		rig_true(strlen(text) == size - 1 && !strncmp(text, expected, size - 1));
	}
	close_fid(av);
	close_fid(eq);
}
