/* What offloading is on any memory: the order of the states, and letting go of receivers first. */
#include "region/registry.h"

#include "base/error.h"

#include <unistd.h>

static refit_status offload(refit_region *region, refit_offload_mode mode, const char *folder,
                            refit_error *error)
{
    if (region->residence == RF_SAVED || region->residence == RF_DISCARDED)
        return REFIT_OK;
    RF_TRY(rf_leash_recall(&region->leash, error));
    if (mode == REFIT_UNCHANGED && !region->has_copy)
        mode = REFIT_SAVE;
    region->has_copy = mode == REFIT_UNCHANGED;
    RF_TRY(region->gpu ? rf_gpu_offload(region, mode, error)
                       : rf_host_offload(region, mode, folder, error));
    region->residence = mode == REFIT_DISCARD ? RF_DISCARDED : RF_SAVED;
    return REFIT_OK;
}

static refit_status restore(refit_region *region, refit_error *error)
{
    if (region->residence == RF_RESIDENT)
        return REFIT_OK;
    RF_TRY(region->gpu ? rf_gpu_restore(region, error) : rf_host_restore(region, error));
    region->has_copy = region->residence == RF_SAVED;
    region->residence = RF_RESIDENT;
    return REFIT_OK;
}

static refit_status lock(refit_region *region, rf_residence *before, refit_error *error)
{
    if (region->process != getpid())
        return rf_fail(error, REFIT_INVALID, "a forked child cannot move its parent's region");
    pthread_mutex_lock(&region->lock);
    *before = region->residence;
    return REFIT_OK;
}

static refit_status unlock(refit_region *region, rf_residence before, refit_status status)
{
    rf_region_recount(region);
    if (region->residence != before)
        rf_registry_renew(region);
    pthread_mutex_unlock(&region->lock);
    return status;
}

refit_status refit_region_offload(refit_region *region, refit_offload_mode mode, const char *folder,
                                  refit_error *error)
{
    if ((unsigned)mode > REFIT_DISCARD)
        return rf_fail(error, REFIT_INVALID, "%d is no refit_offload_mode", (int)mode);
    rf_residence before;
    RF_TRY(lock(region, &before, error));
    return unlock(region, before, offload(region, mode, folder, error));
}

refit_status refit_region_restore(refit_region *region, refit_error *error)
{
    rf_residence before;
    RF_TRY(lock(region, &before, error));
    return unlock(region, before, restore(region, error));
}
