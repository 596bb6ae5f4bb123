/* What the KV cache holds: for each sequence its tokens, and the generation of the weights that
 * computed them. The server keeps its own list of cached tokens, which the shim cannot clear, so a
 * stale sequence has to be recomputed. Only the thread that decodes may call these. */
#ifndef SHIM_SEQUENCES_H
#define SHIM_SEQUENCES_H

#include "abi.h"

#define UNKNOWN_GENERATION (-1)

typedef struct sequence_record {
    int64_t generation;
    int32_t *tokens; /* by position */
    int32_t length, capacity;
    bool running; /* a request has decoded on it, and has not ended */
} sequence_record;

/* NULL if llama.cpp can have no such sequence. */
sequence_record *sequence_find(int32_t id);
bool sequences_are_idle(void);

/* Makes `token` the sequence's last. False without memory, or if that would leave a gap. */
bool sequence_put(sequence_record *record, int32_t position, int32_t token);

/* Replaces the contents, with tokens of any alignment. Without memory it leaves a stale sequence
 * that cannot be recomputed. */
void sequence_assign(sequence_record *record, const void *tokens, int32_t length,
                     int64_t generation);

/* Follows llama_memory_seq_add, for which a negative bound means no bound. */
void sequence_shift(sequence_record *record, int32_t start, int32_t end, int32_t shift);

/* A record travels in front of the state that the server puts in its prompt cache. */
size_t sequence_saved_bytes(const sequence_record *record);
void sequence_save(const sequence_record *record, uint8_t *saved);
/* Returns the bytes that it read, or 0 if there are too few. */
size_t sequence_restore(sequence_record *record, const uint8_t *saved, size_t bytes);

#endif
