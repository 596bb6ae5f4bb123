#include "usage/ledger.h"

static _Atomic int64_t counts[REFIT_LAST_CUDA + 1][RF_TAGS];

void rf_ledger_add(refit_memory memory, rf_tag tag, int64_t bytes)
{
    counts[memory][tag] += bytes;
}

int64_t rf_ledger_read(refit_memory memory, rf_tag tag)
{
    return counts[memory][tag];
}
