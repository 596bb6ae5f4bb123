#include "reach.h"

#include "collect.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* Only a try can tell: the GPU may be hidden from this process, or the container may forbid it. */
static refit_status probe(rf_session *session, rf_origin *origin, rf_reach *reach,
                          refit_error *error)
{
    const rf_gpu *gpu = session->node.hardware.gpu;
    const rf_card *card = &origin->card;
    if (card->beacon == 0 || rf_gpu_is_cut_off_from(gpu, card->uuid))
        return REFIT_OK;
    int descriptor;
    RF_TRY(rf_collect_descriptor(session, origin, card->beacon, 0, &descriptor, error));
    rf_mapping beacon = {0};
    refit_status status =
        rf_mapping_reserve(rf_gpu_memory(gpu), (rf_region_name){card->beacon, 1}, &beacon, error);
    if (status == REFIT_OK && rf_mapping_import(&beacon, 0, descriptor, false, NULL) == REFIT_OK)
        *reach = memcmp(card->uuid, rf_gpu_uuid(gpu), sizeof card->uuid) == 0 ? RF_REACH_OWN
                                                                              : RF_REACH_PEER;
    rf_mapping_release(&beacon);
    close(descriptor);
    return status;
}

static int choose_relay(const rf_session *session, const rf_reach *reach)
{
    size_t count = session->origins.count;
    for (size_t tries = 0; tries < count; tries++) {
        size_t sender = ((size_t)session->offer.seat + tries) % count;
        if (reach[sender] == RF_REACH_OWN)
            return (int)sender;
    }
    return -1;
}

/* NCCL needs every sender rank, each with the same version and on a GPU of its own. */
static bool senders_can_connect(const rf_origins *origins)
{
    RF_EACH (origin, origins) {
        const rf_card *card = &origin->card;
        if (card->nccl_version == 0 || card->nccl_version != origins->items->card.nccl_version)
            return false;
        for (const rf_origin *earlier = origins->items; earlier < origin; earlier++)
            if (earlier->card.nccl_seat == card->nccl_seat)
                return false;
    }
    return true;
}

refit_status rf_reach_survey(rf_session *session, rf_reach *reach, int *relay, refit_error *error)
{
    *relay = -1;
    if (session->node.holdings.layout.gpu == REFIT_HOST)
        return REFIT_OK;
    for (size_t sender = 0; sender < session->origins.count; sender++)
        RF_TRY(probe(session, &session->origins.items[sender], &reach[sender], error));
    *relay = choose_relay(session, reach);

    const char *peer_access = getenv("REFIT_PEER_ACCESS");
    bool maps_peers = !peer_access || strcmp(peer_access, "0") != 0;
    bool gathers = *relay >= 0 && senders_can_connect(&session->origins);
    for (int sender = 0; sender < (int)session->origins.count; sender++)
        if (sender != *relay && (reach[sender] == RF_REACH_NONE || !maps_peers))
            reach[sender] = gathers ? RF_REACH_NCCL : RF_REACH_NONE;
    return REFIT_OK;
}
