/* An id's path record: where it is made, and what it means for packets. */
#pragma once

#include "rdmacm/id.h"

/* RDMA_OPTION_IB_PATH. Returns 0 or a refusal. */
int path_set(struct id *id, const void *records, size_t length);
/* Gives a passive id the way back along the path of its request. */
void path_from_request(struct id *id);
/* Puts the id's path in its request, and in its peer's route. */
void path_to_request(struct id *id);

struct ibv_ah_attr path_ah_attr(const struct ibv_sa_path_rec *path);
