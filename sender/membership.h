/* Peers coming to and going from sender rank 0. A failure here ends the update for everyone. */
#ifndef RF_MEMBERSHIP_H
#define RF_MEMBERSHIP_H

#include "update.h"

/* Takes a message from a peer that has no place yet. Anything but an introduction is dropped. */
refit_status rf_membership_admit(rf_update *update, rf_link *link, rf_message *message,
                                 refit_error *error);

/* Takes the peers that are gone off the roster, and frees their links. */
refit_status rf_membership_reap(rf_update *update, refit_error *error);

#endif
