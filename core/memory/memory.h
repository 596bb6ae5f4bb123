/* Exportable memory. A mapping is a fixed range of addresses, backed in chunks that are exported,
 * imported and freed one by one. Each kind of memory fills in one table of operations. */
#ifndef RF_MEMORY_H
#define RF_MEMORY_H

#include "layout/layout.h"

typedef struct rf_memory rf_memory;

typedef struct rf_chunk {
    uint64_t handle; /* of the kind's own sort */
    bool mapped;
} rf_chunk;

/* A region's memory, in the process that made it or in one that imported it. All zeros is none. */
typedef struct rf_mapping {
    const rf_memory *memory;
    uint64_t id;
    uintptr_t address;
    uint64_t bytes;
    rf_chunk *chunks;
} rf_mapping;

/* Only memory.c calls these. */
struct rf_memory {
    rf_processor processor;
    uint64_t chunk_bytes;

    /* Sets the mapping's address, with nothing behind it. */
    refit_status (*reserve)(rf_mapping *mapping, refit_error *error);
    void (*unreserve)(const rf_mapping *mapping);

    /* Each maps a chunk that is not mapped, and sets its handle. */
    refit_status (*make)(const rf_mapping *mapping, size_t chunk, refit_error *error);
    refit_status (*import)(const rf_mapping *mapping, size_t chunk, int descriptor, bool writable,
                           refit_error *error);

    int (*export)(const rf_mapping *mapping, size_t chunk);
    void (*drop)(const rf_mapping *mapping, size_t chunk);

    /* NULL unless a chunk takes its pages only as they are touched: then it takes them now. */
    refit_status (*populate)(const rf_mapping *mapping, uint64_t offset, uint64_t bytes,
                             refit_error *error);
};

/* Reserves addresses for a region of that name. */
refit_status rf_mapping_reserve(const rf_memory *memory, rf_region_name name, rf_mapping *out,
                                refit_error *error);

/* Makes memory that has a new id and is backed at once. Its contents are undefined on a GPU. */
refit_status rf_mapping_create(const rf_memory *memory, uint64_t bytes, rf_mapping *out,
                               refit_error *error);

/* Maps the chunks that a range lies in, if they are not mapped. On the host they read as zeros. */
refit_status rf_mapping_make(const rf_mapping *mapping, uint64_t offset, uint64_t bytes,
                             refit_error *error);

/* The same, and then writing to the range cannot fault. */
refit_status rf_mapping_back(const rf_mapping *mapping, uint64_t offset, uint64_t bytes,
                             refit_error *error);

/* Maps a peer's chunk, after checking that it is as large as named and will stay so. The caller
 * keeps `descriptor`. */
refit_status rf_mapping_import(const rf_mapping *mapping, size_t chunk, int descriptor,
                               bool writable, refit_error *error);

/* A new descriptor for a chunk that was made here, or -1 if there is no such chunk. */
int rf_mapping_export(const rf_mapping *mapping, uint64_t chunk);

/* Lets go of a chunk if it is mapped. No work of ours may be using it. */
void rf_mapping_drop(const rf_mapping *mapping, size_t chunk);

/* Lets go of everything, and zeroes `mapping`. Accepts one that is zero already. */
void rf_mapping_release(rf_mapping *mapping);

static inline rf_region_name rf_mapping_name(const rf_mapping *mapping)
{
    return (rf_region_name){mapping->id, mapping->bytes};
}

/* The chunk that holds the byte at `offset`. */
static inline size_t rf_chunk_at(const rf_mapping *mapping, uint64_t offset)
{
    return offset / mapping->memory->chunk_bytes;
}

static inline size_t rf_chunk_count(const rf_mapping *mapping)
{
    return rf_chunk_at(mapping, mapping->bytes - 1) + 1;
}

static inline uint64_t rf_chunk_offset(const rf_mapping *mapping, size_t chunk)
{
    return chunk * mapping->memory->chunk_bytes;
}

static inline uint64_t rf_chunk_bytes(const rf_mapping *mapping, size_t chunk)
{
    return RF_MIN(mapping->memory->chunk_bytes, mapping->bytes - rf_chunk_offset(mapping, chunk));
}

#endif
