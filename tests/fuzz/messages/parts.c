#include "parts.h"

#include "coordinator.h"
#include "delivery.h"
#include "follower.h"
#include "pull.h"

#include <stdlib.h>

#define LARGEST_PARCEL 65536

static refit_error error;

static refit_piece matrix(void *data, refit_dtype dtype)
{
    return refit_dense_piece("a", data, dtype, 2, (int64_t[]){4, 6}, NULL, NULL);
}

static refit_piece vector(const char *name, void *data)
{
    return refit_dense_piece(name, data, REFIT_U8, 1, (int64_t[]){16}, NULL, NULL);
}

/* No socket can be at this endpoint. */
static refit_options options_for(refit_pieces pieces, int rank, int world_size, void *context)
{
    return (refit_options){.endpoint = "ipc:///dev/null/refit",
                           .rank = rank,
                           .world_size = world_size,
                           .pieces = pieces,
                           .hooks = {.context = context, .interrupted = stage_is_over}};
}

static refit_status announce(void *context, refit_pieces tensors, bool streams, refit_error *why)
{
    (void)context, (void)streams, (void)why;
    RF_EACH (tensor, &tensors)
        if (strlen(tensor->name) > REFIT_MAX_NAME_BYTES || tensor->ndim > REFIT_MAX_DIMS)
            abort();
    return REFIT_OK;
}

/* Each parcel gets memory of its exact size, so that ASan sees a write past it. */
static refit_status load(void *session, refit_error *why)
{
    for (;;) {
        const refit_parcel *parcel;
        RF_TRY(rf_delivery_next(session, &parcel, why));
        if (!parcel)
            return REFIT_OK;
        size_t bytes = refit_dtype_size(parcel->dtype);
        for (int dim = 0; dim < parcel->ndim; dim++)
            bytes *= (size_t)parcel->extent[dim];
        if (bytes > LARGEST_PARCEL)
            return REFIT_NO_MEMORY;
        void *data = malloc(bytes);
        refit_status status = rf_delivery_fetch(session, data, why);
        free(data);
        RF_TRY(status);
    }
}

static refit_status play_receiver(uint8_t settings)
{
    uint16_t a[24];
    uint8_t b[16];
    refit_piece pieces[] = {matrix(a, REFIT_BF16), vector("b", b), vector("t", b),
                            vector("c", REFIT_DELIVERED), vector("", REFIT_DELIVERED_REST)};
    rf_session session = {0};
    rf_weights weights = {0};
    refit_receiver_config config = {.options = options_for((refit_pieces){pieces, 5}, 0,
                                                           settings & WITH_MATE ? 2 : 1, &session),
                                    .announce = announce,
                                    .load = load};
    if (rf_session_open(&session, &config, &error) != REFIT_OK ||
        !RF_APPEND(&session.origins, (rf_origin){0}))
        abort();
    for (int peer = 0; peer < PEERS; peer++)
        session.origins.items[peer].link = stage_link(peer);
    refit_status status = rf_pull(&session, &weights, REFIT_WAIT_FOREVER, &error);
    rf_session_close(&session);
    rf_weights_free(&weights);
    return status;
}

static refit_status next_tensor(void *context, refit_piece *tensor, refit_error *why)
{
    (void)why;
    refit_pieces *left = context;
    if (left->count > 0)
        *tensor = left->items[--left->count];
    return REFIT_OK;
}

static refit_status lead(rf_station *station, refit_status status)
{
    rf_coordinator coordinator = {.quorum = 1};
    RF_TRY(rf_roster_init(&coordinator.roster, 2, &error));
    status = rf_coordinate(&coordinator, station, status, &(int64_t){1}, &error);
    rf_roster_free(&coordinator.roster);
    return status;
}

static refit_status follow(rf_station *station, refit_status status)
{
    rf_link leader = stage_link(1);
    status = rf_follow(station, &leader, status, &(int64_t){1}, &error);
    rf_link_close(&leader);
    return status;
}

static refit_status play_sender(bool leads, rf_update_kind kind)
{
    float a[24] = {0};
    uint8_t b[16] = {0};
    refit_piece pieces[] = {matrix(a, REFIT_F32), vector("b", b)};
    refit_pieces all = {pieces, 2};
    refit_options options =
        options_for(kind == RF_UPDATE_STREAM ? (refit_pieces){0} : all, !leads, 2, NULL);
    rf_station station = {.supply = {.ticket = TICKET - 1, .bucket_bytes = 256},
                          .hub = stage_hub()};
    if (rf_node_open(&station.supply.node, (rf_node_config){.options = &options}, RF_READ_FROM,
                     &error) != REFIT_OK ||
        rf_source_open(&station.supply.source, &error) != REFIT_OK)
        abort();
    refit_push_options push = {.next = next_tensor, .context = &all};
    refit_status status = rf_station_begin(&station, kind, &push, &error);
    status = leads ? lead(&station, status) : follow(&station, status);
    rf_station_end(&station, status);
    free(refit_plan_format(rf_forecast_finish(&station.forecast)));
    stage_take_hub(&station.hub);
    rf_station_close(&station);
    return status;
}

refit_status parts_play(const uint8_t *script, size_t size)
{
    if (size == 0)
        return REFIT_INVALID;
    uint8_t settings = script[0];
    int routed = settings & LEADER ? 2 : settings & FOLLOWER ? 1 : 0;
    stage_open(script + 1, size - 1, routed, settings & REMOTE);
    refit_status status =
        routed ? play_sender(settings & LEADER, (settings >> KIND_SHIFT) % RF_UPDATE_KINDS)
               : play_receiver(settings);
    stage_close();
    return status;
}
