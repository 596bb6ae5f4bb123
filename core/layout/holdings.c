#include "layout/holdings.h"

#include "base/error.h"
#include "layout/overlap.h"

static refit_status refuse_deliveries(const rf_layout *layout, refit_error *error)
{
    if (layout->takes_rest)
        return rf_fail(error, REFIT_INVALID, "delivery takes a receiver with a `load` hook");
    RF_EACH (piece, &layout->pieces)
        if (piece->delivered)
            return rf_fail(error, REFIT_INVALID,
                           "'%s' is to be delivered, which takes a receiver with a `load` hook",
                           piece->name);
    return REFIT_OK;
}

static refit_status replace(rf_holdings *holdings, refit_pieces pieces, refit_error *error)
{
    holdings->serial++;
    holdings->valid = false;
    RF_TRY(rf_layout_describe(&holdings->layout, pieces, &holdings->skip, error));
    if (holdings->use != RF_WRITTEN_OR_DELIVERED)
        RF_TRY(refuse_deliveries(&holdings->layout, error));
    if (holdings->use != RF_READ_FROM)
        RF_TRY(rf_layout_check_writable(&holdings->layout, error));
    holdings->valid = true;
    return REFIT_OK;
}

refit_status rf_holdings_init(rf_holdings *holdings, const refit_options *options, rf_use use,
                              refit_error *error)
{
    holdings->use = use;
    RF_TRY(rf_patterns_add(&holdings->skip.names, options->skip, options->skip_count, error));
    return replace(holdings, options->pieces, error);
}

refit_status rf_holdings_refresh(rf_holdings *holdings, const refit_hooks *hooks,
                                 refit_error *error)
{
    const size_t untouched = SIZE_MAX;
    refit_pieces pieces = {NULL, untouched};
    rf_set_message(error, "the describe hook failed");
    if (hooks->describe)
        RF_TRY(hooks->describe(hooks->context, &pieces, error));
    if (pieces.count != untouched)
        return replace(holdings, pieces, error);
    if (!holdings->valid)
        return rf_fail(error, REFIT_INVALID,
                       "the last description of the pieces was refused, and no new one was given");
    return REFIT_OK;
}

void rf_holdings_free(rf_holdings *holdings)
{
    rf_layout_free(&holdings->layout);
    rf_skip_free(&holdings->skip);
}
