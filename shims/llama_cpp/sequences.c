#include "sequences.h"

#include <stdlib.h>
#include <string.h>

typedef struct saved_header {
    int64_t generation, length;
} saved_header;

static sequence_record records[LLAMA_MAX_SEQUENCES];

sequence_record *sequence_find(int32_t id)
{
    return id >= 0 && id < LLAMA_MAX_SEQUENCES ? &records[id] : NULL;
}

bool sequences_are_idle(void)
{
    for (int32_t id = 0; id < LLAMA_MAX_SEQUENCES; id++)
        if (records[id].running)
            return false;
    return true;
}

static size_t token_bytes(int64_t count)
{
    return (size_t)count * sizeof(int32_t);
}

static bool reserve(sequence_record *record, int32_t length)
{
    if (length <= 0 || length <= record->capacity)
        return true;
    int32_t capacity = length < INT32_MAX / 2 ? 2 * length : length;
    int32_t *tokens = realloc(record->tokens, token_bytes(capacity));
    if (!tokens)
        return false;
    record->tokens = tokens;
    record->capacity = capacity;
    return true;
}

bool sequence_put(sequence_record *record, int32_t position, int32_t token)
{
    if (position < 0 || position > record->length || !reserve(record, position + 1))
        return false;
    record->tokens[position] = token;
    record->length = position + 1;
    return true;
}

void sequence_assign(sequence_record *record, const void *tokens, int32_t length,
                     int64_t generation)
{
    bool fits = reserve(record, length);
    record->generation = fits ? generation : UNKNOWN_GENERATION;
    record->length = fits ? length : 0;
    if (record->length > 0)
        memmove(record->tokens, tokens, token_bytes(length));
}

void sequence_shift(sequence_record *record, int32_t start, int32_t end, int32_t shift)
{
    start = start < 0 ? 0 : start;
    end = end < 0 || end > record->length ? record->length : end;
    if (start >= end)
        return;
    if (shift <= 0 && start + shift >= 0)
        memmove(record->tokens + start + shift, record->tokens + start, token_bytes(end - start));
    else /* the server only closes gaps; after anything else the tokens are not known */
        sequence_assign(record, NULL, 0, UNKNOWN_GENERATION);
}

size_t sequence_saved_bytes(const sequence_record *record)
{
    return sizeof(saved_header) + token_bytes(record->length);
}

void sequence_save(const sequence_record *record, uint8_t *saved)
{
    saved_header header = {record->generation, record->length};
    memcpy(saved, &header, sizeof header);
    if (record->length > 0)
        memcpy(saved + sizeof header, record->tokens, token_bytes(record->length));
}

size_t sequence_restore(sequence_record *record, const uint8_t *saved, size_t bytes)
{
    saved_header header;
    if (bytes < sizeof header)
        return 0;
    memcpy(&header, saved, sizeof header);
    if ((uint64_t)header.length > (bytes - sizeof header) / sizeof(int32_t))
        return 0;
    sequence_assign(record, saved + sizeof header, (int32_t)header.length, header.generation);
    return sizeof header + token_bytes(header.length);
}
