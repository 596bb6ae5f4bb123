#include "source.h"

#include "base/system.h"
#include "memory/host_memory.h"
#include "memory/lease.h"
#include "node/nccl.h"
#include "region/registry.h"

#include <string.h>

refit_status rf_source_open(rf_source *source, refit_error *error)
{
    return rf_mapping_create(&rf_host_memory, RF_LEASE_BYTES, &source->lease, error);
}

void rf_source_close(rf_source *source)
{
    rf_mapping_release(&source->lease);
    rf_mapping_release(&source->beacon);
    rf_writer_free(&source->description);
}

static bool same_bytes(const msgpack_sbuffer *a, const msgpack_sbuffer *b)
{
    return a->size == b->size && memcmp(a->data, b->data, a->size) == 0;
}

/* A stream's outline stands in for the layout, which is empty. */
static refit_status put_outline(rf_writer *description, refit_pieces outline, refit_error *error)
{
    rf_layout layout = {0};
    refit_status status = rf_layout_outline(&layout, outline, error);
    rf_put_layout(description, &layout);
    rf_layout_free(&layout);
    return status;
}

/* Private memory that merely moved leaves the description as it was, so no receiver plans again. */
static refit_status describe(rf_source *source, rf_holdings *holdings, const rf_order *order,
                             refit_error *error)
{
    source->serial++;
    source->described_serial = 0;
    RF_TRY(rf_registry_locate(&holdings->layout, error));
    rf_writer description = {0};
    rf_put_region(&description, rf_mapping_name(&source->lease));
    rf_put_card(&description, &source->card);
    rf_put_skip(&description, &(rf_skip){holdings->skip.names, order->only});
    refit_status status = REFIT_OK;
    if (order->kind == RF_UPDATE_STREAM)
        status = put_outline(&description, order->outline, error);
    else
        rf_put_layout(&description, &holdings->layout);
    if (status != REFIT_OK || description.failed) {
        rf_writer_free(&description);
        return status == REFIT_OK ? rf_fail_memory(error, "a layout") : status;
    }
    if (!same_bytes(&description.buffer, &source->description.buffer))
        source->layout_id = rf_random_id();
    rf_writer_free(&source->description);
    source->description = description;
    return REFIT_OK;
}

static refit_status make_card(rf_source *source, const rf_node *node, bool offers_nccl,
                              refit_error *error)
{
    const rf_gpu *gpu = node->hardware.gpu;
    if (!gpu)
        return REFIT_OK;
    if (source->beacon.id == 0)
        RF_TRY(rf_mapping_create(rf_gpu_memory(gpu), 1, &source->beacon, error));
    source->card = (rf_card){.uuid = {rf_gpu_uuid(gpu)[0], rf_gpu_uuid(gpu)[1]},
                             .beacon = source->beacon.id,
                             .nccl_version = offers_nccl ? rf_nccl_version() : 0,
                             .nccl_seat = rf_nccl_seat(gpu)};
    return REFIT_OK;
}

refit_status rf_source_refresh(rf_source *source, rf_node *node, const rf_order *order,
                               bool offers_nccl, refit_error *error)
{
    RF_TRY(rf_node_refresh(node, error));
    if (order->kind == RF_UPDATE_STREAM && node->holdings.layout.pieces.count > 0)
        return rf_fail(error, REFIT_INVALID,
                       "a stream needs a sender that has no tensors of its own");
    rf_card described_card = source->card;
    RF_TRY(make_card(source, node, offers_nccl, error));
    uint64_t epoch = rf_registry_epoch(), fingerprint = rf_order_fingerprint(order);
    if (order->kind == RF_UPDATE_STREAM || source->described_serial != node->holdings.serial ||
        source->described_epoch != epoch || source->described_order != fingerprint ||
        memcmp(&described_card, &source->card, sizeof described_card) != 0)
        RF_TRY(describe(source, &node->holdings, order, error));
    source->described_serial = node->holdings.serial;
    source->described_epoch = epoch;
    source->described_order = fingerprint;
    return rf_hardware_check(&node->hardware, &node->holdings, error);
}
