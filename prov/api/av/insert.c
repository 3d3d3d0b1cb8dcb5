/* The three ways to insert. All finish inside the call; FI_EVENT only changes how they report. */
#include <arpa/inet.h>
#include <ctype.h>
#include <netdb.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <weft/base/log.h>
#include "api/core/address.h"
#include "av.h"
#include "api/cq/eq.h"

#define SUFFIX_DIGITS_MAX 18

struct insertion {
	struct weft_av *av;
	fi_addr_t *indices;
	uint64_t flags;
	void *context;
	size_t tried, inserted;
	int lost_event; /* why the event queue could not be told of a failure */
};

int weft_av_refuse_ids(void)
{
	weft_warn(AV, "a named address vector has no user IDs, since other processes share it");
	return -FI_EOPNOTSUPP;
}

static int begin(const struct insertion *insertion, size_t count)
{
	struct weft_av *av = insertion->av;
	uint64_t allowed = FI_MORE | (av->flags & FI_EVENT ? 0 : FI_SYNC_ERR) |
			   (av->domain->keys_in_av ? FI_AUTH_KEY : ~av->flags & FI_AV_USER_ID);

	if (insertion->flags & ~allowed)
		return -FI_EBADFLAGS;
	if (insertion->flags & FI_AV_USER_ID && av->table->shared)
		return weft_av_refuse_ids();
	if (count > INT_MAX || (insertion->flags & FI_AV_USER_ID && count && !insertion->indices) ||
	    (insertion->flags & FI_SYNC_ERR && !insertion->context) ||
	    weft_av_key_check_handles(av, insertion->indices, count, insertion->flags))
		return -FI_EINVAL;
	if (av->flags & FI_READ)
		return -FI_EACCES;
	return av->flags & FI_EVENT && !av->eq ? -FI_ENOEQ : 0;
}

static WEFT_COLD int post_failure(const struct insertion *insertion, size_t position,
				  const struct weft_name *name, int error)
{
	struct fi_eq_entry entry = { &insertion->av->fid.fid, insertion->context, position };
	char peer[WEFT_NAME_TEXT_MAX], text[WEFT_DETAIL_MAX];

	if (!name)
		snprintf(text, sizeof(text),
			 "address %zu of the insertion is malformed, or does not resolve",
			 position);
	else
		snprintf(text, sizeof(text), "peer %s: %s", weft_name_text(name, peer),
			 error == FI_EADDRNOTAVAIL ? "an address needs a host and a port" :
						     "the address vector has no room for it");
	return weft_eq_post_error(insertion->av->eq, &entry,
				  &(struct weft_eq_error){ .error = error, .text = text });
}

/* NULL if completions are to report the index. */
static const fi_addr_t *user_id(const struct insertion *insertion, size_t position)
{
	static const fi_addr_t unset = FI_ADDR_NOTAVAIL;

	if (insertion->flags & FI_AV_USER_ID)
		return &insertion->indices[position];
	return insertion->av->flags & FI_AV_USER_ID ? &unset : NULL;
}

/* The name is NULL for an address that could not be read. */
static void insert_next(struct insertion *insertion, const struct weft_name *name)
{
	size_t position = insertion->tried++;
	fi_addr_t index = FI_ADDR_NOTAVAIL;
	int err = -FI_EADDRNOTAVAIL;

	if (name && name->port && !weft_name_is_wildcard(name))
		err = weft_av_table_insert_with_id(insertion->av->table, name,
						   user_id(insertion, position), &index);

	if (insertion->indices)
		insertion->indices[position] = index;
	if (insertion->flags & FI_SYNC_ERR)
		((int *)insertion->context)[position] = -err;
	if (!err)
		insertion->inserted++;
	else if (insertion->av->flags & FI_EVENT && !insertion->lost_event)
		insertion->lost_event = post_failure(insertion, position, name, -err);
}

