#ifndef SHIM_HOOK_MODEL_H
#define SHIM_HOOK_MODEL_H

#include "abi.h"

/* The model that takes updates, or NULL before it is loaded. */
const llama_model *served_model(void);

#endif
