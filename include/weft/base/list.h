/* Circular doubly linked lists. A node that is in no list points to itself. */
#pragma once

#include <weft/base/compiler.h>

struct weft_list {
	struct weft_list *next, *prev;
};

#define WEFT_LIST_INIT(name)     \
	{                        \
		&(name), &(name) \
	}

static inline void weft_list_init(struct weft_list *list)
{
	list->next = list;
	list->prev = list;
}

static inline bool weft_list_empty(const struct weft_list *list)
{
	return list->next == list;
}

static inline bool weft_list_linked(const struct weft_list *node)
{
	return node->next != node;
}

/* Puts node before position: at the tail, when position is the list itself. */
static inline void weft_list_add_tail(struct weft_list *position, struct weft_list *node)
{
	node->next = position;
	node->prev = position->prev;
	position->prev->next = node;
	position->prev = node;
}

static inline void weft_list_add_head(struct weft_list *list, struct weft_list *node)
{
	weft_list_add_tail(list->next, node);
}

/* Leaves the node itself undefined. */
static inline void weft_list_unlink(struct weft_list *node)
{
	struct weft_list *next = node->next, *prev = node->prev;

	prev->next = next;
	next->prev = prev;
}

/* Harmless on a node that is in no list. */
static inline void weft_list_remove(struct weft_list *node)
{
	weft_list_unlink(node);
	weft_list_init(node);
}

static inline void weft_list_move_tail(struct weft_list *list, struct weft_list *node)
{
	weft_list_remove(node);
	weft_list_add_tail(list, node);
}

/* Moves everything in from to just before position. */
static inline void weft_list_splice(struct weft_list *position, struct weft_list *from)
{
	if (weft_list_empty(from))
		return;
	from->next->prev = position->prev;
	position->prev->next = from->next;
	from->prev->next = position;
	position->prev = from->prev;
	weft_list_init(from);
}

static inline void *weft_list_owner(const struct weft_list *list, struct weft_list *node,
				    size_t offset)
{
	return node == list ? NULL : (char *)node - offset;
}

static inline void *weft_list_take(struct weft_list *list, size_t offset)
{
	struct weft_list *node = list->next;

	if (node == list)
		return NULL;
	list->next = node->next;
	node->next->prev = list;
	weft_list_init(node);
	return (char *)node - offset;
}

/* These give NULL past the end. */
#define weft_list_first(list, type, member) \
	((type *)weft_list_owner(list, (list)->next, offsetof(type, member)))
#define weft_list_last(list, type, member) \
	((type *)weft_list_owner(list, (list)->prev, offsetof(type, member)))
#define weft_list_next(list, entry, member) \
	weft_list_owner(list, (entry)->member.next, offsetof(__typeof__(*(entry)), member))
#define weft_list_pop(list, type, member) ((type *)weft_list_take(list, offsetof(type, member)))

#define weft_list_for_each(entry, list, member)                                      \
	for ((entry) = weft_list_first(list, __typeof__(*(entry)), member); (entry); \
	     (entry) = weft_list_next(list, entry, member))

/* The body may remove entry, and no other. */
#define weft_list_for_each_safe(entry, following, list, member)                    \
	for ((entry) = weft_list_first(list, __typeof__(*(entry)), member);        \
	     (entry) && ((following) = weft_list_next(list, entry, member), true); \
	     (entry) = (following))
