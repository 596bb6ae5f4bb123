/* Growable arrays that report a lack of memory, and small arithmetic. */
#ifndef RF_ARRAY_H
#define RF_ARRAY_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define RF_MIN(a, b) ((a) < (b) ? (a) : (b))
#define RF_MAX(a, b) ((a) > (b) ? (a) : (b))
#define RF_ORDER(a, b) (((a) > (b)) - ((a) < (b)))

static inline uint64_t rf_round_up(uint64_t value, uint64_t step)
{
    return (value + step - 1) / step * step;
}

/* All zeros is the empty array. Release it with free(array.items). */
#define RF_ARRAY(type)                                                                             \
    struct {                                                                                       \
        __typeof__(type) *items;                                                                   \
        size_t count, capacity;                                                                    \
    }

/* Returns `items` with room for one more than `count`. Out of memory, it changes nothing. */
void *rf_grow(void *items, size_t count, size_t *capacity, size_t item_size);

/* Appends a value, and evaluates to false if there is no memory for it. */
#define RF_APPEND(array, ...)                                                                      \
    ((array)->items = rf_grow((array)->items, (array)->count, &(array)->capacity,                  \
                              sizeof(__typeof__(*(array)->items))),                                \
     (array)->count < (array)->capacity &&                                                         \
         ((array)->items[(array)->count++] = (__VA_ARGS__), true))

/* Removes an item by moving the last one into its place. */
#define RF_REMOVE(array, index) ((array)->items[index] = (array)->items[--(array)->count])

/* Loops over pointers to the items of anything that has `items` and `count`. */
#define RF_EACH(item, array)                                                                       \
    for (__typeof__(*(array)->items) *(item) = (array)->items;                                     \
         (array)->count > 0 && (item) < (array)->items + (array)->count; (item)++)

#endif
