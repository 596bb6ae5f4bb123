#include "intake.h"

#include <search.h>
#include <stdlib.h>
#include <string.h>

refit_status rf_intake_open(rf_intake *intake, rf_session *session, rf_weights *weights,
                            refit_error *error)
{
    size_t count = session->node.holdings.layout.pieces.count + 1;
    *intake = (rf_intake){.tap.session = session,
                          .weights = weights,
                          .suppliers = calloc(count, sizeof(uint32_t)),
                          .fillers = calloc(count, sizeof(uint32_t)),
                          .sums = calloc(count, sizeof(rf_sum))};
    return intake->suppliers && intake->fillers && intake->sums ? REFIT_OK
                                                                : rf_fail_memory(error, "a stream");
}

void rf_intake_close(rf_intake *intake)
{
    rf_tap_close(&intake->tap);
    free(intake->suppliers);
    free(intake->fillers);
    free(intake->sums);
    tdestroy(intake->unlisted, free);
}

static const rf_piece *pieces_of(const rf_intake *intake)
{
    return intake->tap.session->node.holdings.layout.pieces.items;
}

static bool is_unlisted(const rf_intake *intake, const rf_piece *piece)
{
    return piece == intake->tap.unlisted.pieces.items;
}

typedef struct arrival {
    uint32_t supplier;
    char name[];
} arrival;

static int by_name(const void *a, const void *b)
{
    return strcmp(((const arrival *)a)->name, ((const arrival *)b)->name);
}

/* Where the piece's supplier is noted. NULL when out of memory. */
static uint32_t *supplier_of(rf_intake *intake, const rf_piece *piece)
{
    if (!is_unlisted(intake, piece))
        return &intake->suppliers[piece - pieces_of(intake)];
    size_t size = strlen(piece->name) + 1;
    arrival *fresh = calloc(1, sizeof *fresh + size);
    if (!fresh)
        return NULL;
    memcpy(fresh->name, piece->name, size);
    arrival **known = tsearch(fresh, &intake->unlisted, by_name);
    if (!known || *known != fresh)
        free(fresh);
    return known ? &(*known)->supplier : NULL;
}

static refit_status tear(rf_intake *intake, refit_error *error)
{
    const rf_session *session = intake->tap.session;
    if (!intake->torn)
        RF_TRY(rf_weights_tear(intake->weights, &session->schedule.skip, error));
    intake->torn = true;
    return REFIT_OK;
}

static refit_status unpack(rf_intake *intake, const rf_piece *piece, void *data, refit_error *error)
{
    const rf_schedule *schedule = &intake->tap.session->schedule;
    rf_run like = {.begin = schedule->positions[piece - pieces_of(intake)],
                   .to_shift = (uintptr_t)data,
                   .read_soon = piece->delivered};
    if (rf_box_volume(&piece->box) > 0)
        like.table = &schedule->unpacking[piece->processor];
    return rf_tap_take(&intake->tap, piece, like, error);
}

static refit_status digest(const rf_intake *intake, const rf_piece *piece, uint64_t *out,
                           refit_error *error)
{
    rf_executor *executor = intake->tap.session->node.hardware.executors[piece->processor];
    return executor->digest(executor, piece, &piece->box, piece->dtype, out, error);
}

/* A second name for a memory must leave it as the first did. */
static refit_status write_in_place(rf_intake *intake, const rf_piece *piece, refit_error *error)
{
    uint32_t *filler = &intake->fillers[piece->tie];
    intake->sums[piece - pieces_of(intake)] = (rf_sum){intake->tap.digest, true};
    if (*filler == 0) {
        *filler = (uint32_t)(piece - pieces_of(intake)) + 1;
        return unpack(intake, piece, NULL, error);
    }
    uint64_t before, after, *done_bytes = &intake->tap.session->offer.done_bytes;
    RF_TRY(digest(intake, piece, &before, error));
    RF_TRY(unpack(intake, piece, NULL, error));
    RF_TRY(digest(intake, piece, &after, error));
    *done_bytes -= rf_piece_bytes(piece);
    if (before != after)
        return rf_fail(error, REFIT_MISMATCH,
                       "%s and %s are tied in the engine, but differ in the stream",
                       pieces_of(intake)[*filler - 1].name, piece->name);
    return REFIT_OK;
}

