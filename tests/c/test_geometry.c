#include "layout/overlap.h"
#include "reference.h"

#include <criterion/criterion.h>
#include <string.h>

enum {
    SIDE = 5,
    MOST_PARTS = 12
};

static refit_piece pick_box(int32_t ndim)
{
    int64_t shape[] = {SIDE, SIDE, SIDE}, offset[3], extent[3];
    for (int dim = 0; dim < ndim; dim++) {
        offset[dim] = pick(0, 1) ? 0 : pick(0, SIDE - 1);
        extent[dim] = pick(0, 1) ? SIDE - offset[dim] : pick(1, SIDE - offset[dim]);
    }
    static char unread[SIDE * SIDE * SIDE];
    return refit_dense_piece("box", unread, REFIT_U8, ndim, shape, offset, extent);
}

Test(geometry, coverage_matches_painting)
{
    int covered_cases = 0;
    for (int seed = 0; seed < 5000; seed++) {
        seed_random((uint64_t)seed);
        int32_t ndim = (int32_t)pick(0, 3);
        size_t count = (size_t)pick(0, MOST_PARTS);
        refit_piece pieces[MOST_PARTS];
        rf_box boxes[MOST_PARTS];
        const rf_box *parts[MOST_PARTS];
        bool painted[SIDE * SIDE * SIDE] = {false};
        int64_t painted_count = 0, place;
        for (size_t i = 0; i < count; i++) {
            pieces[i] = pick_box(ndim);
            boxes[i] = (rf_box){ndim, pieces[i].offset, pieces[i].extent};
            parts[i] = &boxes[i];
            for (int64_t index = 0; index < element_count(&pieces[i]); index++) {
                element_at(&pieces[i], index, &place);
                painted_count += !painted[place];
                painted[place] = true;
            }
        }
        rf_box whole = {ndim, (int64_t[3]){0}, (int64_t[]){SIDE, SIDE, SIDE}};
        bool covered = painted_count == (int64_t[]){1, 5, 25, 125}[ndim];
        cr_assert_eq(rf_box_covered(&whole, parts, count), covered, "seed %d", seed);
        covered_cases += covered;
    }
    cr_assert(covered_cases > 1000 && covered_cases < 4000);
}

/* Marks the piece's bytes, and returns whether any was marked already. */
static bool paint(const refit_piece *piece)
{
    bool clash = false;
    for (int64_t index = element_count(piece), place; index-- > 0;) {
        unsigned char *element = element_at(piece, index, &place);
        for (size_t i = 0; i < refit_dtype_size(piece->dtype); i++) {
            clash |= element[i];
            element[i] = 1;
        }
    }
    return clash;
}

static refit_status check_writable(const refit_piece *pieces, size_t count, refit_error *error)
{
    rf_layout layout = {0};
    refit_status status =
        rf_layout_describe(&layout, (refit_pieces){pieces, count}, &(rf_skip){0}, error);
    if (status == REFIT_OK)
        status = rf_layout_check_writable(&layout, error);
    rf_layout_free(&layout);
    return status;
}

Test(geometry, overlap_matches_painting)
{
    int clashes = 0;
    for (int seed = 0; seed < 20000; seed++) {
        seed_random((uint64_t)seed);
        unsigned char memory[16384] = {0};
        view views[2];
        for (int i = 0; i < 2; i++) {
            int64_t extent[REFIT_MAX_DIMS] = {pick(1, 3), pick(1, 3), pick(1, 3)};
            views[i].piece = refit_dense_piece(
                i ? "b" : "a", memory + pick(0, 40), pick_dtype(), (int32_t)pick(0, 3),
                (int64_t[REFIT_MAX_DIMS]){3 + i, 3, 3}, NULL, extent);
            view_lay_out(&views[i]);
        }
        refit_piece pieces[] = {views[0].piece, views[1].piece};
        if (pieces[0].ndim == 0 && pieces[1].ndim == 0)
            continue; /* they could be tied */
        paint(&pieces[0]);
        bool clash = paint(&pieces[1]);
        cr_assert_eq(check_writable(pieces, 2, NULL) != REFIT_OK, clash, "seed %d", seed);
        clashes += clash;
    }
    cr_assert(clashes > 4000 && clashes < 16000);
}

static void expect_refusal(refit_piece piece, const char *cause)
{
    refit_error error;
    cr_assert_eq(check_writable(&piece, 1, &error), REFIT_INVALID, "%s", cause);
    cr_assert(strstr(error.message, cause), "%s", error.message);
}

Test(geometry, bad_pieces_are_refused_with_the_cause)
{
    float data[6];
    const refit_piece good =
        refit_dense_piece("w", data, REFIT_F32, 2, (int64_t[]){2, 3}, NULL, NULL);
    refit_piece piece;
#define REFUSED(change, cause) (piece = good, piece.change, expect_refusal(piece, cause))
    REFUSED(name = NULL, "no name");
    REFUSED(data = NULL, "no memory");
    REFUSED(dtype = 0, "has the type");
    REFUSED(memory = 9999, "neither on the host nor on a GPU");
    REFUSED(ndim = 9, "9 dimensions");
    REFUSED(offset[0] = 1, "does not fit");
    REFUSED(offset[0] = INT64_MAX, "does not fit");
    REFUSED(shape[0] = INT64_MIN, "does not fit");
    REFUSED(shape[0] = INT64_MAX, "2^48");
    REFUSED(stride[0] = INT64_MAX, "2^48");
    REFUSED(stride[1] = -1, "negative stride");
    REFUSED(stride[0] = 0, "share memory");
}
