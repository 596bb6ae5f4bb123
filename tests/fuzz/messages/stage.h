/* The stage stands in for the network. Each time the library waits, it gives it the script's next
 * line, and at the script's end it interrupts the call.
 *
 * A line is SEPARATOR, a cue, and the fields of a message or of a lifeline's packet. */
#ifndef FUZZ_STAGE_H
#define FUZZ_STAGE_H

#include "link/hub.h"

#define SEPARATOR "\xc1\xc1" /* no msgpack value starts so */
#define PEERS 2
enum {
    CUE_PEER = 1, /* masks the peer's number */
    CUE_PACKET = 2
};

/* Every random id is 1, so this is a sender's first ticket. */
#define TICKET 2

void stage_build(void);

/* The first `routed` peers speak through the hub, and the others on links of their own. */
void stage_open(const uint8_t *script, size_t size, int routed, bool remote);
void stage_close(void);

rf_link stage_link(int peer);
rf_hub stage_hub(void);
void stage_take_hub(rf_hub *hub);

/* A `refit_hooks.interrupted`. */
bool stage_is_over(void *context);

#endif
