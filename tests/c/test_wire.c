#include "reference.h"
#include "wire/protocol.h"

#include <criterion/criterion.h>
#include <stdlib.h>

static rf_layout sample_layout(void)
{
    static float data[64];
    refit_piece pieces[] = {
        refit_dense_piece("a", data, REFIT_F32, 2, (int64_t[]){300, 7}, (int64_t[]){290, 1},
                          (int64_t[]){4, 5}),
        refit_dense_piece("b", data + 32, REFIT_BF16, 0, NULL, NULL, NULL),
        refit_dense_piece("tied", data + 32, REFIT_BF16, 0, NULL, NULL, NULL),
    };
    rf_layout layout = {0};
    cr_assert_eq(rf_layout_describe(&layout, (refit_pieces){pieces, 3}, &(rf_skip){0}, NULL),
                 REFIT_OK);
    cr_assert(RF_APPEND(&layout.regions, (rf_region_name){77, 100}));
    layout.pieces.items[0].region = 0;
    layout.pieces.items[0].region_offset = 20;
    return layout;
}

/* In a buffer of its exact size, so that the sanitizer sees a read past its end. */
static rf_reader mutate(const rf_writer *original)
{
    size_t size =
        pick(0, 3) ? original->buffer.size : (size_t)pick(1, (int64_t)original->buffer.size);
    char *data = memcpy(malloc(size), original->buffer.data, size);
    for (int64_t left = pick(0, 3); left > 0; left--)
        data[pick(0, (int64_t)size - 1)] = (char)(pick(0, 1) ? pick(0, 9) : pick(0, 255));
    return (rf_reader){.data = data, .size = size};
}

static void assert_inside(const rf_box *box, const int64_t *offset, const int64_t *extent)
{
    for (int dim = 0; dim < box->ndim; dim++)
        cr_assert(box->offset[dim] >= offset[dim] &&
                  box->offset[dim] + box->extent[dim] <= offset[dim] + extent[dim]);
}

static void assert_safe(const rf_layout *layout)
{
    RF_EACH (piece, &layout->pieces) {
        assert_inside(&piece->box, (int64_t[REFIT_MAX_DIMS]){0}, piece->shape);
        cr_assert_lt(piece->tie, layout->pieces.count);
        if (piece->region != RF_NO_REGION)
            cr_assert_leq(piece->region_offset + rf_piece_span(piece),
                          layout->regions.items[piece->region].bytes);
    }
}

Test(wire, a_damaged_layout_is_refused_or_safe)
{
    rf_layout original = sample_layout();
    rf_writer writer = {0};
    rf_put_layout(&writer, &original);
    int accepted = 0;
    seed_random(1);
    for (int round = 0; round < 20000; round++) {
        rf_reader reader = mutate(&writer);
        rf_layout layout = {0};
        if (rf_get_layout(&reader, &layout, NULL) == REFIT_OK) {
            assert_safe(&layout);
            accepted++;
        }
        rf_layout_free(&layout);
        free((void *)reader.data);
    }
    cr_assert(accepted > 2000 && accepted < 18000, "%d", accepted);
    rf_writer_free(&writer);
    rf_layout_free(&original);
}

Test(wire, damaged_claims_are_refused_or_safe)
{
    rf_layout layout = sample_layout();
    rf_claim two[] = {{layout.pieces.items[0].box, RF_CLAIM_BUCKET, REFIT_BF16, 0, 0, RF_LANE_HOST},
                      {layout.pieces.items[2].box, RF_CLAIM_NOTED, REFIT_BF16, 2, 0, RF_LANE_HOST}};
    rf_writer writer = {0};
    rf_put_claims(&writer, &(rf_claims){two, 2, 2});
    int accepted = 0;
    seed_random(2);
    for (int round = 0; round < 20000; round++) {
        rf_reader reader = mutate(&writer);
        rf_claims claims = {0};
        rf_arena arena = {0};
        accepted += rf_get_claims(&reader, &layout, &claims, &arena, NULL) == REFIT_OK;
        RF_EACH (claim, &claims) {
            cr_assert_lt(claim->source, layout.pieces.count);
            const rf_box *whole = &layout.pieces.items[claim->source].box;
            assert_inside(&claim->box, whole->offset, whole->extent);
        }
        free(claims.items);
        rf_arena_free(&arena);
        free((void *)reader.data);
    }
    cr_assert(accepted > 2000 && accepted < 18000, "%d", accepted);
    rf_writer_free(&writer);
    rf_layout_free(&layout);
}

Test(wire, a_declared_array_is_refused_before_anything_is_allocated)
{
    rf_reader reader = {.data = "\xdd\xff\xff\xff\xff", .size = 5};
    cr_assert_eq(rf_get_u64(&reader), 0);
    cr_assert(reader.failed);
}
