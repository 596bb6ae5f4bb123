#include "region/pinned.h"

#include "base/error.h"
#include "usage/host.h"
#include "usage/ledger.h"

#include <inttypes.h>
#include <sys/mman.h>

refit_status rf_pinned_create(const rf_gpu *gpu, uint64_t bytes, rf_pinned *out, refit_error *error)
{
    RF_TRY(rf_host_check_room(bytes, error));
    void *data = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (data == MAP_FAILED) {
        rf_set_errno_message(error, "allocating %" PRIu64 " bytes of host memory", bytes);
        return REFIT_NO_MEMORY;
    }
    madvise(data, bytes, MADV_HUGEPAGE); /* which pins many times faster */
    madvise(data, bytes, MADV_DONTFORK); /* or a fork would copy every pinned page */
    rf_pinned pinned = {.address = (uintptr_t)data, .bytes = bytes};
    refit_status status = rf_gpu_pin(gpu, pinned.address, bytes, &pinned.on_gpu, error);
    if (status != REFIT_OK) {
        munmap(data, bytes);
        return status;
    }
    rf_ledger_add(REFIT_HOST, RF_TAG_PINNED, (int64_t)bytes);
    *out = pinned;
    return REFIT_OK;
}

void rf_pinned_destroy(const rf_gpu *gpu, rf_pinned *pinned)
{
    if (pinned->bytes > 0 && !rf_gpu_is_inherited(gpu)) {
        rf_gpu_unpin(gpu, pinned->address);
        munmap((void *)pinned->address, pinned->bytes);
    }
    rf_ledger_add(REFIT_HOST, RF_TAG_PINNED, -(int64_t)pinned->bytes);
    *pinned = (rf_pinned){0};
}
