#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <weft/base/alloc.h>
#include "eq.h"
#include "wait_set.h"

#define EVENT_BYTES_MAX 65536

enum {
	/* A read polls so many sources, and the next read the next ones. */
	SOURCES_PER_READ = 4
};

/* What an event and a failure start with. */
struct weft_eq_slot {
	struct weft_list node;
	struct weft_list of_object;
	struct fi_eq_cm_entry *connection; /* the bytes of a connection event; else NULL */
};

struct event {
	struct weft_eq_slot slot;
	uint32_t kind;
	size_t length;
	char bytes[];
};

struct failure {
	struct weft_eq_slot slot;
	struct fi_eq_entry entry;
	int error;
	size_t data_size;
	char text[WEFT_DETAIL_MAX], data[WEFT_DETAIL_MAX];
};

struct source {
	struct weft_list node;
	weft_eq_progress_fn *progress;
	void *object;
	size_t additions;
};

_Static_assert(sizeof(struct event) + sizeof(struct fi_eq_cm_entry) + WEFT_PRIVATE_DATA_MAX <=
			       sizeof(struct failure) &&
		       WEFT_PRIVATE_DATA_MAX <= WEFT_DETAIL_MAX,
	       "a slot holds an event or an error, with all private data");

static struct weft_eq *eq_from(struct fid_eq *fid)
{
	return weft_container(fid, struct weft_eq, fid);
}

static void append(struct weft_eq *eq, struct weft_list *list, struct weft_eq_slot *slot,
		   struct weft_list *unread)
{
	weft_list_init(&slot->of_object);
	weft_lock(&eq->lock);
	weft_list_add_tail(list, &slot->node);
	if (unread)
		weft_list_add_tail(unread, &slot->of_object);
	weft_unlock(&eq->lock);
	weft_wait_wake(&eq->wait);
}

static void discard(struct weft_eq_slot *slot)
{
	weft_list_remove(&slot->node);
	weft_list_remove(&slot->of_object);
	free(slot);
}

static int enqueue(struct weft_eq *eq, uint32_t kind, const void *bytes, size_t length)
{
	struct event *event = weft_malloc(sizeof(*event) + length);

	if (!event)
		return -FI_ENOMEM;
	*event = (struct event){ .kind = kind, .length = length };
	if (length)
		memcpy(event->bytes, bytes, length);
	append(eq, &eq->events, &event->slot, NULL);
	return 0;
}

int weft_eq_post(struct weft_eq *eq, uint32_t kind, const struct fi_eq_entry *entry)
{
	return enqueue(eq, kind, entry, sizeof(*entry));
}

struct weft_eq_slot *weft_eq_slot(void)
{
	return weft_malloc(sizeof(struct failure));
}

void weft_eq_post_connection(struct weft_eq *eq, struct weft_list *unread,
			     struct weft_eq_slot *slot, uint32_t kind,
			     const struct fi_eq_cm_entry *entry,
			     const struct weft_private_data *private_data)
{
	struct event *event = (struct event *)slot;
	size_t length = private_data ? private_data->length : 0;

	*event = (struct event){ .kind = kind, .length = sizeof(*entry) + length };
	slot->connection = memcpy(event->bytes, entry, sizeof(*entry));
	if (length)
		memcpy(event->bytes + sizeof(*entry), private_data->bytes, length);
	append(eq, kind == FI_CONNREQ ? &eq->requests : &eq->events, slot, unread);
}

void weft_eq_post_error_in(struct weft_eq *eq, struct weft_list *unread, struct weft_eq_slot *slot,
			   const struct fi_eq_entry *entry, const struct weft_eq_error *error)
{
	struct failure *failure = (struct failure *)slot;

	slot->connection = NULL;
	failure->entry = *entry;
	failure->error = error->error;
	failure->data_size = weft_min(error->data_size, sizeof(failure->data));
	if (failure->data_size)
		memcpy(failure->data, error->data, failure->data_size);
	weft_copy_text(error->text, failure->text, sizeof(failure->text));
	append(eq, &eq->errors, slot, unread);
}

