#include "names.h"

#include "message.h"

#include <stdio.h>
#include <string.h>

/* Names without their layer, and without ".weight" or ".bias". */
static const struct stem {
    const char *gguf, *trainer;
    tensor_role role;
} stems[] = {
    {"token_embd", "model.embed_tokens", ROLE_EMBEDDING},
    {"output_norm", "model.norm", ROLE_PLAIN},
    {"output", "lm_head", ROLE_PLAIN},
    {"rope_freqs", "", ROLE_UNTRAINED},
    {"rope_factors_long", "", ROLE_UNTRAINED},
    {"rope_factors_short", "", ROLE_UNTRAINED},
    {"attn_norm", "input_layernorm", ROLE_PLAIN},
    {"attn_q", "self_attn.q_proj", ROLE_QUERY},
    {"attn_k", "self_attn.k_proj", ROLE_KEY},
    {"attn_v", "self_attn.v_proj", ROLE_PLAIN},
    {"attn_output", "self_attn.o_proj", ROLE_PLAIN},
    {"attn_q_norm", "self_attn.q_norm", ROLE_PLAIN},
    {"attn_k_norm", "self_attn.k_norm", ROLE_PLAIN},
    {"ffn_norm", "post_attention_layernorm", ROLE_PLAIN},
    {"ffn_gate", "mlp.gate_proj", ROLE_PLAIN},
    {"ffn_up", "mlp.up_proj", ROLE_PLAIN},
    {"ffn_down", "mlp.down_proj", ROLE_PLAIN},
    {"ffn_gate_inp", "mlp.gate", ROLE_PLAIN},
    {"ffn_gate_exps", "mlp.experts", ROLE_EXPERT_GATES},
    {"ffn_up_exps", "mlp.experts", ROLE_EXPERT_UPS},
    {"ffn_down_exps", "mlp.experts", ROLE_EXPERT_DOWNS},
    {"ffn_gate_inp_shexp", "mlp.shared_expert_gate", ROLE_PLAIN},
    {"ffn_gate_shexp", "mlp.shared_expert.gate_proj", ROLE_PLAIN},
    {"ffn_up_shexp", "mlp.shared_expert.up_proj", ROLE_PLAIN},
    {"ffn_down_shexp", "mlp.shared_expert.down_proj", ROLE_PLAIN},
};

static const struct stem *find_stem(const char *text, size_t length)
{
    for (size_t i = 0; i < SHIM_COUNT(stems); i++)
        if (strlen(stems[i].gguf) == length && strncmp(stems[i].gguf, text, length) == 0)
            return &stems[i];
    return NULL;
}

static bool is_experts(tensor_role role)
{
    return role == ROLE_EXPERT_GATES || role == ROLE_EXPERT_UPS || role == ROLE_EXPERT_DOWNS;
}

bool names_translate(const char *gguf_name, trainer_name *name)
{
    char layer[16], prefix[32] = "";
    int stem_start = 0;
    if (sscanf(gguf_name, "blk.%15[0-9].%n", layer, &stem_start) == 1)
        snprintf(prefix, sizeof prefix, "model.layers.%s.", layer);

    size_t stem_length = strcspn(gguf_name + stem_start, ".");
    const struct stem *stem = find_stem(gguf_name + stem_start, stem_length);
    const char *suffix = gguf_name + stem_start + stem_length;
    bool is_bias = strcmp(suffix, ".bias") == 0;
    if (!stem || !(is_bias || strcmp(suffix, ".weight") == 0))
        return false;

    snprintf(name->text, sizeof name->text, "%s%s%s", prefix, stem->trainer,
             is_experts(stem->role) ? "" : suffix);
    name->role = stem->role;
    name->ndim = is_bias || strstr(stem->gguf, "_norm") ? 1 : 2;
    name->ndim += is_experts(stem->role);
    return true;
}

bool names_check_architecture(const char *architecture, bool *reorders_rows, refit_error *error)
{
    static const char *const known[] = {"llama", "qwen2", "qwen2moe", "qwen3", "qwen3moe"};
    *reorders_rows = strcmp(architecture, "llama") == 0;
    for (size_t i = 0; i < SHIM_COUNT(known); i++)
        if (strcmp(architecture, known[i]) == 0)
            return true;
    return SHIM_FAIL(error,
                     "the architecture is '%s'; the shim covers llama, qwen2, qwen2moe, qwen3 and "
                     "qwen3moe",
                     architecture);
}
