/* The process's count of the memory that it holds apart from regions, for the memory report. */
#ifndef RF_LEDGER_H
#define RF_LEDGER_H

#include <refit/types.h>

typedef enum rf_tag {
    RF_TAG_STAGING,
    RF_TAG_PINNED,
    RF_TAGS
} rf_tag;

void rf_ledger_add(refit_memory memory, rf_tag tag, int64_t bytes);
int64_t rf_ledger_read(refit_memory memory, rf_tag tag);

#endif
