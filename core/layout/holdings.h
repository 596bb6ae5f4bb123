/* The caller's own pieces, kept up to date through its `describe` hook. */
#ifndef RF_HOLDINGS_H
#define RF_HOLDINGS_H

#include "layout/layout.h"

typedef enum rf_use {
    RF_READ_FROM,
    RF_WRITTEN_TO,
    RF_WRITTEN_OR_DELIVERED
} rf_use;

typedef struct rf_holdings {
    rf_layout layout;
    rf_skip skip;
    rf_use use;
    bool valid;      /* false after a bad description, until a good one */
    uint64_t serial; /* rises whenever `layout` is replaced */
} rf_holdings;

refit_status rf_holdings_init(rf_holdings *holdings, const refit_options *options, rf_use use,
                              refit_error *error);
refit_status rf_holdings_refresh(rf_holdings *holdings, const refit_hooks *hooks,
                                 refit_error *error);
void rf_holdings_free(rf_holdings *holdings);

#endif
