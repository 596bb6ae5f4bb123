#include "delivery.h"

#include "transfer.h"

/* One run of the `load` hook. */
typedef struct loading {
    rf_session *session;
    rf_intake *intake;
    size_t fetched;
    const rf_piece *piece; /* that is next, if that is known */
    bool ended;
    refit_parcel parcel;
    refit_status status; /* of a failed call, which ends the update whatever the hook says */
    refit_error failure;
} loading;

static _Thread_local loading *current;

static refit_status look_ahead(loading *run, refit_error *error)
{
    const rf_schedule *schedule = &run->session->schedule;
    if (run->piece || run->ended)
        return REFIT_OK;
    rf_node_progress(&run->session->node);
    if (run->intake)
        RF_TRY(rf_intake_next(run->intake, &run->piece, error));
    else if (run->fetched < schedule->parcels.count)
        run->piece = schedule->parcels.items[run->fetched].piece;
    run->ended = !run->piece;
    return REFIT_OK;
}

static refit_status fetch_piece(loading *run, void *data, refit_error *error)
{
    rf_session *session = run->session;
    RF_TRY(look_ahead(run, error));
    const rf_piece *piece = run->piece;
    if (!piece)
        return rf_fail(error, REFIT_INVALID, "fetch was called with no piece left to deliver");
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
    run->piece = NULL;
    return run->intake ? rf_intake_deliver(run->intake, piece, data, error)
                       : rf_transfer_parcel(session, run->fetched++, data, error);
}

static refit_status outcome(const loading *run, refit_error *error)
{
    return run->status == REFIT_OK ? REFIT_OK
                                   : rf_fail(error, run->status, "%s", run->failure.message);
}

static refit_status check_caller(const rf_session *session, refit_error *error)
{
    if (!current || current->session != session)
        return rf_fail(error, REFIT_INVALID,
                       "pieces can be fetched only inside the `load` hook, on its thread");
    return outcome(current, error);
}

refit_status rf_delivery_next(const rf_session *session, const refit_parcel **parcel,
                              refit_error *error)
{
    RF_TRY(check_caller(session, error));
    loading *run = current;
    run->status = look_ahead(run, &run->failure);
    RF_TRY(outcome(run, error));
    const rf_piece *piece = run->piece;
    if (piece) {
        bool listed = !run->intake || piece != run->intake->tap.unlisted.pieces.items;
        run->parcel =
            (refit_parcel){listed ? piece->index : session->node.holdings.layout.rest_index,
                           piece->name, piece->dtype, piece->box.ndim, piece->box.extent};
    }
    *parcel = piece ? &run->parcel : NULL;
    return REFIT_OK;
}

refit_status rf_delivery_fetch(const rf_session *session, void *data, refit_error *error)
{
    RF_TRY(check_caller(session, error));
    loading *run = current;
    run->status = fetch_piece(run, data, &run->failure);
    return outcome(run, error);
}

static refit_status call_loader(loading *run, refit_error *error)
{
    const rf_session *session = run->session;
    loading *outer = current; /* a loader may pull from another receiver */
    current = run;
    rf_set_message(error, "the load hook failed");
    refit_status status = session->config.load(session->node.hooks.context, error);
    current = outer;
    RF_TRY(outcome(run, error));
    return status;
}

refit_status rf_delivery_run(rf_session *session, rf_intake *intake, refit_error *error)
{
    loading run = {.session = session, .intake = intake};
    RF_TRY(look_ahead(&run, error));
    if (!session->config.load)
        return REFIT_OK; /* then nothing is delivered, so that has read any stream to its end */
    RF_TRY(call_loader(&run, error));

    /* Writes in place after the loader has returned would miss its post-processing. */
    uint64_t written = session->offer.done_bytes;
    RF_TRY(look_ahead(&run, error));
    if (run.piece)
        return rf_fail(error, REFIT_INVALID, "the loader stopped before '%s'", run.piece->name);
    if (session->offer.done_bytes != written)
        return rf_fail(error, REFIT_INVALID, "the loader stopped before the end of the stream");
    return rf_session_await_caller(session, error); /* for the loader's own copies */
}
