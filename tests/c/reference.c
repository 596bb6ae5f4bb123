#include "reference.h"

#include <math.h>
#include <string.h>

static _Thread_local uint64_t random_state;

static uint64_t scramble(uint64_t x)
{
    x = (x ^ x >> 30) * UINT64_C(0xbf58476d1ce4e5b9);
    x = (x ^ x >> 27) * UINT64_C(0x94d049bb133111eb);
    return x ^ x >> 31;
}

void seed_random(uint64_t seed)
{
    random_state = scramble(seed + 1);
}

uint64_t random_bits(void)
{
    return scramble(++random_state);
}

int64_t pick(int64_t least, int64_t most)
{
    return least + (int64_t)(random_bits() % (uint64_t)(most - least + 1));
}

static const refit_dtype dtypes[] = {REFIT_F64, REFIT_F32, REFIT_F16,  REFIT_BF16,   REFIT_I64,
                                     REFIT_I16, REFIT_U32, REFIT_BOOL, REFIT_F8_E4M3};

refit_dtype pick_float(void)
{
    return dtypes[pick(0, 3)];
}

refit_dtype pick_dtype(void)
{
    return pick(0, 1) ? pick_float() : dtypes[pick(0, COUNT_OF(dtypes) - 1)];
}

static int fraction_bits(refit_dtype dtype)
{
    return dtype == REFIT_F64 ? 52 : dtype == REFIT_F32 ? 23 : dtype == REFIT_F16 ? 10 : 7;
}

bool is_float(refit_dtype dtype)
{
    return dtype == REFIT_F64 || dtype == REFIT_F32 || dtype == REFIT_F16 || dtype == REFIT_BF16;
}

typedef struct format {
    int fraction, bias;
    uint64_t sign, infinity;
} format;

static format format_of(refit_dtype dtype)
{
    int width = 8 * (int)refit_dtype_size(dtype), fraction = fraction_bits(dtype);
    uint64_t sign = UINT64_C(1) << (width - 1);
    return (format){fraction, (1 << (width - fraction - 2)) - 1, sign,
                    sign - (UINT64_C(1) << fraction)};
}

static double magnitude_of(uint64_t bits, format f)
{
    bits &= f.sign - 1;
    if (bits >= f.infinity)
        return bits == f.infinity ? INFINITY : NAN;
    int exponent = (int)(bits >> f.fraction);
    uint64_t one = UINT64_C(1) << f.fraction;
    return ldexp((double)(bits % one + (exponent ? one : 0)),
                 (exponent ? exponent : 1) - f.bias - f.fraction);
}

static uint64_t encode(double magnitude, format f)
{
    if (!isfinite(magnitude))
        return isnan(magnitude) ? f.sign - 1 : f.infinity;
    int exponent = magnitude > 0 && ilogb(magnitude) > 1 - f.bias ? ilogb(magnitude) : 1 - f.bias;
    if (exponent > f.bias)
        return f.infinity;
    uint64_t steps = (uint64_t)nearbyint(ldexp(magnitude, f.fraction - exponent));
    return ((uint64_t)(exponent + f.bias - 1) << f.fraction) + steps;
}

uint64_t reference_cast(uint64_t bits, refit_dtype from, refit_dtype to)
{
    if (from == to)
        return bits;
    format source = format_of(from), target = format_of(to);
    return encode(magnitude_of(bits, source), target) | (bits & source.sign ? target.sign : 0);
}

bool same_element(uint64_t a, uint64_t b, refit_dtype dtype)
{
    return a == b || (is_float(dtype) && isnan(magnitude_of(a, format_of(dtype))) &&
                      isnan(magnitude_of(b, format_of(dtype))));
}

enum {
    MARGIN = 128
};

void view_lay_out(view *v)
{
    refit_piece *piece = &v->piece;
    int order[REFIT_MAX_DIMS] = {0};
    bool shuffled = pick(0, 3) == 0;
    for (int i = 0; i < piece->ndim; i++) {
        int other = shuffled ? (int)pick(0, i) : i;
        order[i] = i;
        order[i] = order[other];
        order[other] = i;
    }
    int64_t stride = pick(0, 5) == 0 ? pick(2, 3) : 1;
    for (int i = piece->ndim - 1; i >= 0; i--) {
        piece->stride[order[i]] = stride;
        stride *= piece->extent[order[i]] + (pick(0, 2) == 0 ? pick(1, 3) : 0);
    }
    v->bytes = (size_t)stride * refit_dtype_size(piece->dtype) + 2 * (size_t)MARGIN;
}

void view_attach(view *v, void *buffer)
{
    v->buffer = memset(buffer, GUARD, v->bytes);
    v->piece.data = v->buffer + (pick(0, 1) ? 64 : pick(1, MARGIN));
}

int64_t element_count(const refit_piece *piece)
{
    int64_t count = 1;
    for (int dim = 0; dim < piece->ndim; dim++)
        count *= piece->extent[dim];
    return count;
}

unsigned char *element_at(const refit_piece *piece, int64_t index, int64_t *place)
{
    int64_t elements = 0, scale = 1;
    *place = 0;
    for (int dim = piece->ndim - 1; dim >= 0; dim--) {
        int64_t at = index % piece->extent[dim];
        index /= piece->extent[dim];
        elements += at * piece->stride[dim];
        *place += (piece->offset[dim] + at) * scale;
        scale *= piece->shape[dim];
    }
    return (unsigned char *)piece->data + (size_t)elements * refit_dtype_size(piece->dtype);
}

static uint64_t value_at(uint64_t salt, int64_t place, refit_dtype dtype)
{
    uint64_t bits =
        scramble(scramble(salt) + (uint64_t)place) >> (64 - 8 * refit_dtype_size(dtype));
    if (dtype == REFIT_F64) /* within the narrower types' range, where mistakes would show */
        bits = (bits & ~(UINT64_C(0x7f0) << 52)) | UINT64_C(0x3f0) << 52;
    return bits;
}

void view_fill(const view *v, uint64_t salt)
{
    for (int64_t index = element_count(&v->piece), place; index-- > 0;) {
        unsigned char *element = element_at(&v->piece, index, &place);
        uint64_t bits = value_at(salt, place, v->piece.dtype);
        memcpy(element, &bits, refit_dtype_size(v->piece.dtype));
    }
}

bool view_check_and_reset(const view *v, uint64_t salt, refit_dtype from)
{
    refit_dtype to = v->piece.dtype;
    bool right = true;
    for (int64_t index = element_count(&v->piece), place; index-- > 0;) {
        unsigned char *element = element_at(&v->piece, index, &place);
        uint64_t held = 0, wanted = reference_cast(value_at(salt, place, from), from, to);
        memcpy(&held, element, refit_dtype_size(to));
        memset(element, GUARD, refit_dtype_size(to));
        right &= from == to ? held == wanted : same_element(held, wanted, to);
    }
    for (size_t i = 0; i < v->bytes; i++)
        right &= v->buffer[i] == GUARD;
    return right;
}