static void list_unfilled(rf_intake *intake, rf_problems *problems)
{
    const rf_session *session = intake->tap.session;
    const rf_layout *layout = &session->node.holdings.layout;
    RF_EACH (piece, &layout->pieces)
        if (intake->suppliers[piece - layout->pieces.items] ||
            rf_skip_matches(&session->schedule.skip, piece->name))
            intake->fillers[piece->tie] = 1;
    RF_EACH (piece, &layout->pieces)
        if (!intake->fillers[piece->tie] && rf_box_volume(&piece->box) > 0)
            rf_problems_add(problems, RF_UNFILLED, "%s %s", piece->name,
                            rf_shape_format(piece->box.ndim, piece->shape).text);
}

static refit_status finish(rf_intake *intake, refit_error *error)
{
    rf_session *session = intake->tap.session;
    rf_schedule *schedule = &session->schedule;
    session->streams_are_alike = true;
    RF_EACH (origin, &session->origins)
        session->streams_are_alike &= origin->contents == session->origins.items->contents;
    if (schedule->has_one_supplier && !session->streams_are_alike)
        return rf_fail(error, REFIT_MISMATCH,
                       "the sender ranks gave the same tensors last time, so only one was read, "
                       "but now they gave different ones; push again to read them all");
    rf_problems problems;
    rf_problems_clear(&problems);
    list_unfilled(intake, &problems);
    if (rf_problems_any(&problems))
        return rf_problems_refuse_stream(&problems, error);

    schedule->bytes = session->offer.done_bytes;
    schedule->tally =
        (rf_tally){.route_bytes[REFIT_ROUTE_BUCKET] = schedule->bytes - intake->network_bytes,
                   .route_bytes[REFIT_ROUTE_NETWORK] = intake->network_bytes,
                   .receivers = 1,
                   .why = "a stream goes by bucket"};
    return tear(intake, error);
}

static void count_route(rf_intake *intake, const rf_piece *piece)
{
    bool counts = piece->delivered || intake->fillers[piece->tie] == 0;
    if (counts && intake->tap.session->origins.items[intake->tap.sender].link.remote)
        intake->network_bytes += rf_piece_bytes(piece);
}

refit_status rf_intake_next(rf_intake *intake, const rf_piece **piece, refit_error *error)
{
    for (;;) {
        RF_TRY(rf_tap_next(&intake->tap, piece, error));
        if (!*piece)
            return finish(intake, error);
        uint32_t *supplier = supplier_of(intake, *piece), sender = (uint32_t)intake->tap.sender + 1;
        if (!supplier)
            return rf_fail_memory(error, "a stream");
        if (*supplier == sender)
            return rf_fail(error, REFIT_MISMATCH, "the stream of sender rank %zu gave '%s' twice",
                           intake->tap.sender, (*piece)->name);
        if (*supplier != 0) { /* a replica */
            RF_TRY(rf_tap_take(&intake->tap, *piece, (rf_run){0}, error));
            continue;
        }
        *supplier = sender;
        RF_TRY(tear(intake, error));
        count_route(intake, *piece);
        if ((*piece)->delivered)
            return REFIT_OK;
        RF_TRY(write_in_place(intake, *piece, error));
    }
}

static refit_status unpack_unlisted(rf_intake *intake, const rf_piece *piece, rf_table *table,
                                    void *data, refit_error *error)
{
    if (rf_box_volume(&piece->box) == 0)
        return rf_tap_take(&intake->tap, piece, (rf_run){0}, error);
    rf_executor *executor = intake->tap.session->node.hardware.executors[piece->processor];
    RF_TRY(rf_table_add(table, &piece->box, rf_local_side(piece), rf_stream_side(piece->dtype),
                        error));
    RF_TRY(executor->load(executor, table, error));
    rf_run like = {.table = table, .to_shift = (uintptr_t)data, .read_soon = true};
    return rf_tap_take(&intake->tap, piece, like, error);
}

refit_status rf_intake_deliver(rf_intake *intake, const rf_piece *piece, void *data,
                               refit_error *error)
{
    if (!is_unlisted(intake, piece))
        return unpack(intake, piece, data, error);
    rf_table table = {0};
    refit_status status = unpack_unlisted(intake, piece, &table, data, error);
    rf_table_free(&table);
    return status;
}
