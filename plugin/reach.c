#include "reach.h"

#include "collect.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* Only a try can tell: the GPU may be hidden from this process, or the container may forbid it. */
static refit_status probe(rf_session *session, rf_origin *origin, rf_access *access,
                          refit_error *error)
{
    const rf_gpu *gpu = session->node.hardware.gpu;
    const rf_card *card = &origin->card;
    if (card->beacon == 0 || origin->link.remote || rf_gpu_is_cut_off_from(gpu, card->uuid))
        return REFIT_OK;
    int descriptor;
    RF_TRY(rf_collect_descriptor(session, origin, card->beacon, 0, &descriptor, error));
    rf_mapping beacon = {0};
    refit_status status =
        rf_mapping_reserve(rf_gpu_memory(gpu), (rf_region_name){card->beacon, 1}, &beacon, error);
    if (status == REFIT_OK && rf_mapping_import(&beacon, 0, descriptor, false, NULL) == REFIT_OK)
        *access = memcmp(card->uuid, rf_gpu_uuid(gpu), sizeof card->uuid) == 0 ? RF_ACCESS_OWN
                                                                               : RF_ACCESS_PEER;
    rf_mapping_release(&beacon);
    close(descriptor);
    return status;
}

static int nearness(rf_reach reach)
{
    return (int)reach.access + (reach.remote ? 0 : RF_ACCESS_OWN + 1);
}

int rf_reach_nearest(const rf_session *session, const rf_reach *reach)
{
    size_t count = session->origins.count, best = 0;
    for (size_t tries = 0; tries < count; tries++) {
        size_t sender = ((size_t)session->offer.seat + tries) % count;
        if (tries == 0 || nearness(reach[sender]) > nearness(reach[best]))
            best = sender;
    }
    return (int)best;
}

/* NCCL needs one version on all its ranks, and each on a GPU of its own. */
static bool can_join_earlier(const rf_origins *origins, const rf_origin *origin, uint64_t version)
{
    for (const rf_origin *earlier = origins->items; earlier < origin; earlier++)
        if (earlier->card.nccl_seat == origin->card.nccl_seat)
            return false;
    return version != 0 && origin->card.nccl_version == version;
}

static bool senders_can_connect(const rf_origins *origins)
{
    RF_EACH (origin, origins)
        if (!can_join_earlier(origins, origin, origins->items->card.nccl_version))
            return false;
    return true;
}

/* Ranks on other hosts that no relay serves send straight to us, if NCCL can take them. */
static void choose_nccl_ranks(rf_session *session, rf_reach *reach)
{
    const rf_gpu *gpu = session->node.hardware.gpu;
    bool usable = session->node.holdings.layout.gpu != REFIT_HOST && !session->communicator.broken;
    int members = 0;
    RF_EACH (origin, &session->origins) {
        rf_reach *way = &reach[origin - session->origins.items];
        bool joins = usable && way->remote && way->access == RF_ACCESS_NONE &&
                     origin->card.nccl_seat != rf_nccl_seat(gpu) &&
                     can_join_earlier(&session->origins, origin, rf_nccl_version());
        int rank = joins ? ++members : 0;
        session->has_met &= origin->nccl_rank == rank;
        origin->nccl_rank = rank;
        way->access = joins ? RF_ACCESS_PEER : way->access;
    }
}

static refit_status survey_gpus(rf_session *session, rf_reach *reach, int *relay,
                                refit_error *error)
{
    for (size_t sender = 0; sender < session->origins.count; sender++)
        RF_TRY(probe(session, &session->origins.items[sender], &reach[sender].access, error));
    int nearest = rf_reach_nearest(session, reach);
    *relay = reach[nearest].access == RF_ACCESS_OWN ? nearest : -1;

    const char *peer_access = getenv("REFIT_PEER_ACCESS");
    bool maps_peers = !peer_access || strcmp(peer_access, "0") != 0;
    bool gathers = *relay >= 0 && senders_can_connect(&session->origins);
    for (int sender = 0; sender < (int)session->origins.count; sender++)
        if (sender != *relay && (reach[sender].access == RF_ACCESS_NONE || !maps_peers))
            reach[sender].access = gathers ? RF_ACCESS_RELAY : RF_ACCESS_NONE;
    return REFIT_OK;
}

refit_status rf_reach_survey(rf_session *session, rf_reach *reach, int *relay, refit_error *error)
{
    *relay = -1;
    for (size_t sender = 0; sender < session->origins.count; sender++)
        reach[sender].remote = session->origins.items[sender].link.remote;
    if (session->node.holdings.layout.gpu != REFIT_HOST)
        RF_TRY(survey_gpus(session, reach, relay, error));
    choose_nccl_ranks(session, reach);
    return REFIT_OK;
}
