/* The thread that takes updates, so that an idle server gets them too. */
#ifndef SHIM_UPDATER_H
#define SHIM_UPDATER_H

#include "abi.h"
#include "settings.h"

/* The model must outlive the updater. */
bool updater_start(const llama_model *model, const shim_settings *settings, refit_error *error);

/* Leaves the trainer in good order. Does nothing unless the updater was started. */
void updater_stop(void);

#endif
