/* The parts that the library plays. A script's first byte chooses one, and its settings. */
#ifndef FUZZ_PARTS_H
#define FUZZ_PARTS_H

#include "stage.h"

enum {
    RECEIVER = 0,  /* its peers are sender ranks 0 and 1 */
    LEADER = 1,    /* sender rank 0 of 2; both peers come to its hub */
    FOLLOWER = 2,  /* sender rank 1 of 2; peer 0 comes to its hub, and peer 1 is rank 0 */
    REMOTE = 4,    /* the peers are on other hosts */
    WITH_MATE = 8, /* a receiver is one of two in its engine */
    KIND_SHIFT = 4 /* the bits from here on are a sender's rf_update_kind */
};

/* Returns the status of the push or pull. */
refit_status parts_play(const uint8_t *script, size_t size);

#endif
