/* Scripts in which the peers behave, and which between them hold every type of message. */
#ifndef FUZZ_SEEDS_H
#define FUZZ_SEEDS_H

/* Aborts if one does not end as it should, which means that the protocol has changed. */
void seeds_write(const char *folder);

#endif
