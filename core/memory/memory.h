/* What the routes need from a kind of memory. Each kind fills in one table. */
#ifndef RF_MEMORY_H
#define RF_MEMORY_H

#include "copy/executor.h"

/* A region's memory, in the process that made it or in one that imported it. All zeros is none. */
typedef struct rf_mapping {
    uint64_t id;
    uintptr_t address;
    uint64_t bytes;
    int handle; /* the descriptor that peers import; -1 in an import */
} rf_mapping;

typedef struct rf_memory {
    /* Makes exportable memory with a new id. It reads as zeros, and need not be backed yet. */
    refit_status (*create)(uint64_t bytes, rf_mapping *out, refit_error *error);
    /* Backs a range, so that writing to it cannot fault. */
    refit_status (*back)(const rf_mapping *mapping, uint64_t offset, uint64_t bytes,
                         refit_error *error);
    /* Frees the pages that lie wholly inside a range. */
    void (*discard)(const rf_mapping *mapping, uint64_t offset, uint64_t bytes);
    /* Maps a peer's region read-only, after checking that it is as large as named and will stay
     * so. The caller keeps `handle`. */
    refit_status (*import)(int handle, rf_region_name name, rf_mapping *out, refit_error *error);
    /* Undoes create or import, and zeroes `mapping`. Accepts one that is zero already. */
    void (*release)(rf_mapping *mapping);

    refit_status (*create_executor)(rf_executor **out, refit_error *error);
} rf_memory;

extern const rf_memory rf_host_memory;

/* Makes memory that is backed at once, for a ring or a lease. */
refit_status rf_memory_create_backed(const rf_memory *memory, uint64_t bytes, rf_mapping *out,
                                     refit_error *error);

static inline rf_region_name rf_mapping_name(const rf_mapping *mapping)
{
    return (rf_region_name){mapping->id, mapping->bytes};
}

#endif
