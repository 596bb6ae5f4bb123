#include "weights.h"

enum {
    EMPTY = -1,
    TORN = -2
};

void rf_weights_invalidate(rf_weights *weights)
{
    weights->version = EMPTY;
}

refit_state rf_weights_state(const rf_weights *weights, int64_t *version)
{
    int64_t held = weights->version;
    if (held < 0)
        return held == TORN ? REFIT_TORN : REFIT_EMPTY;
    if (version)
        *version = held;
    return REFIT_READY;
}

void rf_weights_check_repair(const rf_weights *weights, const rf_layout *layout,
                             const rf_skip *skip, rf_problems *problems)
{
    if (!weights->unrepaired)
        return;
    RF_EACH (piece, &layout->pieces)
        if (rf_skip_matches(skip, piece->name) && !rf_skip_matches(&weights->spared, piece->name))
            rf_problems_add(problems, RF_UNFILLED,
                            "%s: a failed update may have half-written it, so it cannot be skipped",
                            piece->name);
}

void rf_weights_check_base(const rf_weights *weights, const rf_skip *skip, uint64_t base,
                           rf_problems *problems)
{
    if (skip->only.count > 0 && (weights->version < 0 || weights->update != base))
        rf_problems_add(problems, RF_CONFLICT,
                        "a full update is needed: a partial one builds on this trainer's last "
                        "push, which the engine does not hold");
}

static refit_status fail_invalidated(refit_error *error)
{
    return rf_fail(error, REFIT_INVALID, "the weights were invalidated during the update");
}

refit_status rf_weights_tear(rf_weights *weights, const rf_skip *skip, refit_error *error)
{
    rf_skip_free(&weights->spared);
    RF_TRY(rf_skip_merge(&weights->spared, skip, error));
    weights->unrepaired = true;
    bool was_ready = atomic_exchange(&weights->version, TORN) >= 0;
    return was_ready || skip->only.count == 0 ? REFIT_OK : fail_invalidated(error);
}

refit_status rf_weights_commit(rf_weights *weights, int64_t version, uint64_t update,
                               refit_error *error)
{
    int64_t expected = TORN;
    if (!atomic_compare_exchange_strong(&weights->version, &expected, version))
        return fail_invalidated(error);
    weights->update = update;
    weights->unrepaired = false;
    return REFIT_OK;
}

void rf_weights_free(rf_weights *weights)
{
    rf_skip_free(&weights->spared);
}
