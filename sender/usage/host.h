/* The host's memory, as far as this process may use it. */
#ifndef RF_HOST_USAGE_H
#define RF_HOST_USAGE_H

#include <refit/usage.h>

/* Sets `used`, `total` and `this_process`. `root` goes before /proc and /sys, and is "" outside
 * tests. */
void rf_host_measure(const char *root, refit_device_usage *usage);

/* Linux promises memory that it does not have, and then kills; so large requests ask first. */
refit_status rf_host_check_room(uint64_t bytes, refit_error *error);

#endif
