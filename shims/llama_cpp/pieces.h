/* A loaded model's tensors, as pieces of the trainer's. */
#ifndef SHIM_PIECES_H
#define SHIM_PIECES_H

#include "abi.h"

typedef struct piece_list {
    refit_piece *items; /* each owns its name */
    size_t count, capacity;
} piece_list;

/* Fills an empty list, which needs freeing even after a failure. Refuses a model with a trained
 * tensor that cannot be written in place. */
bool pieces_describe(const llama_model *model, bool separate_experts, piece_list *list,
                     refit_error *error);

void pieces_free(piece_list *list);

#endif
