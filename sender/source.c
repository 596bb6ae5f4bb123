#include "source.h"

#include "base/system.h"
#include "memory/lease.h"
#include "registry.h"

#include <string.h>

refit_status rf_source_open(rf_source *source, const rf_node *node, refit_error *error)
{
    return rf_memory_create_backed(node->memory, RF_LEASE_BYTES, &source->lease, error);
}

void rf_source_close(rf_source *source, const rf_node *node)
{
    node->memory->release(&source->lease);
    rf_writer_free(&source->description);
}

static bool same_bytes(const msgpack_sbuffer *a, const msgpack_sbuffer *b)
{
    return a->size == b->size && memcmp(a->data, b->data, a->size) == 0;
}

/* Private memory that merely moved leaves the description as it was, so no receiver plans again. */
static refit_status describe(rf_source *source, rf_holdings *holdings, refit_error *error)
{
    RF_TRY(rf_registry_locate(&holdings->layout, error));
    rf_writer description = {0};
    rf_put_region(&description, rf_mapping_name(&source->lease));
    rf_put_skip(&description, &holdings->skip);
    rf_put_layout(&description, &holdings->layout);
    if (description.failed) {
        rf_writer_free(&description);
        return rf_fail_memory(error, "a layout");
    }
    if (!same_bytes(&description.buffer, &source->description.buffer))
        source->layout_id = rf_random_id();
    rf_writer_free(&source->description);
    source->description = description;
    return REFIT_OK;
}

refit_status rf_source_refresh(rf_source *source, rf_node *node, refit_error *error)
{
    RF_TRY(rf_holdings_refresh(&node->holdings, &node->hooks, error));
    uint64_t epoch = rf_registry_epoch();
    if (source->described_serial == node->holdings.serial && source->described_epoch == epoch)
        return REFIT_OK;
    RF_TRY(describe(source, &node->holdings, error));
    source->described_serial = node->holdings.serial;
    source->described_epoch = epoch;
    return REFIT_OK;
}
