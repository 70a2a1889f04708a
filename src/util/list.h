/* An intrusive circular list. A node that is on no list points to itself. */
#pragma once

#include "util/compiler.h"

struct list {
	struct list *next, *previous;
};

#define LIST_EMPTY_AT(head)                                                                        \
	{                                                                                          \
		&(head), &(head)                                                                   \
	}

static inline void list_init(struct list *list)
{
	list->next = list->previous = list;
}

static inline bool list_is_empty(const struct list *head)
{
	return head->next == head;
}

static inline bool list_is_linked(const struct list *node)
{
	return node->next != node;
}

static inline void list_append(struct list *head, struct list *node)
{
	node->next = head;
	node->previous = head->previous;
	head->previous->next = node;
	head->previous = node;
}

/* Harmless on a node that is on no list. */
static inline void list_remove(struct list *node)
{
	node->previous->next = node->next;
	node->next->previous = node->previous;
	list_init(node);
}

/* Unlinks and returns the first node of a list that is not empty. */
static inline struct list *list_pop(struct list *head)
{
	struct list *node = head->next;

	head->next = node->next;
	node->next->previous = head;
	list_init(node);
	return node;
}

/* A head lies in no item and may be less aligned than one, so this accesses no member. */
#define list_is_head(type, item, head, member)                                                     \
	((const char *)(item) + offsetof(type, member) == (const char *)(head))

/* NOLINTBEGIN(bugprone-macro-parentheses): a type or a declared name cannot take them. */
#define list_for_each(type, item, head, member)                                                    \
	for (type *item = container_of((head)->next, type, member);                                \
	     !list_is_head(type, item, head, member);                                              \
	     item = container_of(item->member.next, type, member))

/* The body may remove or free `item`, but no other. */
#define list_for_each_safe(type, item, head, member)                                               \
	for (type *item = container_of((head)->next, type, member), *item##_next;                  \
	     !list_is_head(type, item, head, member) &&                                            \
	     (item##_next = container_of(item->member.next, type, member), true);                  \
	     item = item##_next)
/* NOLINTEND(bugprone-macro-parentheses) */
