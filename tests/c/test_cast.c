#include "kernels.h"
#include "reference.h"

#include <criterion/criterion.h>
#include <inttypes.h>

enum {
    BATCH = 1 << 16
};

static const refit_dtype floats[] = {REFIT_F64, REFIT_F32, REFIT_F16, REFIT_BF16};

static void check_batch(const uint64_t *inputs, refit_dtype from, refit_dtype to)
{
    static char packed[BATCH * sizeof(double)], cast[BATCH * sizeof(double)];
    size_t from_size = refit_dtype_size(from), to_size = refit_dtype_size(to);
    for (size_t i = 0; i < BATCH; i++)
        memcpy(packed + i * from_size, &inputs[i], from_size);

    rf_kernel *kernels[MAX_KERNELS];
    for (int kernel = runnable_kernels(kernels); kernel-- > 0;) {
        memset(cast, GUARD, sizeof cast);
        kernels[kernel](&(rf_block){.to = {cast, 0, (int64_t)to_size, to},
                                    .from = {packed, 0, (int64_t)from_size, from},
                                    .rows = 1,
                                    .columns = BATCH},
                        1);
        for (size_t i = 0; i < BATCH; i++) {
            uint64_t got = 0, wanted = reference_cast(inputs[i], from, to);
            memcpy(&got, cast + i * to_size, to_size);
            if (!same_element(got, wanted, to))
                cr_assert_fail("kernel %d, %#x to %#x: %" PRIx64 " gave %" PRIx64 ", not %" PRIx64,
                               kernel, from, to, inputs[i], got, wanted);
        }
    }
}

static void check_to_all(const uint64_t *inputs, refit_dtype from)
{
    for (size_t to = 0; to < COUNT_OF(floats); to++)
        check_batch(inputs, from, floats[to]);
}

static uint64_t inputs[BATCH];

Test(cast, every_16_bit_value)
{
    for (uint64_t i = 0; i < BATCH; i++)
        inputs[i] = i;
    check_to_all(inputs, REFIT_F16);
    check_to_all(inputs, REFIT_BF16);
}

/* The midpoint between each pair of neighbours in a 16-bit type, and a step to either side. */
static void check_ties(refit_dtype narrow, refit_dtype wide)
{
    uint64_t mask = UINT64_MAX >> (64 - 8 * refit_dtype_size(wide));
    for (int64_t step = -1; step <= 1; step++) {
        for (uint64_t i = 0; i < BATCH; i++) {
            uint64_t low = reference_cast(i, narrow, wide);
            uint64_t high = reference_cast((i + 1) % BATCH, narrow, wide);
            inputs[i] = (low / 2 + high / 2 + (uint64_t)step) & mask;
        }
        check_batch(inputs, wide, narrow);
    }
}

Test(cast, ties_round_to_even_once)
{
    check_ties(REFIT_F16, REFIT_F32);
    check_ties(REFIT_F16, REFIT_F64);
    check_ties(REFIT_BF16, REFIT_F32);
    check_ties(REFIT_BF16, REFIT_F64);
}

Test(cast, random_wide_values)
{
    seed_random(1);
    for (int round = 0; round < 4; round++) {
        for (size_t i = 0; i < BATCH; i++) /* few set bits make ties, subnormals and infinities */
            inputs[i] = random_bits() >> 32 & UINT32_MAX << pick(0, 24);
        check_to_all(inputs, REFIT_F32);
        for (size_t i = 0; i < BATCH; i++)
            inputs[i] =
                i % 8 ? reference_cast(inputs[i], REFIT_F32, REFIT_F64) ^ (i & 1) : random_bits();
        check_to_all(inputs, REFIT_F64);
    }
}
