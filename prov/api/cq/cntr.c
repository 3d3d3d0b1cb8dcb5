#include <stdlib.h>
#include <weft/base/alloc.h>
#include "cntr.h"
#include "bindings.h"
#include "wait_set.h"

struct sleeper {
	struct weft_counter *counter;
	uint64_t threshold, errors;
};

static struct weft_cntr *cntr_from(struct fid_cntr *fid)
{
	return weft_container(fid, struct weft_cntr, fid);
}

static uint64_t cntr_read(struct fid_cntr *fid)
{
	struct weft_counter *counter = &cntr_from(fid)->counter;

	weft_wait_progress(&counter->wait);
	return atomic_load(&counter->successes);
}

static uint64_t learn_errors(struct weft_cntr *cntr)
{
	uint64_t errors = atomic_load(&cntr->counter.errors);

	store_relaxed(&cntr->errors_known, errors);
	return errors;
}

static uint64_t cntr_readerr(struct fid_cntr *fid)
{
	struct weft_cntr *cntr = cntr_from(fid);

	weft_wait_progress(&cntr->counter.wait);
	return learn_errors(cntr);
}

static int notify(struct weft_cntr *cntr)
{
	struct weft_triggers *triggers = &cntr->domain->triggers;

	weft_counter_changed(&cntr->counter);
	weft_triggers_progress(triggers);
	return 0;
}

static int cntr_add(struct fid_cntr *fid, uint64_t value)
{
	atomic_fetch_add(&cntr_from(fid)->counter.successes, value);
	return notify(cntr_from(fid));
}

static int cntr_set(struct fid_cntr *fid, uint64_t value)
{
	weft_triggers_reset(&cntr_from(fid)->counter, &cntr_from(fid)->counter.successes, value);
	return notify(cntr_from(fid));
}

static int cntr_adderr(struct fid_cntr *fid, uint64_t value)
{
	atomic_fetch_add(&cntr_from(fid)->counter.errors, value);
	learn_errors(cntr_from(fid));
	return notify(cntr_from(fid));
}

static int cntr_seterr(struct fid_cntr *fid, uint64_t value)
{
	weft_triggers_reset(&cntr_from(fid)->counter, &cntr_from(fid)->counter.errors, value);
	learn_errors(cntr_from(fid));
	return notify(cntr_from(fid));
}

static bool is_reached(const struct sleeper *sleeper)
{
	return atomic_load(&sleeper->counter->successes) >= sleeper->threshold;
}

static bool has_failed(const struct sleeper *sleeper)
{
	return atomic_load(&sleeper->counter->errors) != sleeper->errors;
}

static bool should_wake(void *sleeper)
{
	return is_reached(sleeper) || has_failed(sleeper);
}

/*
 * An error that the application has not learnt of ends the wait even if it came before the call:
 * the service thread may fail an operation as soon as it is posted.
 */
static int cntr_wait(struct fid_cntr *fid, uint64_t threshold, int timeout)
{
	struct weft_cntr *cntr = cntr_from(fid);
	struct sleeper sleeper = { &cntr->counter, threshold, load_relaxed(&cntr->errors_known) };
	uint64_t deadline;
	int err;

	weft_wait_progress(&cntr->counter.wait);
	if (is_reached(&sleeper))
		return 0;

	deadline = weft_deadline(timeout);
	do
		err = weft_wait_until(&cntr->counter.wait, should_wake, &sleeper, deadline);
	while (err == -FI_EINTR);
	if (err || is_reached(&sleeper) || !has_failed(&sleeper))
		return err;
	learn_errors(cntr);
	return -FI_EAVAIL;
}

/* Detaches from the workers of the bindings before end, which may be NULL. */
static void detach_from_domain(struct weft_cntr *cntr, const struct weft_bindings *end)
{
	struct weft_bindings *bindings;

	weft_list_for_each(bindings, &cntr->domain->running, node) {
		if (bindings == end)
			break;
		weft_worker_detach(bindings->worker, &cntr->counter.wait);
	}
	weft_list_remove(&cntr->node);
}

int weft_cntr_progress_all(struct weft_cntr *cntr)
{
	struct weft_bindings *bindings;

	if (weft_list_linked(&cntr->node))
		return 0;
	weft_list_for_each(bindings, &cntr->domain->running, node) {
		int err = weft_worker_attach(bindings->worker, &cntr->counter.wait);

		if (err) {
			detach_from_domain(cntr, bindings);
			return err;
		}
	}
	weft_list_add_tail(&cntr->domain->domain_counters, &cntr->node);
	return 0;
}

static int cntr_close(struct fid *fid)
{
	struct weft_cntr *cntr = weft_cntr_of(fid);
	struct weft_domain *domain = cntr->domain;

	/* In this order: a trigger that has just counted here is a user until its callback has returned. */
	if (weft_triggers_pending(&cntr->counter) || cntr->users)
		return -FI_EBUSY;

	pthread_mutex_lock(&domain->lock);
	if (weft_list_linked(&cntr->node))
		detach_from_domain(cntr, NULL);
	pthread_mutex_unlock(&domain->lock);
	weft_counter_fini(&cntr->counter);
	free(cntr);
	domain->users--;
	return 0;
}

/* A counter has no operation flags, and may not be given any. */
static int cntr_control(struct fid *fid, int command, void *argument)
{
	uint64_t *flags = argument;

	if (command != FI_GETOPSFLAG && command != FI_SETOPSFLAG)
		return weft_wait_control(&weft_cntr_of(fid)->counter.wait, command, argument);
	if (!flags)
		return -FI_EINVAL;
	if (command == FI_GETOPSFLAG)
		*flags = 0;
	return *flags ? -FI_EBADFLAGS : 0;
}

static struct fi_ops fid_ops =
	WEFT_FID_OPS(cntr_close, weft_no_bind, cntr_control, weft_no_ops_open);

static struct fi_ops_cntr cntr_ops = {
	.size = sizeof(struct fi_ops_cntr),
	.read = cntr_read,
	.readerr = cntr_readerr,
	.add = cntr_add,
	.set = cntr_set,
	.wait = cntr_wait,
	.adderr = cntr_adderr,
	.seterr = cntr_seterr,
};

int weft_cntr_open(struct fid_domain *domain, struct fi_cntr_attr *attr, struct fid_cntr **opened,
		   void *context)
{
	static const struct fi_cntr_attr defaults;
	const struct fi_cntr_attr *wanted = attr ? attr : &defaults;
	struct weft_cntr *cntr;
	int err;

	if (!opened)
		return -FI_EINVAL;
	if (wanted->events != FI_CNTR_EVENTS_COMP)
		return wanted->events == FI_CNTR_EVENTS_BYTES ? -FI_ENOSYS : -FI_EINVAL;
	if (wanted->flags)
		return -FI_EBADFLAGS;
	cntr = weft_calloc(1, sizeof(*cntr));
	if (!cntr)
		return -FI_ENOMEM;

	cntr->domain = weft_domain(domain);
	weft_counter_init(&cntr->counter, &cntr->domain->triggers);
	err = weft_wait_choose(&cntr->counter.wait, wanted->wait_obj, wanted->wait_set);
	if (err) {
		free(cntr);
		return err;
	}
	cntr->fid.fid = weft_fid(FI_CLASS_CNTR, context, &fid_ops);
	cntr->fid.ops = &cntr_ops;
	weft_list_init(&cntr->node);
	cntr->domain->users++;
	*opened = &cntr->fid;
	return 0;
}
