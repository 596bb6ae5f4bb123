/* Pulses. While an update lasts, sender rank 0 pings everyone in it once a tick. That carries its
 * deadline to them, and shows who is stuck: the one who does not answer. */
#ifndef RF_PULSE_H
#define RF_PULSE_H

#include "update.h"

/* Writes who the update is waiting for to the node's `stall`. */
void rf_pulse_find_stall(const rf_update *update);

/* Pings those who have answered their last ping. */
refit_status rf_pulse_everyone(const rf_update *update, refit_error *error);

#endif
