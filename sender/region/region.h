/* A region, as the files of this folder know it. */
#ifndef RF_REGION_H
#define RF_REGION_H

#include "cuda/stream.h"
#include "region/leash.h"
#include "region/pinned.h"

#include <pthread.h>
#include <refit/offload.h>

typedef enum rf_residence {
    RF_RESIDENT,
    RF_LEAVING, /* an offload from a GPU failed with only some chunks saved */
    RF_SAVED,
    RF_DISCARDED
} rf_residence;

struct refit_region {
    refit_memory name;
    rf_gpu *gpu; /* NULL on the host */
    pid_t process;
    uint64_t fork_count; /* when the file that it maps was made */

    /* Guards the rest. A framework may free a tensor on any thread, in the middle of an offload. */
    pthread_mutex_t lock;
    rf_mapping mapping;
    rf_leash leash;

    _Atomic rf_residence residence;
    _Atomic uint64_t resident_bytes; /* on a GPU; the host's are counted by its file */
    _Atomic uint64_t offloaded_bytes;
    bool has_copy;    /* `backup` or `scratch` holds what the last restore brought back */
    rf_pinned backup; /* on a GPU */
    bool *away;       /* on a GPU, for each chunk: a restore must map it again */
    int scratch;      /* on the host; -1 if there is none */
};

static inline bool rf_region_holds(const refit_region *region, uint64_t offset, uint64_t bytes)
{
    return offset <= region->mapping.bytes && bytes <= region->mapping.bytes - offset;
}

/* Brings a GPU region's counts of bytes up to date with its chunks. */
void rf_region_recount(refit_region *region);

/* gpu_offload.c and host_offload.c. The region is locked, and no receiver maps it. */
refit_status rf_gpu_offload(refit_region *region, refit_offload_mode mode, refit_error *error);
refit_status rf_gpu_restore(refit_region *region, refit_error *error);
refit_status rf_host_offload(refit_region *region, refit_offload_mode mode, const char *folder,
                             refit_error *error);
refit_status rf_host_restore(refit_region *region, refit_error *error);

#endif
