#include "order.h"

#include "base/error.h"
#include "copy/hash.h"

uint64_t rf_order_fingerprint(const rf_order *order)
{
    uint64_t sum = 2 * (uint64_t)order->kind + order->verifies;
    RF_EACH (pattern, &order->only)
        sum += rf_hash_text(1, *pattern);
    return sum;
}

refit_status rf_order_next(rf_order *order, refit_piece *tensor, refit_error *error)
{
    *tensor = (refit_piece){0};
    rf_set_message(error, "the stream failed");
    refit_status status = order->next(order->context, tensor, error);
    order->exhausted = status != REFIT_OK || !tensor->name;
    return status;
}
