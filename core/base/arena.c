#include "base/arena.h"

#include <msgpack.h>
#include <string.h>

void *rf_arena_allocate(rf_arena *arena, size_t bytes)
{
    if (!arena->zone)
        arena->zone = msgpack_zone_new(MSGPACK_ZONE_CHUNK_SIZE);
    return arena->zone ? msgpack_zone_malloc(arena->zone, bytes) : NULL;
}

char *rf_arena_text(rf_arena *arena, const char *text, size_t length)
{
    char *copy = rf_arena_allocate(arena, length + 1);
    if (!copy)
        return NULL;
    memcpy(copy, text, length);
    copy[length] = '\0';
    return copy;
}

void rf_arena_free(rf_arena *arena)
{
    if (arena->zone)
        msgpack_zone_free(arena->zone);
    arena->zone = NULL;
}