int weft_eq_post_error(struct weft_eq *eq, const struct fi_eq_entry *entry,
		       const struct weft_eq_error *error)
{
	struct weft_eq_slot *slot = weft_eq_slot();

	if (!slot)
		return -FI_ENOMEM;
	weft_eq_post_error_in(eq, NULL, slot, entry, error);
	return 0;
}

void weft_eq_forget(struct weft_eq *eq, struct weft_list *unread)
{
	struct weft_eq_slot *slot;

	weft_lock(&eq->lock);
	while ((slot = weft_list_pop(unread, struct weft_eq_slot, of_object))) {
		if (slot->connection)
			fi_freeinfo(slot->connection->info);
		discard(slot);
	}
	weft_unlock(&eq->lock);
}

static struct source *find_source(struct weft_eq *eq, const void *object)
{
	struct source *source;

	weft_list_for_each(source, &eq->sources, node) {
		if (source->object == object)
			break;
	}
	return source;
}

int weft_eq_add_source(struct weft_eq *eq, weft_eq_progress_fn *progress, void *object)
{
	struct source *source;

	weft_lock(&eq->source_lock);
	source = find_source(eq, object);
	if (!source && (source = weft_malloc(sizeof(*source)))) {
		*source = (struct source){ .progress = progress, .object = object };
		weft_list_add_tail(&eq->sources, &source->node);
	}
	if (source)
		source->additions++;
	weft_unlock(&eq->source_lock);
	return source ? 0 : -FI_ENOMEM;
}

void weft_eq_drop_source(struct weft_eq *eq, const void *object)
{
	struct source *source;

	weft_lock(&eq->source_lock);
	source = find_source(eq, object);
	if (source && !--source->additions) {
		weft_list_remove(&source->node);
		free(source);
	}
	weft_unlock(&eq->source_lock);
}

static void progress_sources(struct weft_eq *eq, enum weft_cm_poll mode)
{
	size_t left = mode == WEFT_CM_TRY ? SOURCES_PER_READ : SIZE_MAX;
	struct weft_list polled = WEFT_LIST_INIT(polled);
	struct source *source;

	if (mode == WEFT_CM_FINISH)
		weft_lock(&eq->source_lock);
	else if (!weft_trylock(&eq->source_lock))
		return;
	while (left-- && (source = weft_list_pop(&eq->sources, struct source, node))) {
		source->progress(source->object, mode);
		weft_list_add_tail(&polled, &source->node);
	}
	weft_list_splice(&eq->sources, &polled);
	weft_unlock(&eq->source_lock);
}

static ssize_t eq_write(struct fid_eq *fid, uint32_t kind, const void *buffer, size_t length,
			uint64_t flags)
{
	int err;

	if (flags)
		return -FI_EBADFLAGS;
	if (length && !buffer)
		return -FI_EINVAL;
	if (length > EVENT_BYTES_MAX)
		return -FI_EMSGSIZE;
	err = enqueue(eq_from(fid), kind, buffer, length);
	return err ? err : (ssize_t)length;
}

static ssize_t take_event(struct weft_eq *eq, struct weft_list *list, uint32_t *kind, void *buffer,
			  size_t size, bool peek)
{
	struct event *event = weft_list_first(list, struct event, slot.node);
	size_t length;

	if (!weft_list_empty(&eq->errors))
		return -FI_EAVAIL;
	if (!event)
		return -FI_EAGAIN;
	length = event->length;
	/* fi_eq(3) cuts connection data to the buffer. */
	if (event->slot.connection && size >= sizeof(*event->slot.connection))
		length = weft_min(length, size);
	if (length > size)
		return -FI_ETOOSMALL;

	if (kind)
		*kind = event->kind;
	if (length)
		memcpy(buffer, event->bytes, length);
	if (!peek) {
		discard(&event->slot);
	} else if (list == &eq->requests) {
		/* The next read has to take what was seen, so nothing may overtake it any more. */
		weft_list_move_tail(&eq->events, &event->slot.node);
	}
	return (ssize_t)length;
}

