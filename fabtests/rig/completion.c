#include <fnmatch.h>
#include "endpoint.h"

void rig_check_explained(int err, const char *text)
{
	static const char *const forms[] = { "peer ?*:[0-9]* over @(self|shm|rc|ud|tcp): ?*",
					     "peer ?*:[0-9]*, no link yet: ?*",
					     "peer ?*:[0-9]*: *sender is not in the address vector",
					     "the triggered operation could not start: ?*" };
	/* These have no peer. */
	bool explained = !err || err == FI_ECANCELED || err == FI_ENOMSG;

	for (size_t i = 0; i < RIG_COUNT(forms); i++)
		explained |= !fnmatch(forms[i], text, FNM_EXTMATCH);
	rig_check(explained, "\"%s\" lacks the peer, the link or the cause", text);
}

bool rig_poll(struct rig_ep *ep, struct fi_cq_err_entry *entry)
{
	ssize_t count;

	/* An error entry begins with the fields of every format. */
	*entry = (struct fi_cq_err_entry){ 0 };
	count = fi_cq_read(ep->cq, entry, 1);
	if (count == -FI_EAVAIL) {
		count = fi_cq_readerr(ep->cq, entry, 0);
		rig_check(count != 1 || entry->err > 0, "an error entry holds %d", entry->err);
	}
	if (count == -FI_EAGAIN)
		return false;
	rig_equal(count, 1);
	return true;
}

struct fi_cq_err_entry rig_next_entry(struct rig_ep *ep)
{
	struct fi_cq_err_entry entry;

	rig_wait_for("a completion", !rig_poll(ep, &entry))
		rig_idle();
	return entry;
}

struct fi_cq_err_entry rig_next_outcome(struct rig_ep *ep, const void *context, int err)
{
	struct fi_cq_err_entry entry = rig_next_entry(ep);
	char text[256] = "";

	if (entry.err)
		fi_cq_strerror(ep->cq, entry.prov_errno, entry.err_data, text, sizeof(text));
	rig_check(entry.err == err, "the operation ended with \"%s\" (%s), not \"%s\"",
		  fi_strerror(entry.err), text, fi_strerror(err));
	rig_check(entry.op_context == context, "the entry's context is %p, not %p",
		  entry.op_context, context);
	if (err)
		rig_check_explained(err, text);
	return entry;
}

void rig_next_successes(struct rig_ep *ep, size_t count)
{
	for (size_t i = 0; i < count; i++) {
		int err = rig_next_entry(ep).err;

		rig_check(!err, "entry %zu of %zu is \"%s\"", i, count, fi_strerror(err));
	}
}
