/*
 * libibverbs.so, which holds nothing and depends on our libibverbs.so.1. NCCL opens that name
 * first, and must not find the system's library under it.
 */
