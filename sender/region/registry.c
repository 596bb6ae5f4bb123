#include "region/registry.h"

#include "base/error.h"
#include "base/fork.h"
#include "base/system.h"
#include "link/lifeline.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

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

bool rf_registry_enrol(refit_region *region)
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

void rf_registry_withdraw(const refit_region *region)
{
    rf_process_lock();
    size_t after = count_up_to(region->mapping.address);
    memmove(regions.items + after - 1, regions.items + after,
            (regions.count - after) * sizeof(refit_region *));
    regions.count--;
    epoch++;
    rf_process_unlock();
}

void rf_registry_renew(refit_region *region)
{
    rf_process_lock();
    region->mapping.id = rf_random_id();
    epoch++;
    rf_process_unlock();
}

uint64_t rf_registry_epoch(void)
{
    return epoch;
}

/* `numbers` holds, for each of the process's regions, its index in the layout plus one. */
static bool locate_piece(rf_layout *layout, rf_piece *piece, int32_t *numbers)
{
    piece->region = RF_NO_REGION;
    piece->detour = 0;
    size_t after = count_up_to(piece->address);
    if (after == 0 || !rf_piece_has_memory(piece))
        return true;
    const refit_region *region = regions.items[after - 1];
    piece->region_offset = piece->address - region->mapping.address;
    if (region->mapping.memory->processor != piece->processor ||
        !rf_region_holds(region, piece->region_offset, rf_piece_span(piece)))
        return true;
    if (region->gpu && region->residence == RF_SAVED)
        piece->detour = region->backup.on_gpu - region->mapping.address;
    if (region->gpu ? region->residence != RF_RESIDENT : region->residence == RF_SAVED)
        return true; /* there is nothing that a receiver could map */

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

int rf_registry_lend(uint64_t id, uint64_t chunk)
{
    int descriptor = -1;
    rf_process_lock();
    RF_EACH (region, &regions)
        if ((*region)->mapping.id == id)
            descriptor = chunk == RF_LEASH ? rf_leash_lend(&(*region)->leash)
                                           : rf_mapping_export(&(*region)->mapping, chunk);
    rf_process_unlock();
    return descriptor;
}

refit_region_usage rf_registry_measure(refit_memory memory)
{
    refit_region_usage sum = {0};
    rf_process_lock();
    RF_EACH (region, &regions) {
        if ((*region)->name != memory)
            continue;
        refit_region_usage usage = refit_region_measure(*region);
        sum.resident += usage.resident;
        sum.offloaded += usage.offloaded;
    }
    rf_process_unlock();
    return sum;
}
