/* Living with fork(). Trainers fork data loaders, and a child that kept our sockets open would
 * hide its parent's death, so registered descriptors are closed in every child. */
#ifndef RF_FORK_H
#define RF_FORK_H

#include <stdbool.h>
#include <stdint.h>

/* Holds off fork(), and guards process-wide state so that a child never inherits it half-changed.
 * Not recursive. */
void rf_process_lock(void);
void rf_process_unlock(void);

/* Changes in both parent and child at each fork. */
uint64_t rf_fork_count(void);

/* Non-blocking sockets that no child inherits. They return -1 with errno set on failure. */
int rf_private_socket(int family, int type);
int rf_private_accept(int listener);

/* A connected pair of Unix sockets like them, for a caller that holds the process lock. */
bool rf_private_pair_locked(int ends[2]);

/* Takes over a descriptor that was made elsewhere, or closes it and returns -1. */
int rf_private_adopt(int fd);

/* Stops tracking a descriptor that something else is about to close. */
void rf_private_release(int fd);

/* Closes `*fd` unless it is -1, and sets it to -1. Keeps errno. */
void rf_private_close(int *fd);

#endif
