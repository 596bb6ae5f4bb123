/* Enough of msgpack-c's zones for the arena. The tests are short, so nothing is given back. */
#ifndef BARE_MSGPACK_H
#define BARE_MSGPACK_H

#include <stdlib.h>

#define msgpack_zone_new(chunk_size) malloc(1)
#define msgpack_zone_malloc(zone, bytes) malloc(bytes)
#define msgpack_zone_free(zone) free(zone)

#endif
