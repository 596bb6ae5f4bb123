/* The shim's settings, which come from the environment. */
#ifndef SHIM_SETTINGS_H
#define SHIM_SETTINGS_H

#include <refit/types.h>

typedef struct shim_settings {
    const char *endpoint;
    const char *engine;    /* may be NULL */
    double timeout;        /* seconds without progress in an update */
    double drain;          /* seconds that running requests get to finish before an update */
    bool separate_experts; /* the trainer names each expert, as a checkpoint does */
} shim_settings;

bool settings_read(shim_settings *settings, refit_error *error);

#endif
