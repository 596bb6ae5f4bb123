/* The part of llama-server's binary interface that the shim relies on. It is declared here so that
 * the shim builds without llama.cpp, and checked against the running server before it is used. */
#ifndef SHIM_ABI_H
#define SHIM_ABI_H

#include <refit/types.h>

typedef struct llama_model llama_model;
typedef struct llama_context llama_context;
typedef struct llama_memory llama_memory;
typedef struct llama_sampler llama_sampler;
typedef struct ggml_buffer ggml_buffer;

enum {
    LLAMA_MAX_SEQUENCES = 256,
    LLAMA_NO_TOKEN = -1,
    LLAMA_DECODE_FAILED = -3 /* the server fails every running request, and clears their slots */
};

enum {
    GGML_F32 = 0,
    GGML_F16 = 1,
    GGML_BF16 = 30
};

typedef struct llama_model_params {
    const void *devices, *buffer_overrides;
    int32_t gpu_layers, split_mode, main_gpu;
    const void *tensor_split, *progress, *progress_context, *key_overrides;
    bool vocab_only, use_mmap, use_direct_io, use_mlock, check_tensors, use_extra_bufts, no_host,
        no_alloc;
} llama_model_params;

typedef struct llama_batch {
    int32_t count;
    int32_t *tokens; /* NULL if the batch holds embeddings */
    float *embeddings;
    int32_t *positions; /* NULL in the server's start-up probes */
    int32_t *sequence_counts;
    int32_t **sequences;
    int8_t *wants_output;
} llama_batch;

/* Only the start of each of the structs below is declared. */
typedef struct ggml_tensor {
    int32_t type;
    ggml_buffer *buffer;
    int64_t size[4]; /* innermost first */
} ggml_tensor;

/* libstdc++'s std::string. */
typedef struct cxx_string {
    const char *text;
    size_t length;
    char storage[16];
} cxx_string;

typedef struct llama_named_tensor {
    cxx_string name;
    ggml_tensor *tensor;
} llama_named_tensor;

/* A std::vector. A name occurs twice if llama.cpp keeps two copies of that tensor. */
typedef struct llama_tensors {
    const llama_named_tensor *begin, *end;
} llama_tensors;

typedef struct http_request {
    cxx_string method, path;
} http_request;

typedef struct http_response {
    cxx_string version;
    int status;
} http_response;

/* httplib::Server::dispatch_request, which runs a route's handler once the body has been read. */
#define HTTP_DISPATCH_SYMBOL                                                                       \
    "_ZNK7httplib6Server16dispatch_requestERNS_7RequestERNS_8ResponseERKSt6vectorISt4pairISt10uni" \
    "que_ptrINS_6detail11MatcherBaseESt14default_deleteIS9_EESt8functionIFvRKS1_S4_EEESaISI_EE"

/* The functions that the shim takes the place of. */
REFIT_API llama_model *llama_model_load_from_file(const char *path, llama_model_params params);
REFIT_API void llama_model_free(llama_model *model);
REFIT_API void llama_backend_free(void);
REFIT_API int32_t llama_decode(llama_context *context, llama_batch batch);
REFIT_API bool llama_set_sampler(llama_context *context, int32_t sequence, llama_sampler *sampler);
REFIT_API int32_t llama_memory_seq_pos_min(llama_memory *memory, int32_t sequence);
REFIT_API void llama_memory_seq_cp(llama_memory *memory, int32_t from, int32_t to, int32_t start,
                                   int32_t end);
REFIT_API void llama_memory_seq_add(llama_memory *memory, int32_t sequence, int32_t start,
                                    int32_t end, int32_t shift);
REFIT_API size_t llama_state_seq_get_size_ext(llama_context *context, int32_t sequence,
                                              uint32_t flags);
REFIT_API size_t llama_state_seq_get_data_ext(llama_context *context, uint8_t *state, size_t bytes,
                                              int32_t sequence, uint32_t flags);
REFIT_API size_t llama_state_seq_set_data_ext(llama_context *context, const uint8_t *state,
                                              size_t bytes, int32_t sequence, uint32_t flags);
REFIT_API size_t llama_state_seq_load_file(llama_context *context, const char *path,
                                           int32_t sequence, int32_t *tokens, size_t capacity,
                                           size_t *count);
REFIT_API bool http_dispatch(const void *server, http_request *request, http_response *response,
                             const void *handlers) __asm__(HTTP_DISPATCH_SYMBOL);

/* The server's own functions: first the originals of those above. */
typedef struct llama_functions {
    __typeof__(llama_model_load_from_file) *model_load_from_file;
    __typeof__(llama_model_free) *model_free;
    __typeof__(llama_backend_free) *backend_free;
    __typeof__(llama_decode) *decode;
    __typeof__(llama_set_sampler) *set_sampler;
    __typeof__(llama_memory_seq_pos_min) *memory_seq_pos_min;
    __typeof__(llama_memory_seq_cp) *memory_seq_cp;
    __typeof__(llama_memory_seq_add) *memory_seq_add;
    __typeof__(llama_state_seq_get_size_ext) *state_seq_get_size_ext;
    __typeof__(llama_state_seq_get_data_ext) *state_seq_get_data_ext;
    __typeof__(llama_state_seq_set_data_ext) *state_seq_set_data_ext;
    __typeof__(llama_state_seq_load_file) *state_seq_load_file;
    __typeof__(http_dispatch) *http_dispatch;

    llama_model_params (*model_default_params)(void);
    int32_t (*model_meta_val_str)(const llama_model *, const char *key, char *value, size_t bytes);
    int32_t (*model_n_head)(const llama_model *);
    int32_t (*model_n_head_kv)(const llama_model *);
    const llama_tensors *(*model_tensors)(const llama_model *);
    const llama_model *(*get_model)(const llama_context *);
    llama_memory *(*get_memory)(const llama_context *);
    uint32_t (*n_batch)(const llama_context *);
    void (*synchronize)(llama_context *);
    bool (*memory_seq_rm)(llama_memory *, int32_t sequence, int32_t start, int32_t end);
    llama_batch (*batch_init)(int32_t capacity, int32_t embedding_width, int32_t sequences);
    void (*batch_free)(llama_batch);

    const char *(*ggml_version)(void);
    const char *(*ggml_type_name)(int32_t type);
    void *(*ggml_get_data)(const ggml_tensor *);
    bool (*ggml_is_contiguous)(const ggml_tensor *);
    bool (*ggml_backend_buffer_is_host)(ggml_buffer *);
    const char *(*ggml_backend_buffer_name)(ggml_buffer *);

    void (*http_set_content)(http_response *, const char *body, size_t bytes,
                             const cxx_string *type);
} llama_functions;

/* Ends the process, saying why, unless it is a llama-server whose interface is the above. */
const llama_functions *llama(void);

#endif
