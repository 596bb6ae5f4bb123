#include "announce.h"

#include "plan/catalog.h"

#include <stdlib.h>

/* Where the trainer lists the tensor first. */
static uint64_t first_mention(const rf_tensor *tensor)
{
    uint64_t first = UINT64_MAX;
    for (size_t i = 0; i < tensor->replica_count; i++)
        first =
            RF_MIN(first, (uint64_t)tensor->replicas[i].sender << 32 | tensor->replicas[i].index);
    return first;
}

static int by_first_mention(const void *a, const void *b)
{
    uint64_t left = first_mention(a), right = first_mention(b);
    return RF_ORDER(left, right);
}

static refit_status announce_catalog(const rf_session *session, rf_catalog *catalog,
                                     const rf_skip *skip, refit_error *error)
{
    refit_piece *tensors = calloc(catalog->tensors.count + 1, sizeof *tensors);
    if (!tensors)
        return rf_fail_memory(error, "the list of the trainer's tensors");
    if (catalog->tensors.count > 0)
        qsort(catalog->tensors.items, catalog->tensors.count, sizeof(rf_tensor), by_first_mention);
    size_t count = 0;
    RF_EACH (tensor, &catalog->tensors) {
        const rf_piece *sample = tensor->sample;
        if (!rf_skip_matches(skip, sample->name))
            tensors[count++] = refit_dense_piece(sample->name, NULL, sample->dtype,
                                                 sample->box.ndim, sample->shape, NULL, NULL);
    }
    refit_status status =
        session->config.announce(session->node.hooks.context, (refit_pieces){tensors, count},
                                 session->offer.kind == RF_UPDATE_STREAM, error);
    free(tensors);
    return status;
}

static refit_status announce_layouts(const rf_session *session, refit_error *error)
{
    rf_skip skip = {0};
    rf_catalog catalog = {0};
    rf_problems ignored; /* planning finds them again */
    rf_problems_clear(&ignored);
    rf_layout *layouts = rf_list_layouts(&session->origins);
    refit_status status =
        layouts ? rf_merge_skips(&skip, &session->node.holdings, &session->origins, error)
                : rf_fail_memory(error, "the list of the trainer's tensors");
    if (status == REFIT_OK)
        status =
            rf_catalog_build(&catalog, layouts, session->origins.count, &skip, &ignored, error);
    if (status == REFIT_OK)
        status = announce_catalog(session, &catalog, &skip, error);
    rf_catalog_free(&catalog);
    rf_skip_free(&skip);
    free(layouts);
    return status;
}

static bool any_has_pieces(const rf_origins *origins)
{
    RF_EACH (origin, origins)
        if (origin->layout.pieces.count > 0)
            return true;
    return false;
}

refit_status rf_announce(rf_session *session, refit_error *error)
{
    bool streams = session->offer.kind == RF_UPDATE_STREAM;
    if (!session->config.announce || (session->announced && session->announced_stream == streams))
        return REFIT_OK;
    rf_set_message(error, "the announce hook failed");
    refit_status status =
        streams && !any_has_pieces(&session->origins)
            ? session->config.announce(session->node.hooks.context, (refit_pieces){0}, true, error)
            : announce_layouts(session, error);
    session->announced = status == REFIT_OK;
    session->announced_stream = streams;
    return status;
}
