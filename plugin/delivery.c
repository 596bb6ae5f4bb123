#include "delivery.h"

#include "plan/catalog.h"
#include "transfer.h"

#include <stdlib.h>
#include <string.h>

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
    rf_set_message(error, "the announce hook failed");
    refit_status status = session->config.announce(session->node.hooks.context,
                                                   (refit_pieces){tensors, count}, error);
    free(tensors);
    return status;
}

refit_status rf_delivery_announce(rf_session *session, refit_error *error)
{
    if (!session->config.announce || session->announced)
        return REFIT_OK;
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
    session->announced = status == REFIT_OK;
    rf_catalog_free(&catalog);
    rf_skip_free(&skip);
    free(layouts);
    return status;
}

/* One run of the `load` hook. */
typedef struct loading {
    rf_session *session;
    size_t fetched;
    refit_status status; /* of a failed fetch, which ends the update whatever the hook says */
    refit_error failure;
} loading;

static _Thread_local loading *current;

static refit_status fetch_next(loading *run, void *data, refit_error *error)
{
    rf_session *session = run->session;
    if (run->fetched == session->schedule.parcels.count)
        return rf_fail(error, REFIT_INVALID, "fetch was called with no piece left to deliver");
    const rf_piece *piece = session->schedule.parcels.items[run->fetched].piece;
    uint64_t span = rf_piece_span(piece);
    if (!data && span > 0)
        return rf_fail(error, REFIT_INVALID, "fetch was given no memory for '%s'", piece->name);
    rf_node_progress(&session->node);
    if (piece->processor == RF_GPU) {
        /* A stream-ordered allocator hands out memory that queued work may still be using. */
        RF_TRY(rf_session_await_caller(session, error));
        RF_TRY(rf_gpu_check_range(session->node.hardware.gpu, piece->name, (uintptr_t)data, span,
                                  error));
    }
    return rf_transfer_parcel(session, run->fetched++, data, error);
}

refit_status rf_delivery_fetch(const rf_session *session, void *data, refit_error *error)
{
    loading *run = current;
    if (!run || run->session != session)
        return rf_fail(error, REFIT_INVALID,
                       "pieces can be fetched only inside the `load` hook, on its thread");
    if (run->status == REFIT_OK)
        run->status = fetch_next(run, data, &run->failure);
    return run->status == REFIT_OK ? REFIT_OK
                                   : rf_fail(error, run->status, "%s", run->failure.message);
}

static refit_status call_loader(loading *run, refit_error *error)
{
    const rf_session *session = run->session;
    size_t count = session->schedule.parcels.count;
    size_t *indexes = calloc(count + 1, sizeof *indexes);
    if (!indexes)
        return rf_fail_memory(error, "a delivery");
    for (size_t i = 0; i < count; i++)
        indexes[i] = session->schedule.parcels.items[i].piece->index;

    loading *outer = current; /* a loader may pull from another receiver */
    current = run;
    rf_set_message(error, "the load hook failed");
    refit_status status = session->config.load(session->node.hooks.context, indexes, count, error);
    current = outer;
    free(indexes);
    return status;
}

refit_status rf_delivery_run(rf_session *session, refit_error *error)
{
    if (!session->config.load)
        return REFIT_OK;
    loading run = {.session = session};
    refit_status status = call_loader(&run, error);
    if (run.status != REFIT_OK)
        return rf_fail(error, run.status, "%s", run.failure.message);
    RF_TRY(status);
    size_t left = session->schedule.parcels.count - run.fetched;
    if (left > 0)
        return rf_fail(error, REFIT_INVALID, "the loader stopped before '%s', with %zu untaken",
                       session->schedule.parcels.items[run.fetched].piece->name, left);
    rf_node_progress(&session->node);
    return rf_session_await_caller(session, error); /* for the loader's own copies */
}
