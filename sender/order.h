/* What the caller has asked of the push in hand. */
#ifndef RF_ORDER_H
#define RF_ORDER_H

#include "wire/protocol.h"

#include <refit/sender.h>

typedef struct rf_order {
    rf_update_kind kind;
    bool verifies;
    rf_patterns only; /* empty for a full update */
    refit_stream_next *next;
    void *context;
    refit_pieces outline;
    bool exhausted; /* the stream has ended or failed, so `next` must not be called again */
} rf_order;

/* Equal on ranks that were asked for the same kind of update, of the same names. */
uint64_t rf_order_fingerprint(const rf_order *order);

/* Takes the stream's next tensor. Its name is NULL at the end. */
refit_status rf_order_next(rf_order *order, refit_piece *tensor, refit_error *error);

#endif