static ssize_t read_event(struct weft_eq *eq, uint32_t *kind, void *buffer, size_t size,
			  uint64_t flags)
{
	struct weft_list *list = &eq->events;
	ssize_t result;

	if (flags & ~FI_PEEK)
		return -FI_EBADFLAGS;
	if (size && !buffer)
		return -FI_EINVAL;
	weft_lock(&eq->lock);
	if (weft_list_empty(list) && !weft_list_empty(&eq->requests)) {
		weft_unlock(&eq->lock);
		progress_sources(eq, WEFT_CM_FINISH);
		weft_lock(&eq->lock);
		list = weft_list_empty(list) ? &eq->requests : list;
	}
	result = take_event(eq, list, kind, buffer, size, flags & FI_PEEK);
	weft_unlock(&eq->lock);
	return result;
}

static ssize_t eq_read(struct fid_eq *fid, uint32_t *kind, void *buffer, size_t size,
		       uint64_t flags)
{
	struct weft_eq *eq = eq_from(fid);
	ssize_t result = read_event(eq, kind, buffer, size, flags);

	if (result != -FI_EAGAIN)
		return result;
	progress_sources(eq, WEFT_CM_TRY);
	return read_event(eq, kind, buffer, size, flags);
}

/* Fills err_data, which has that size, and prov_errno. Returns the bytes used. */
static size_t explain(struct weft_eq *eq, const struct failure *failure,
		      struct fi_eq_err_entry *report, size_t size)
{
	if (failure->error != FI_ECONNREFUSED) {
		report->prov_errno = failure->error;
		return strlen(weft_copy_text(failure->text, report->err_data, size)) + 1;
	}
	/* Each refusal has a negative number of its own, so that none gets another's text. */
	eq->refusal_errno = eq->refusal_errno == -INT_MAX ? -1 : eq->refusal_errno - 1;
	report->prov_errno = eq->refusal_errno;
	weft_copy_text(failure->text, eq->refusal_text, sizeof(eq->refusal_text));

	size = weft_min(size, failure->data_size);
	memcpy(report->err_data, failure->data, size);
	if (!size && report->err_data == eq->err_data)
		report->err_data = NULL;
	return size;
}

static ssize_t eq_readerr(struct fid_eq *fid, struct fi_eq_err_entry *report, uint64_t flags)
{
	struct weft_eq *eq = eq_from(fid);
	size_t size = sizeof(eq->err_data);
	struct failure *failure;

	if (!report)
		return -FI_EINVAL;
	if (flags & ~FI_PEEK)
		return -FI_EBADFLAGS;

	weft_lock(&eq->lock);
	failure = weft_list_first(&eq->errors, struct failure, slot.node);
	if (!failure) {
		weft_unlock(&eq->lock);
		return -FI_EAGAIN;
	}
	report->fid = failure->entry.fid;
	report->context = failure->entry.context;
	report->data = failure->entry.data;
	report->err = failure->error;
	/* An entry that is used again may still point at our own buffer. */
	if (report->err_data_size && report->err_data && report->err_data != eq->err_data)
		size = report->err_data_size;
	else
		report->err_data = eq->err_data;
	size = explain(eq, failure, report, size);
	if (!(flags & FI_PEEK))
		discard(&failure->slot);
	weft_unlock(&eq->lock);

	report->err_data_size = size;
	return sizeof(*report);
}

static bool is_readable(void *argument)
{
	struct weft_eq *eq = argument;
	bool empty;

	weft_lock(&eq->lock);
	empty = weft_list_empty(&eq->events) && weft_list_empty(&eq->errors) &&
		weft_list_empty(&eq->requests);
	weft_unlock(&eq->lock);
	return !empty;
}

