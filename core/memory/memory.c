#include "memory/memory.h"

#include "base/error.h"

refit_status rf_memory_create_backed(const rf_memory *memory, uint64_t bytes, rf_mapping *out,
                                     refit_error *error)
{
    RF_TRY(memory->create(bytes, out, error));
    refit_status status = memory->back(out, 0, bytes, error);
    if (status != REFIT_OK)
        memory->release(out);
    return status;
}
