/* What the tests compare the library with. It shares no code with the library. */
#ifndef TEST_REFERENCE_H
#define TEST_REFERENCE_H

#include <refit/types.h>

#define COUNT_OF(array) (sizeof(array) / sizeof *(array))

/* Seeded, and private to each thread. `pick` includes both ends. */
void seed_random(uint64_t seed);
uint64_t random_bits(void);
int64_t pick(int64_t least, int64_t most);
refit_dtype pick_float(void);
refit_dtype pick_dtype(void);

bool is_float(refit_dtype dtype);

/* Casts an element's bits by arithmetic on its value. Every NaN becomes the same NaN. */
uint64_t reference_cast(uint64_t bits, refit_dtype from, refit_dtype to);
bool same_element(uint64_t a, uint64_t b, refit_dtype dtype);

/* A piece in a buffer of its own, which has gaps, guard bytes and any alignment. */
typedef struct view {
    refit_piece piece;
    unsigned char *buffer;
    size_t bytes;
} view;

#define GUARD 0xa5

/* Gives the piece random strides, and sets `bytes` to the size of the buffer that they need. */
void view_lay_out(view *v);
/* Fills `buffer` with GUARD, and places the piece in it. */
void view_attach(view *v, void *buffer);

int64_t element_count(const refit_piece *piece);
/* The `index`th element, in row-major order: its address, and its index in the whole tensor. */
unsigned char *element_at(const refit_piece *piece, int64_t index, int64_t *place);

/* Sets each element to a hash of `salt` and its place. */
void view_fill(const view *v, uint64_t salt);
/* Whether the view holds what view_fill gives a `from` view, cast, and nothing else was written.
 * Puts GUARD back everywhere. */
bool view_check_and_reset(const view *v, uint64_t salt, refit_dtype from);

#endif
