#include "kernels.h"
#include "reference.h"

#include <criterion/criterion.h>
#include <stdlib.h>

static void allocate(view *v)
{
    view_lay_out(v);
    view_attach(v, malloc(v->bytes));
}

static void pick_pair(view *from, view *to, int64_t most_elements)
{
    int64_t shape[REFIT_MAX_DIMS], room = most_elements;
    int32_t ndim = (int32_t)(pick(0, 7) ? pick(0, 3) : pick(4, REFIT_MAX_DIMS));
    for (int dim = ndim - 1; dim >= 0; dim--) {
        int64_t most = ndim > 3 ? 3 : pick(0, 1) ? 100 : room;
        shape[dim] = pick(1, RF_MIN(most, room));
        room /= shape[dim];
    }
    from->piece = refit_dense_piece("from", NULL, pick_dtype(), ndim, shape, NULL, NULL);
    to->piece = from->piece;
    if (is_float(from->piece.dtype) && pick(0, 1))
        to->piece.dtype = pick_float();
    allocate(from);
    allocate(to);
}

static rf_table table_for(const view *from, const view *to)
{
    rf_layout layout = {0};
    rf_table table = {0};
    cr_assert_eq(rf_layout_append(&layout, &from->piece, NULL), REFIT_OK);
    cr_assert_eq(rf_layout_append(&layout, &to->piece, NULL), REFIT_OK);
    const rf_piece *pieces = layout.pieces.items;
    cr_assert_eq(rf_table_add(&table, &pieces[0].box, rf_piece_side(&pieces[1], pieces[1].address),
                              rf_piece_side(&pieces[0], pieces[0].address), NULL),
                 REFIT_OK);
    rf_layout_free(&layout);
    return table;
}

static uint64_t digest_box(rf_executor *executor, const view *v, const rf_box *box,
                           refit_dtype dtype)
{
    rf_layout layout = {0};
    cr_assert_eq(rf_layout_append(&layout, &v->piece, NULL), REFIT_OK);
    const rf_piece *piece = layout.pieces.items;
    uint64_t digest = 0;
    cr_assert_eq(executor->digest(executor, piece, box ? box : &piece->box, dtype, &digest, NULL),
                 REFIT_OK);
    rf_layout_free(&layout);
    return digest;
}

static void check_random_copy(rf_executor *executor, int seed, int64_t most_elements)
{
    seed_random((uint64_t)seed);
    view from, to;
    pick_pair(&from, &to, most_elements);
    view_fill(&from, 7);
    rf_table table = table_for(&from, &to);
    if (pick(0, 1))
        table.bytes = INT64_MAX; /* as if it were part of a table large enough to stream */
    for (rf_run run = {.table = &table}; run.end < table.end;) {
        run.begin = run.end;
        uint64_t lines = (uint64_t)pick(1, (int64_t)(table.end / RF_TABLE_ALIGN));
        run.end = RF_MIN(run.begin + lines * RF_TABLE_ALIGN, table.end);
        cr_assert_eq(executor->run(executor, &run, NULL), REFIT_OK);
    }
    cr_assert_eq(digest_box(executor, &from, NULL, to.piece.dtype),
                 digest_box(executor, &to, NULL, to.piece.dtype), "seed %d", seed);
    cr_assert(view_check_and_reset(&to, 7, from.piece.dtype), "seed %d", seed);
    rf_table_free(&table);
    free(from.buffer);
    free(to.buffer);
}

Test(copy, any_view_to_any_other_in_any_ranges)
{
    rf_kernel *kernels[MAX_KERNELS];
    for (int kernel = runnable_kernels(kernels); kernel-- > 0;) {
        rf_executor *executor;
        cr_assert_eq(rf_host_executor_create(kernels[kernel], &executor, NULL), REFIT_OK);
        for (int seed = 0; seed < 1500; seed++)
            check_random_copy(executor, seed, seed % 100 ? 20000 : 1000000);
        executor->destroy(executor);
    }
}

static uint64_t digest_rows(rf_executor *executor, const view *v, int64_t first, int64_t count)
{
    rf_box rows = {2, (int64_t[]){first, 0}, (int64_t[]){count, v->piece.extent[1]}};
    return digest_box(executor, v, &rows, REFIT_F32);
}

Test(copy, digests_ignore_tiling_and_strides_but_not_values_or_places)
{
    rf_executor *executor;
    cr_assert_eq(rf_host_executor_create(rf_best_kernel(), &executor, NULL), REFIT_OK);
    for (int seed = 0; seed < 50; seed++) {
        seed_random((uint64_t)seed);
        int64_t shape[] = {pick(2, 40), pick(2, 700)}, cut = pick(1, shape[0] - 1), place;
        view a = {.piece = refit_dense_piece("a", NULL, REFIT_F32, 2, shape, NULL, NULL)}, b = a;
        allocate(&a);
        allocate(&b);
        view_fill(&a, 1);
        view_fill(&b, 1);
        uint64_t whole = digest_rows(executor, &a, 0, shape[0]);
        cr_assert_eq(whole, digest_rows(executor, &b, 0, cut) +
                                digest_rows(executor, &b, cut, shape[0] - cut));

        int64_t other = pick(1, shape[0] * shape[1] - 1);
        memcpy(element_at(&b.piece, 0, &place), element_at(&a.piece, other, &place), 4);
        cr_assert_neq(whole, digest_rows(executor, &b, 0, shape[0]));
        memcpy(element_at(&b.piece, other, &place), element_at(&a.piece, 0, &place), 4);
        cr_assert_neq(whole, digest_rows(executor, &b, 0, shape[0]));
        free(a.buffer);
        free(b.buffer);
    }
    executor->destroy(executor);
}
