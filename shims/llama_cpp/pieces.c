#include "pieces.h"

#include "message.h"
#include "names.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef struct survey {
    const llama_model *model;
    bool reorders_rows, separate_experts, ties_head;
    piece_list *list;
    refit_error *error;
} survey;

static bool add(const survey *s, refit_piece piece)
{
    piece_list *list = s->list;
    if (list->count == list->capacity) {
        size_t capacity = 2 * list->capacity + 256;
        refit_piece *items = realloc(list->items, capacity * sizeof *items);
        if (!items)
            return SHIM_FAIL(s->error, "no memory for a list of %zu pieces", capacity);
        list->items = items;
        list->capacity = capacity;
    }
    piece.name = strdup(piece.name);
    list->items[list->count++] = piece;
    return piece.name || SHIM_FAIL(s->error, "no memory for a tensor's name");
}

static void *element(const refit_piece *piece, int64_t index)
{
    return (char *)piece->data + (size_t)index * refit_dtype_size(piece->dtype);
}

/* The trainer holds a head's rows as two halves. GGUF takes one row from each half in turn. */
static bool add_heads(const survey *s, refit_piece whole, int64_t heads)
{
    if (!s->reorders_rows)
        return add(s, whole);
    if (heads <= 0 || whole.shape[0] % (2 * heads) != 0)
        return SHIM_FAIL(s->error, "%s has %lld rows, which are not the halves of %lld heads",
                         whole.name, (long long)whole.shape[0], (long long)heads);
    int64_t half_rows = whole.shape[0] / heads / 2;
    for (int64_t half = 0; half < 2 * heads; half++) {
        int64_t first_row = half / 2 * 2 * half_rows + half % 2;
        refit_piece piece = whole;
        piece.data = element(&whole, first_row * whole.stride[0]);
        piece.offset[0] = half * half_rows;
        piece.extent[0] = half_rows;
        piece.stride[0] *= 2;
        if (!add(s, piece))
            return false;
    }
    return true;
}

/* transformers 5 stacks the experts as GGUF does, with each one's gate rows above its up rows. */
static bool add_fused_experts(const survey *s, refit_piece stack, tensor_role role)
{
    char name[2 * NAME_BYTES];
    snprintf(name, sizeof name, "%s.%s", stack.name,
             role == ROLE_EXPERT_DOWNS ? "down_proj" : "gate_up_proj");
    stack.name = name;
    if (role == ROLE_EXPERT_UPS)
        stack.offset[1] = stack.extent[1];
    if (role != ROLE_EXPERT_DOWNS)
        stack.shape[1] *= 2;
    return add(s, stack);
}

static bool add_separate_experts(const survey *s, refit_piece stack, tensor_role role)
{
    static const char *const projections[] = {
        [ROLE_EXPERT_GATES] = "gate", [ROLE_EXPERT_UPS] = "up", [ROLE_EXPERT_DOWNS] = "down"};
    for (int64_t expert = 0; expert < stack.shape[0]; expert++) {
        char name[2 * NAME_BYTES];
        snprintf(name, sizeof name, "%s.%lld.%s_proj.weight", stack.name, (long long)expert,
                 projections[role]);
        void *data = element(&stack, expert * stack.stride[0]);
        if (!add(s, refit_dense_piece(name, data, stack.dtype, 2, stack.shape + 1, NULL, NULL)))
            return false;
    }
    return true;
}

static bool add_embedding(const survey *s, refit_piece whole)
{
    refit_piece head = whole;
    head.name = "lm_head.weight";
    return add(s, whole) && (!s->ties_head || add(s, head));
}

static bool find_dtype(const llama_named_tensor *entry, refit_dtype *dtype, refit_error *error)
{
    switch (entry->tensor->type) {
    case GGML_F32:
        *dtype = REFIT_F32;
        return true;
    case GGML_F16:
        *dtype = REFIT_F16;
        return true;
    case GGML_BF16:
        *dtype = REFIT_BF16;
        return true;
    default:
        return SHIM_FAIL(error,
                         "%s is quantised (%s); serve a GGUF made with --outtype bf16, f16 or f32",
                         entry->name.text, llama()->ggml_type_name(entry->tensor->type));
    }
}

static bool check_writable(const llama_named_tensor *entry, refit_error *error)
{
    ggml_buffer *buffer = entry->tensor->buffer;
    if (llama()->ggml_backend_buffer_is_host(buffer) && llama()->ggml_is_contiguous(entry->tensor))
        return true;
    return SHIM_FAIL(error,
                     "%s is in a %s buffer, which is not plain host memory; start the server with "
                     "--device none and without --override-tensor",
                     entry->name.text, llama()->ggml_backend_buffer_name(buffer));
}

static refit_piece whole_piece(const ggml_tensor *tensor, const char *name, refit_dtype dtype,
                               int32_t ndim)
{
    int64_t shape[REFIT_MAX_DIMS] = {0};
    for (int32_t dim = 0; dim < ndim; dim++)
        shape[dim] = tensor->size[ndim - 1 - dim];
    return refit_dense_piece(name, llama()->ggml_get_data(tensor), dtype, ndim, shape, NULL, NULL);
}

static bool add_tensor(const survey *s, const llama_named_tensor *entry)
{
    trainer_name name;
    refit_dtype dtype;
    if (!names_translate(entry->name.text, &name))
        return SHIM_FAIL(s->error,
                         "%s has no known Hugging Face name, so no trainer could update it",
                         entry->name.text);
    if (name.role == ROLE_UNTRAINED)
        return true;
    if (!find_dtype(entry, &dtype, s->error) || !check_writable(entry, s->error))
        return false;

    refit_piece whole = whole_piece(entry->tensor, name.text, dtype, name.ndim);
    switch (name.role) {
    case ROLE_EMBEDDING:
        return add_embedding(s, whole);
    case ROLE_QUERY:
        return add_heads(s, whole, llama()->model_n_head(s->model));
    case ROLE_KEY:
        return add_heads(s, whole, llama()->model_n_head_kv(s->model));
    case ROLE_EXPERT_GATES:
    case ROLE_EXPERT_UPS:
    case ROLE_EXPERT_DOWNS:
        return s->separate_experts ? add_separate_experts(s, whole, name.role)
                                   : add_fused_experts(s, whole, name.role);
    default:
        return add(s, whole);
    }
}

static bool has_tensor(const llama_tensors *tensors, const char *name)
{
    for (const llama_named_tensor *entry = tensors->begin; entry != tensors->end; entry++)
        if (strcmp(entry->name.text, name) == 0)
            return true;
    return false;
}

bool pieces_describe(const llama_model *model, bool separate_experts, piece_list *list,
                     refit_error *error)
{
    const llama_tensors *tensors = llama()->model_tensors(model);
    survey s = {.model = model,
                .separate_experts = separate_experts,
                .ties_head = !has_tensor(tensors, "output.weight"),
                .list = list,
                .error = error};
    char architecture[NAME_BYTES] = "";
    llama()->model_meta_val_str(model, "general.architecture", architecture, sizeof architecture);
    if (!names_check_architecture(architecture, &s.reorders_rows, error))
        return false;
    for (const llama_named_tensor *entry = tensors->begin; entry != tensors->end; entry++)
        if (!add_tensor(&s, entry))
            return false;
    return true;
}

void pieces_free(piece_list *list)
{
    for (size_t i = 0; i < list->count; i++)
        free((char *)list->items[i].name);
    free(list->items);
}
