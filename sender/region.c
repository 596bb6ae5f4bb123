#include "registry.h"

#include "base/error.h"
#include "base/fork.h"
#include "memory/memory.h"

#include <fcntl.h>
#include <refit/region.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

struct refit_region {
    const rf_memory *memory;
    rf_mapping mapping;
    uint64_t fork_count; /* when it was made */
};

/* In order of address, and guarded by the process lock. */
static RF_ARRAY(refit_region *) regions;
static _Atomic uint64_t epoch;

/* How many regions start at or below `address`. */
static size_t count_up_to(uintptr_t address)
{
    size_t low = 0, high = regions.count;
    while (low < high) {
        size_t middle = low + (high - low) / 2;
        if (regions.items[middle]->mapping.address <= address)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

static bool enrol(refit_region *region)
{
    rf_process_lock();
    size_t at = count_up_to(region->mapping.address);
    bool added = RF_APPEND(&regions, region);
    if (added) {
        memmove(regions.items + at + 1, regions.items + at,
                (regions.count - at - 1) * sizeof(refit_region *));
        regions.items[at] = region;
        epoch++;
    }
    rf_process_unlock();
    return added;
}

static void withdraw(const refit_region *region)
{
    rf_process_lock();
    size_t after = count_up_to(region->mapping.address);
    memmove(regions.items + after - 1, regions.items + after,
            (regions.count - after) * sizeof(refit_region *));
    regions.count--;
    epoch++;
    rf_process_unlock();
}

refit_status refit_region_create(refit_memory memory, size_t bytes, refit_region **out,
                                 refit_error *error)
{
    if (memory != REFIT_HOST)
        return rf_fail(error, REFIT_INVALID, "a region must be in host memory");
    if (bytes == 0 || bytes > REFIT_MAX_TENSOR_BYTES)
        return rf_fail(error, REFIT_INVALID, "a region of %zu bytes; it must have 1 to 2^48",
                       bytes);

    refit_region made = {.memory = &rf_host_memory, .fork_count = rf_fork_count()};
    RF_TRY(made.memory->create(bytes, &made.mapping, error));
    refit_region *region = malloc(sizeof *region);
    if (region)
        *region = made;
    if (!region || !enrol(region)) {
        made.memory->release(&made.mapping);
        free(region);
        return rf_fail_memory(error, "a region");
    }
    *out = region;
    return REFIT_OK;
}

void *refit_region_data(const refit_region *region)
{
    return (void *)region->mapping.address;
}

static bool holds(const refit_region *region, uint64_t offset, uint64_t bytes)
{
    return offset <= region->mapping.bytes && bytes <= region->mapping.bytes - offset;
}

refit_status refit_region_store(refit_region *region, size_t offset, const void *data, size_t bytes,
                                refit_error *error)
{
    if (!holds(region, offset, bytes))
        return rf_fail(error, REFIT_INVALID, "%zu bytes at offset %zu do not fit in the region",
                       bytes, offset);
    if (bytes == 0)
        return REFIT_OK;
    RF_TRY(region->memory->back(&region->mapping, offset, bytes, error));
    memcpy((char *)refit_region_data(region) + offset, data, bytes);
    return REFIT_OK;
}

void refit_region_discard(refit_region *region, size_t offset, size_t bytes)
{
    /* After a fork the other process may still be using the range, and would read zeros. */
    if (holds(region, offset, bytes) && region->fork_count == rf_fork_count())
        region->memory->discard(&region->mapping, offset, bytes);
}

void refit_region_destroy(refit_region *region)
{
    if (!region)
        return;
    withdraw(region);
    refit_region_discard(region, 0, region->mapping.bytes); /* receivers may still map it */
    region->memory->release(&region->mapping);
    free(region);
}

uint64_t rf_registry_epoch(void)
{
    return epoch;
}

/* `numbers` holds, for each of the process's regions, its index in the layout plus one. */
static bool locate_piece(rf_layout *layout, rf_piece *piece, int32_t *numbers)
{
    piece->region = RF_NO_REGION;
    size_t after = count_up_to(piece->address);
    uint64_t span = rf_piece_span(piece);
    if (after == 0 || span == 0)
        return true;
    const refit_region *region = regions.items[after - 1];
    piece->region_offset = piece->address - region->mapping.address;
    if (!holds(region, piece->region_offset, span))
        return true;

    if (numbers[after - 1] == 0) {
        if (!RF_APPEND(&layout->regions, rf_mapping_name(&region->mapping)))
            return false;
        numbers[after - 1] = (int32_t)layout->regions.count;
    }
    piece->region = numbers[after - 1] - 1;
    return true;
}

refit_status rf_registry_locate(rf_layout *layout, refit_error *error)
{
    layout->regions.count = 0;
    rf_process_lock();
    int32_t *numbers = calloc(regions.count + 1, sizeof *numbers);
    bool located = numbers != NULL;
    RF_EACH (piece, &layout->pieces)
        located = located && locate_piece(layout, piece, numbers);
    rf_process_unlock();
    free(numbers);
    return located ? REFIT_OK : rf_fail_memory(error, "a layout");
}

int rf_registry_open_handle(uint64_t id)
{
    int handle = -1;
    rf_process_lock();
    RF_EACH (region, &regions)
        if ((*region)->mapping.id == id)
            handle = fcntl((*region)->mapping.handle, F_DUPFD_CLOEXEC, 0);
    rf_process_unlock();
    return handle;
}
