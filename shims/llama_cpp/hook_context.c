/* Decoding, and everything else that fills the KV cache. No decode reads what other weights put
 * there. */
#include "gate.h"
#include "hook_model.h"
#include "message.h"
#include "sequences.h"

/* Known from the server's start-up probe, which decodes before anything else uses a context. */
static const llama_memory *served_memory;

static bool is_served(const llama_context *context)
{
    return llama()->get_model(context) == served_model();
}

/* These two are NULL for a draft model's sequences. */
static sequence_record *record_in_context(const llama_context *context, int32_t sequence)
{
    return is_served(context) ? sequence_find(sequence) : NULL;
}

static sequence_record *record_in_memory(const llama_memory *memory, int32_t sequence)
{
    return memory == served_memory ? sequence_find(sequence) : NULL;
}

static bool is_stale(const sequence_record *record)
{
    return record->generation != gate_generation();
}

static void leave_gate_if_idle(void)
{
    if (sequences_are_idle())
        gate_leave();
}

/* Fills a sequence's cache again, with the current weights, from its first `length` tokens. */
static int32_t recompute(llama_context *context, int32_t sequence, const int32_t *tokens,
                         int32_t length)
{
    llama()->memory_seq_rm(llama()->get_memory(context), sequence, -1, -1);
    int32_t capacity = (int32_t)llama()->n_batch(context);
    llama_batch batch = llama()->batch_init(capacity, 0, 1);
    int32_t result = 0;
    for (int32_t position = 0; position < length && result == 0;) {
        for (batch.count = 0; batch.count < capacity && position < length; position++) {
            int32_t i = batch.count++;
            batch.tokens[i] = tokens[position];
            batch.positions[i] = position;
            batch.sequence_counts[i] = 1;
            batch.sequences[i][0] = sequence;
            batch.wants_output[i] = false;
        }
        result = llama()->decode(context, batch);
    }
    llama()->batch_free(batch);
    return result;
}

/* Records a token that is about to be decoded, and makes sure that those before it are fresh. */
static int32_t prepare_token(llama_context *context, int32_t sequence, int32_t position,
                             int32_t token)
{
    sequence_record *record = sequence_find(sequence);
    if (!record || !sequence_put(record, position, token)) {
        shim_log("cannot keep track of sequence %d at position %d", sequence, position);
        return LLAMA_DECODE_FAILED;
    }
    record->running = true;
    if (!is_stale(record))
        return 0;
    int32_t result = recompute(context, sequence, record->tokens, position);
    if (result == 0)
        record->generation = gate_generation();
    return result;
}

static int32_t decode_fresh(llama_context *context, llama_batch batch)
{
    for (int32_t i = 0; batch.positions && i < batch.count; i++) {
        int32_t token = batch.tokens ? batch.tokens[i] : LLAMA_NO_TOKEN;
        int32_t result = prepare_token(context, batch.sequences[i][0], batch.positions[i], token);
        if (result != 0)
            return result;
    }
    return llama()->decode(context, batch);
}

int32_t llama_decode(llama_context *context, llama_batch batch)
{
    if (!is_served(context))
        return llama()->decode(context, batch);
    served_memory = llama()->get_memory(context);
    int32_t result = gate_enter() ? decode_fresh(context, batch) : LLAMA_DECODE_FAILED;
    llama()->synchronize(context); /* a device may still be reading the weights */
    leave_gate_if_idle();
    return result;
}

/* The server calls this as a slot takes a request, and again as the request ends. */
bool llama_set_sampler(llama_context *context, int32_t sequence, llama_sampler *sampler)
{
    sequence_record *record = record_in_context(context, sequence);
    if (record) {
        record->running = false;
        leave_gate_if_idle();
    }
    return llama()->set_sampler(context, sequence, sampler);
}

/* Told that a sequence's start has left the cache, the server processes the whole prompt, just as
 * a fresh one would. It does not ask when the prompt extends everything that is cached: that case
 * is left to `recompute`. */
int32_t llama_memory_seq_pos_min(llama_memory *memory, int32_t sequence)
{
    const sequence_record *record = record_in_memory(memory, sequence);
    if (record)
        gate_enter(); /* so that the answer still holds at the decode that follows */
    return record && is_stale(record) ? INT32_MAX : llama()->memory_seq_pos_min(memory, sequence);
}

/* The server copies a whole sequence for each further completion of one prompt. */
void llama_memory_seq_cp(llama_memory *memory, int32_t from, int32_t to, int32_t start, int32_t end)
{
    const sequence_record *source = record_in_memory(memory, from);
    sequence_record *copy = record_in_memory(memory, to);
    if (source && copy) {
        sequence_assign(copy, source->tokens, source->length, source->generation);
        copy->running = source->running;
    }
    llama()->memory_seq_cp(memory, from, to, start, end);
}

void llama_memory_seq_add(llama_memory *memory, int32_t sequence, int32_t start, int32_t end,
                          int32_t shift)
{
    sequence_record *record = record_in_memory(memory, sequence);
    if (record)
        sequence_shift(record, start, end, shift);
    llama()->memory_seq_add(memory, sequence, start, end, shift);
}

size_t llama_state_seq_get_size_ext(llama_context *context, int32_t sequence, uint32_t flags)
{
    const sequence_record *record = record_in_context(context, sequence);
    size_t ours = record ? sequence_saved_bytes(record) : 0;
    return ours + llama()->state_seq_get_size_ext(context, sequence, flags);
}

size_t llama_state_seq_get_data_ext(llama_context *context, uint8_t *state, size_t bytes,
                                    int32_t sequence, uint32_t flags)
{
    const sequence_record *record = record_in_context(context, sequence);
    size_t ours = record ? sequence_saved_bytes(record) : 0;
    if (bytes < ours)
        return 0;
    if (record)
        sequence_save(record, state);
    return ours +
           llama()->state_seq_get_data_ext(context, state + ours, bytes - ours, sequence, flags);
}

size_t llama_state_seq_set_data_ext(llama_context *context, const uint8_t *state, size_t bytes,
                                    int32_t sequence, uint32_t flags)
{
    sequence_record *record = record_in_context(context, sequence);
    size_t ours = record ? sequence_restore(record, state, bytes) : 0;
    if (record && ours == 0)
        return 0;
    return ours +
           llama()->state_seq_set_data_ext(context, state + ours, bytes - ours, sequence, flags);
}

/* A slot's file does not say which weights computed it. */
size_t llama_state_seq_load_file(llama_context *context, const char *path, int32_t sequence,
                                 int32_t *tokens, size_t capacity, size_t *count)
{
    size_t bytes = llama()->state_seq_load_file(context, path, sequence, tokens, capacity, count);
    sequence_record *record = record_in_context(context, sequence);
    if (record)
        sequence_assign(record, tokens, bytes > 0 ? (int32_t)*count : 0, UNKNOWN_GENERATION);
    return bytes;
}