static int finish(const struct insertion *insertion)
{
	struct fi_eq_entry entry = { &insertion->av->fid.fid, insertion->context,
				     insertion->inserted };

	if (!(insertion->av->flags & FI_EVENT))
		return (int)insertion->inserted;
	if (insertion->lost_event)
		return insertion->lost_event;
	return weft_eq_post(insertion->av->eq, FI_AV_COMPLETE, &entry);
}

int weft_av_insert(struct fid_av *fid, const void *addresses, size_t count, fi_addr_t *indices,
		   uint64_t flags, void *context)
{
	struct insertion insertion = { weft_av(fid), indices, flags, context, 0, 0, 0 };
	uint32_t format = insertion.av->domain->format;
	const char *address = addresses;
	int err = count && !addresses ? -FI_EINVAL : begin(&insertion, count);

	if (err)
		return err;
	for (size_t i = 0; i < count; i++) {
		struct weft_name name;
		int size = weft_address_import(format, address, 0, &name);

		insert_next(&insertion, size > 0 ? &name : NULL);
		address += size > 0 ? (size_t)size : weft_address_size(format);
	}
	return finish(&insertion);
}

/* Adds to a number in network order. False if it overflows. */
static bool advance(void *number, size_t size, uint64_t steps)
{
	uint8_t *bytes = number;

	while (size--) {
		steps += bytes[size];
		bytes[size] = (uint8_t)steps;
		steps >>= 8;
	}
	return !steps;
}

static bool is_numeric(const char *node)
{
	struct in6_addr address;

	return inet_pton(AF_INET, node, &address) == 1 || inet_pton(AF_INET6, node, &address) == 1;
}

/* How many digits end a host name. */
static size_t suffix_length(const char *node)
{
	size_t length = strlen(node), digits = 0;

	while (digits < length && digits < SUFFIX_DIGITS_MAX &&
	       isdigit((unsigned char)node[length - digits - 1]))
		digits++;
	return digits;
}

/* Counts on from the first node: in its IP address, or in the suffix, which keeps its width. */
static bool resolve_node(uint32_t format, const char *first, size_t steps, const char *service,
			 struct weft_name *name)
{
	char host[NI_MAXHOST];
	size_t digits, stem;

	if (!steps || is_numeric(first))
		return !weft_address_resolve(format, first, service, 0, name) &&
		       advance(name->ip,
			       name->family == AF_INET ? sizeof(struct in_addr) : sizeof(name->ip),
			       steps);

	digits = suffix_length(first);
	stem = strlen(first) - digits;
	if (stem + SUFFIX_DIGITS_MAX + 1 >= sizeof(host))
		return false;
	snprintf(host, sizeof(host), "%.*s%0*llu", (int)stem, first, (int)digits,
		 strtoull(first + stem, NULL, 10) + steps);
	return !weft_address_resolve(format, host, service, 0, name);
}

int weft_av_insert_range(struct fid_av *fid, const char *node, size_t node_count,
			 const char *service, size_t service_count, fi_addr_t *indices,
			 uint64_t flags, void *context)
{
	struct insertion insertion = { weft_av(fid), indices, flags, context, 0, 0, 0 };
	size_t count;
	int err;

	if ((!node && !service) || __builtin_mul_overflow(node_count, service_count, &count))
		return -FI_EINVAL;
	if (node_count > 1 && (!node || (!is_numeric(node) && !suffix_length(node))))
		return -FI_EINVAL;
	err = begin(&insertion, count);
	if (err)
		return err;

	for (size_t i = 0; count && i < node_count; i++) {
		struct weft_name name;
		bool good = resolve_node(insertion.av->domain->format, node, i, service, &name);

		for (size_t j = 0; j < service_count; j++) {
			insert_next(&insertion, good ? &name : NULL);
			good = good && name.port && advance(&name.port, sizeof(name.port), 1);
		}
	}
	return finish(&insertion);
}

int weft_av_insert_service(struct fid_av *fid, const char *node, const char *service,
			   fi_addr_t *index, uint64_t flags, void *context)
{
	return weft_av_insert_range(fid, node, 1, service, 1, index, flags, context);
}
