/* From GGUF's tensor names to Hugging Face's, for the Llama and Qwen families. */
#ifndef SHIM_NAMES_H
#define SHIM_NAMES_H

#include <refit/types.h>

enum {
    NAME_BYTES = 128
};

/* What a tensor is, as far as that decides how it lies. */
typedef enum tensor_role {
    ROLE_PLAIN,
    ROLE_EMBEDDING,
    ROLE_QUERY,
    ROLE_KEY,
    ROLE_EXPERT_GATES,
    ROLE_EXPERT_UPS,
    ROLE_EXPERT_DOWNS,
    ROLE_UNTRAINED /* computed from the model's settings; it has no name in the trainer */
} tensor_role;

typedef struct trainer_name {
    char text[NAME_BYTES]; /* for experts, the name of the module that holds them */
    tensor_role role;
    int32_t ndim; /* ggml cannot tell a vector from a matrix of one row */
} trainer_name;

/* False if the name is not known. */
bool names_translate(const char *gguf_name, trainer_name *name);

/* Refuses an unknown architecture. Otherwise says whether GGUF reorders its Q and K rows. */
bool names_check_architecture(const char *architecture, bool *reorders_rows, refit_error *error);

#endif
