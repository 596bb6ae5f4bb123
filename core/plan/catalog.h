/* The catalog: all senders' pieces, arranged to answer "who holds this box of that name?". */
#ifndef RF_CATALOG_H
#define RF_CATALOG_H

#include "layout/layout.h"
#include "plan/problems.h"

/* One sender's piece. */
typedef struct rf_replica {
    const rf_piece *piece;
    uint32_t sender, index;
} rf_replica;

/* One box of a tensor, and the pieces that hold exactly that box. */
typedef struct rf_shard {
    const rf_box *box;
    rf_replica *replicas;
    size_t replica_count;
    int64_t reach; /* the furthest end, along the tensor's axis, of this and all earlier shards */
} rf_shard;

typedef struct rf_tensor {
    const rf_piece *sample; /* gives the name, shape and type */
    rf_replica *replicas;   /* all its pieces, empty ones too */
    size_t replica_count;
    rf_shard *shards; /* ordered along `axis`; they do not overlap */
    size_t shard_count;
    int axis;
    bool conflicted; /* its pieces contradict one another, and it has no shards */
} rf_tensor;

typedef struct rf_catalog {
    RF_ARRAY(rf_tensor) tensors;
    rf_replica *replicas;
    rf_shard *shards;
} rf_catalog;

/* The catalog borrows from `senders`. Contradictions go to `problems`, unless `skip` names them.
 * Free it even after a failure. */
refit_status rf_catalog_build(rf_catalog *catalog, const rf_layout *senders, size_t sender_count,
                              const rf_skip *skip, rf_problems *problems, refit_error *error);
void rf_catalog_free(rf_catalog *catalog);

const rf_tensor *rf_catalog_find(const rf_catalog *catalog, const char *name);

/* The name most like one that the catalog lacks, or NULL if none is much like it. */
const char *rf_catalog_nearest_name(const rf_catalog *catalog, const char *name);

/* Steps through the shards that meet `box`. Start with `previous` NULL; ends with NULL. */
const rf_shard *rf_tensor_next_shard(const rf_tensor *tensor, const rf_box *box,
                                     const rf_shard *previous);

#endif
