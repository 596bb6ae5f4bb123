#include "subscription.h"

#include <stdlib.h>
#include <string.h>

static int by_name(const void *a, const void *b)
{
    const rf_piece *left = *(const rf_piece *const *)a, *right = *(const rf_piece *const *)b;
    int order = strcmp(left->name, right->name);
    return order ? order : RF_ORDER(left, right);
}

refit_status rf_subscription_read(rf_subscription *subscription, rf_reader *body,
                                  refit_error *error)
{
    subscription->terms = rf_get_terms(body);
    RF_TRY(rf_get_skip(body, &subscription->skip, error));
    RF_TRY(rf_get_layout(body, &subscription->wants, error));
    if (!rf_reader_done(body))
        return rf_fail_malformed(error, "subscription");

    size_t count = subscription->wants.pieces.count;
    subscription->by_name = calloc(count + 1, sizeof(const rf_piece *));
    if (!subscription->by_name)
        return rf_fail_memory(error, "a receiver's pieces");
    for (size_t index = 0; index < count; index++)
        subscription->by_name[index] = &subscription->wants.pieces.items[index];
    qsort(subscription->by_name, count, sizeof(const rf_piece *), by_name);
    return REFIT_OK;
}

void rf_subscription_free(rf_subscription *subscription)
{
    rf_layout_free(&subscription->wants);
    free(subscription->by_name);
    rf_skip_free(&subscription->skip);
    *subscription = (rf_subscription){0};
}

rf_wants rf_subscription_find(const rf_subscription *subscription, const char *name)
{
    const rf_piece *const *sorted = subscription->by_name;
    size_t count = subscription->wants.pieces.count, low = 0;
    for (size_t high = count; low < high;) {
        size_t middle = low + (high - low) / 2;
        if (strcmp(sorted[middle]->name, name) < 0)
            low = middle + 1;
        else
            high = middle;
    }
    size_t end = low;
    while (end < count && strcmp(sorted[end]->name, name) == 0)
        end++;
    return (rf_wants){sorted + low, end - low};
}
