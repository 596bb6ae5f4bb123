/* What one sender rank publishes: its layout, its lease and its card. All zeros is a closed source.
 */
#ifndef RF_SOURCE_H
#define RF_SOURCE_H

#include "node/node.h"
#include "order.h"

typedef struct rf_source {
    rf_mapping lease, beacon;
    rf_card card;
    rf_writer description; /* the fields of RF_MSG_LAYOUT */
    uint64_t layout_id;    /* changes only when the description does */
    uint64_t serial;       /* rises whenever a piece may have moved */
    uint64_t described_serial, described_epoch, described_order;
} rf_source;

refit_status rf_source_open(rf_source *source, refit_error *error);
void rf_source_close(rf_source *source);

/* Looks at the caller's pieces, and at the process's regions, afresh. */
refit_status rf_source_refresh(rf_source *source, rf_node *node, const rf_order *order,
                               bool offers_nccl, refit_error *error);

#endif
