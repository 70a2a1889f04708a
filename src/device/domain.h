/* Protection domains, parent and thread domains, and XRC domains. */
#pragma once

#include <sys/types.h>

#include "device/device.h"

struct thread_domain {
	struct object object;
	struct ibv_td ibv;
};

struct pd {
	struct object object;
	uint32_t domain; /* what keys and QPs compare; a parent domain shares its PD's */
	struct pd *inner;
	struct thread_domain *thread;
	struct ibv_parent_domain_init_attr allocators; /* zeroed if it has none */
	struct ibv_pd ibv;
};

struct xrcd {
	struct object object;
	uint32_t domain; /* the same for every handle opened through one file */
	int file;        /* kept open so that its inode is not reused; -1 for none */
	dev_t filesystem;
	ino_t inode;
	bool is_held; /* the service counts it among the users of the file */
	struct ibv_xrcd ibv;
};

static inline struct pd *to_pd(struct ibv_pd *pd)
{
	return container_of(pd, struct pd, ibv);
}

static inline struct thread_domain *to_thread_domain(struct ibv_td *td)
{
	return container_of(td, struct thread_domain, ibv);
}

static inline struct xrcd *to_xrcd(struct ibv_xrcd *xrcd)
{
	return container_of(xrcd, struct xrcd, ibv);
}

struct ibv_pd *pd_create(struct context *context);
struct ibv_pd *pd_create_parent(struct context *context,
				const struct ibv_parent_domain_init_attr *attr);
void pd_finish(struct object *object);

/* The resource_type that a parent domain's allocators are given. */
enum storage_use {
	STORAGE_SENDS = 1,
	STORAGE_RECEIVES,
	STORAGE_COMPLETIONS,
};

/* Storage for a queue: from the program, if `pd` has allocators. `pd` may be NULL. Silent. */
void *storage_allocate(struct pd *pd, size_t size, enum storage_use use);
void storage_free(void *storage);

struct ibv_td *thread_domain_create(struct context *context, const struct ibv_td_init_attr *attr);

/* Whether the flags allow it is for the caller to ask the service. */
struct ibv_xrcd *xrcd_open(struct context *context, const struct ibv_xrcd_init_attr *attr);
void xrcd_finish(struct object *object);
