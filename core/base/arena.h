/* An arena: many small allocations that are freed together. All zeros is an empty one. */
#ifndef RF_ARENA_H
#define RF_ARENA_H

#include <stddef.h>

typedef struct rf_arena {
    struct msgpack_zone *zone;
} rf_arena;

/* Both return NULL when out of memory. Allocations are aligned for pointers and int64_t. */
void *rf_arena_allocate(rf_arena *arena, size_t bytes);
char *rf_arena_text(rf_arena *arena, const char *text, size_t length);

void rf_arena_free(rf_arena *arena);

#endif
