/* The caller's own pieces, kept up to date through its `describe` hook. */
#ifndef RF_HOLDINGS_H
#define RF_HOLDINGS_H

#include "layout/layout.h"

typedef struct rf_holdings {
    rf_layout layout;
    rf_skip skip;
    bool written;    /* they are a destination */
    bool valid;      /* false after a bad description, until a good one */
    uint64_t serial; /* rises whenever `layout` is replaced */
} rf_holdings;

refit_status rf_holdings_init(rf_holdings *holdings, const refit_options *options, bool written,
                              refit_error *error);
refit_status rf_holdings_refresh(rf_holdings *holdings, const refit_hooks *hooks,
                                 refit_error *error);
void rf_holdings_free(rf_holdings *holdings);

#endif