static bool has_news(struct weft_wait *wait, uint64_t *seen)
{
	struct weft_eq *eq = weft_container(wait, struct weft_eq, wait);

	if (is_readable(eq))
		return true;
	progress_sources(eq, WEFT_CM_SLEEP);
	return false;
}

static ssize_t eq_sread(struct fid_eq *fid, uint32_t *kind, void *buffer, size_t size, int timeout,
			uint64_t flags)
{
	struct weft_eq *eq = eq_from(fid);
	uint64_t deadline = weft_deadline(timeout);
	ssize_t result;

	while ((result = read_event(eq, kind, buffer, size, flags)) == -FI_EAGAIN) {
		int err;

		progress_sources(eq, WEFT_CM_SLEEP);
		err = weft_wait_until(&eq->wait, is_readable, eq, deadline);
		if (err)
			return weft_read_failure(err);
	}
	return result;
}

static const char *eq_strerror(struct fid_eq *fid, int prov_errno, const void *err_data,
			       char *buffer, size_t size)
{
	struct weft_eq *eq = eq_from(fid);
	const char *text;

	if (prov_errno >= 0)
		return weft_copy_text(err_data ?: fi_strerror(prov_errno), buffer, size);

	weft_lock(&eq->lock);
	text = prov_errno == eq->refusal_errno ? eq->refusal_text : fi_strerror(FI_ECONNREFUSED);
	text = weft_copy_text(text, buffer, size);
	weft_unlock(&eq->lock);
	return text;
}

static int eq_close(struct fid *fid)
{
	struct weft_eq *eq = weft_eq_of(fid);
	struct failure *failure;
	struct event *event;

	if (eq->users)
		return -FI_EBUSY;
	weft_wait_fini(&eq->wait);
	while ((failure = weft_list_pop(&eq->errors, struct failure, slot.node)))
		free(failure);
	while ((event = weft_list_pop(&eq->events, struct event, slot.node)))
		free(event);
	eq->fabric->users--;
	free(eq);
	return 0;
}

static int eq_control(struct fid *fid, int command, void *argument)
{
	return weft_wait_control(&weft_eq_of(fid)->wait, command, argument);
}

static struct fi_ops fid_ops = WEFT_FID_OPS(eq_close, weft_no_bind, eq_control, weft_no_ops_open);

static struct fi_ops_eq eq_ops = {
	.size = sizeof(struct fi_ops_eq),
	.read = eq_read,
	.readerr = eq_readerr,
	.write = eq_write,
	.sread = eq_sread,
	.strerror = eq_strerror,
};

int weft_eq_hold(struct weft_eq **bound, struct fid *fid)
{
	struct weft_eq *eq = weft_eq_of(fid);

	if (!eq || *bound)
		return -FI_EINVAL;
	eq->users++;
	*bound = eq;
	return 0;
}

void weft_eq_release(struct weft_eq *eq)
{
	if (eq)
		eq->users--;
}

int weft_eq_open(struct fid_fabric *fabric, struct fi_eq_attr *attr, struct fid_eq **opened,
		 void *context)
{
	struct weft_eq *eq;
	int err;

	if (!attr || !opened)
		return -FI_EINVAL;
	if (attr->flags & ~(FI_WRITE | FI_AFFINITY))
		return -FI_EBADFLAGS;
	eq = weft_calloc(1, sizeof(*eq));
	if (!eq)
		return -FI_ENOMEM;

	weft_list_init(&eq->events);
	weft_list_init(&eq->errors);
	weft_list_init(&eq->requests);
	weft_list_init(&eq->sources);
	weft_wait_init(&eq->wait, has_news);
	eq->wait.always_asked = true;
	err = weft_wait_choose(&eq->wait, attr->wait_obj, attr->wait_set);
	if (err) {
		free(eq);
		return err;
	}
	eq->fid.fid = weft_fid(FI_CLASS_EQ, context, &fid_ops);
	eq->fid.ops = &eq_ops;
	eq->fabric = weft_fabric(fabric);
	eq->fabric->users++;
	*opened = &eq->fid;
	return 0;
}
