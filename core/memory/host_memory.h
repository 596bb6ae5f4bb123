/* Host regions are sealed memfds: they need no /dev/shm, and vanish with their last user. Each is
 * one chunk. Dropping it only closes its file, so the addresses stay usable until something else is
 * mapped over them. */
#ifndef RF_HOST_MEMORY_H
#define RF_HOST_MEMORY_H

#include "memory/memory.h"

extern const rf_memory rf_host_memory;

/* The file of a host mapping that was made here. */
static inline int rf_host_file(const rf_mapping *mapping)
{
    return (int)mapping->chunks[0].handle;
}

/* Maps a file of the mapping's size over its addresses, in one step. */
refit_status rf_host_map_file(const rf_mapping *mapping, int file, bool writable,
                              refit_error *error);

/* Frees the pages that lie wholly inside a range of a file, and zeroes all of it. */
void rf_punch_file(int file, uint64_t offset, uint64_t bytes);

/* Fails if a sample of the layout's host pieces cannot be read, as when an engine is asleep. */
refit_status rf_host_check_awake(const rf_layout *layout, refit_error *error);

#endif
