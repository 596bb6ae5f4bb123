/* The owner's side of a region's leash (see RF_LEASH). All zeros is one that nobody holds. */
#ifndef RF_LEASH_H
#define RF_LEASH_H

#include <refit/types.h>
#include <sys/types.h>

typedef struct rf_leash {
    pid_t process; /* that the sockets are open in; 0 if there are none */
    int own_end;
    int shared_end; /* every receiver gets this one; -1 once it has been recalled */
} rf_leash;

/* A new descriptor for a receiver to hold, or -1. The process lock must be held. */
int rf_leash_lend(rf_leash *leash);

/* Returns once every receiver has unmapped the region. It can be called again after a timeout. */
refit_status rf_leash_recall(rf_leash *leash, refit_error *error);

/* The same without waiting. */
void rf_leash_cut(rf_leash *leash);

#endif
