/* What a receiver wants from a stream. Nobody knows beforehand what a stream holds, so the receiver
 * sends its pieces, and the sender looks each tensor up as it comes. All zeros is none. */
#ifndef RF_SUBSCRIPTION_H
#define RF_SUBSCRIPTION_H

#include "wire/protocol.h"

typedef struct rf_subscription {
    rf_layout wants;
    const rf_piece **by_name;
    rf_skip skip; /* the patterns of both sides */
    rf_terms terms;
} rf_subscription;

/* Fills an empty one from the fields of a stream's RF_MSG_CLAIM that follow the plan's id. */
refit_status rf_subscription_read(rf_subscription *subscription, rf_reader *body,
                                  refit_error *error);
void rf_subscription_free(rf_subscription *subscription);

typedef struct rf_wants {
    const rf_piece *const *items;
    size_t count;
} rf_wants;

/* The receiver's pieces of that name. */
rf_wants rf_subscription_find(const rf_subscription *subscription, const char *name);

#endif
