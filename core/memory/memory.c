#include "memory/memory.h"

#include "base/error.h"
#include "base/system.h"

#include <stdlib.h>

refit_status rf_mapping_reserve(const rf_memory *memory, rf_region_name name, rf_mapping *out,
                                refit_error *error)
{
    rf_mapping mapping = {.memory = memory, .id = name.id, .bytes = name.bytes};
    RF_TRY(memory->reserve(&mapping, error));
    mapping.chunks = calloc(rf_chunk_count(&mapping), sizeof *mapping.chunks);
    if (!mapping.chunks) {
        memory->unreserve(&mapping);
        return rf_fail_memory(error, "a mapping");
    }
    *out = mapping;
    return REFIT_OK;
}

refit_status rf_mapping_create(const rf_memory *memory, uint64_t bytes, rf_mapping *out,
                               refit_error *error)
{
    RF_TRY(rf_mapping_reserve(memory, (rf_region_name){rf_random_id(), bytes}, out, error));
    refit_status status = rf_mapping_back(out, 0, bytes, error);
    if (status != REFIT_OK)
        rf_mapping_release(out);
    return status;
}

refit_status rf_mapping_make(const rf_mapping *mapping, uint64_t offset, uint64_t bytes,
                             refit_error *error)
{
    size_t last = rf_chunk_at(mapping, offset + bytes - 1);
    for (size_t chunk = rf_chunk_at(mapping, offset); chunk <= last; chunk++) {
        if (!mapping->chunks[chunk].mapped)
            RF_TRY(mapping->memory->make(mapping, chunk, error));
        mapping->chunks[chunk].mapped = true;
    }
    return REFIT_OK;
}

refit_status rf_mapping_back(const rf_mapping *mapping, uint64_t offset, uint64_t bytes,
                             refit_error *error)
{
    RF_TRY(rf_mapping_make(mapping, offset, bytes, error));
    const rf_memory *memory = mapping->memory;
    return memory->populate ? memory->populate(mapping, offset, bytes, error) : REFIT_OK;
}

refit_status rf_mapping_import(const rf_mapping *mapping, size_t chunk, int descriptor,
                               bool writable, refit_error *error)
{
    RF_TRY(mapping->memory->import(mapping, chunk, descriptor, writable, error));
    mapping->chunks[chunk].mapped = true;
    return REFIT_OK;
}

int rf_mapping_export(const rf_mapping *mapping, uint64_t chunk)
{
    bool held = chunk < rf_chunk_count(mapping) && mapping->chunks[chunk].mapped;
    return held ? mapping->memory->export(mapping, chunk) : -1;
}

void rf_mapping_drop(const rf_mapping *mapping, size_t chunk)
{
    if (mapping->chunks[chunk].mapped)
        mapping->memory->drop(mapping, chunk);
    mapping->chunks[chunk].mapped = false;
}

void rf_mapping_release(rf_mapping *mapping)
{
    if (!mapping->memory)
        return;
    for (size_t chunk = 0; chunk < rf_chunk_count(mapping); chunk++)
        rf_mapping_drop(mapping, chunk);
    mapping->memory->unreserve(mapping);
    free(mapping->chunks);
    *mapping = (rf_mapping){0};
}
