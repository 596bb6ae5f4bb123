#include "abi.h"

#include "message.h"

#include <dlfcn.h>
#include <errno.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* libllama does not give its own version. It is released together with ggml, which does. */
#define KNOWN_GGML "0.12.0"
#define REMEDY "Use llama.cpp build 9222 with shared libraries, as conda-forge has it"

#define SYMBOL(field, name)                                                                        \
    {                                                                                              \
        offsetof(llama_functions, field), name                                                     \
    }
#define LLAMA(field) SYMBOL(field, "llama_" #field)
#define GGML(field) SYMBOL(field, #field)

static const struct {
    size_t offset;
    const char *name;
} symbols[] = {
    LLAMA(model_load_from_file),
    LLAMA(model_free),
    LLAMA(backend_free),
    LLAMA(decode),
    LLAMA(set_sampler),
    LLAMA(memory_seq_pos_min),
    LLAMA(memory_seq_cp),
    LLAMA(memory_seq_add),
    LLAMA(state_seq_get_size_ext),
    LLAMA(state_seq_get_data_ext),
    LLAMA(state_seq_set_data_ext),
    LLAMA(state_seq_load_file),
    SYMBOL(http_dispatch, HTTP_DISPATCH_SYMBOL),
    LLAMA(model_default_params),
    LLAMA(model_meta_val_str),
    LLAMA(model_n_head),
    LLAMA(model_n_head_kv),
    SYMBOL(model_tensors, "_Z29llama_internal_get_tensor_mapB5cxx11PK11llama_model"),
    LLAMA(get_model),
    LLAMA(get_memory),
    LLAMA(n_batch),
    LLAMA(synchronize),
    LLAMA(memory_seq_rm),
    LLAMA(batch_init),
    LLAMA(batch_free),
    GGML(ggml_version),
    GGML(ggml_type_name),
    GGML(ggml_get_data),
    GGML(ggml_is_contiguous),
    GGML(ggml_backend_buffer_is_host),
    GGML(ggml_backend_buffer_name),
    SYMBOL(http_set_content, "_ZN7httplib8Response11set_contentEPKcmRKNSt7__cxx1112basic_stringIcS"
                             "t11char_traitsIcESaIcEEE"),
};
_Static_assert(SHIM_COUNT(symbols) * sizeof(void *) == sizeof(llama_functions),
               "every function needs its symbol");

static llama_functions functions;

static bool is_llama_server(void)
{
    return strcmp(program_invocation_short_name, "llama-server") == 0;
}

/* Returns the name of a symbol that is missing, or NULL. */
static const char *find_functions(void)
{
    const char *missing = NULL;
    for (size_t i = 0; i < SHIM_COUNT(symbols); i++) {
        void *address = dlsym(RTLD_NEXT, symbols[i].name);
        memcpy((char *)&functions + symbols[i].offset, &address, sizeof address);
        if (!address && !missing)
            missing = symbols[i].name;
    }
    return missing;
}

/* Catches a libllama that was built apart from its ggml, by where its defaults lie. */
static bool knows_model_params(void)
{
    typedef struct roomy_params {
        llama_model_params known;
        char spare[1024]; /* an unknown struct may be larger */
    } roomy_params;
    roomy_params (*defaults)(void) = (roomy_params(*)(void))(void *)functions.model_default_params;
    llama_model_params params = defaults().known;
    static const uint8_t flags[] = {0, 1, 0, 0, 0, 1, 0, 0};
    const char *found = (const char *)&params + offsetof(llama_model_params, vocab_only);
    return params.gpu_layers == -1 && memcmp(found, flags, sizeof flags) == 0;
}

static bool check_server(refit_error *error)
{
    if (!is_llama_server())
        return SHIM_FAIL(error, "this shim is for llama-server; do not preload it into %s",
                         program_invocation_short_name);
    const char *missing = find_functions();
    if (functions.ggml_version && strcmp(functions.ggml_version(), KNOWN_GGML) != 0)
        return SHIM_FAIL(error, "this llama.cpp has ggml %s, and the shim knows only %s. " REMEDY,
                         functions.ggml_version(), KNOWN_GGML);
    if (missing)
        return SHIM_FAIL(error, "this llama.cpp does not export %s. " REMEDY, missing);
    if (!knows_model_params())
        return SHIM_FAIL(error, "this llama.cpp has an unknown llama_model_params. " REMEDY);
    return true;
}

static void require_known_server(void)
{
    refit_error error;
    if (!check_server(&error)) {
        shim_log("%s", error.message);
        _exit(EXIT_FAILURE);
    }
}

const llama_functions *llama(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, require_known_server);
    return &functions;
}

/* A statically linked server would never call the shim, and would serve on without refits.
 * Programs that only pass LD_PRELOAD along, such as shells, are left alone. */
__attribute__((constructor)) static void check_at_start(void)
{
    if (is_llama_server())
        llama();
}
