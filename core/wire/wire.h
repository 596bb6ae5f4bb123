/* A message is a flat sequence of msgpack integers and strings. With no containers, nothing is
 * allocated on a peer's word.
 *
 * Failure is sticky in both directions: do all the puts or gets, then check once. */
#ifndef RF_WIRE_H
#define RF_WIRE_H

#include <msgpack.h>
#include <stdbool.h>
#include <stdint.h>

/* All zeros is an empty writer. */
typedef struct rf_writer {
    msgpack_sbuffer buffer;
    bool failed;
} rf_writer;

void rf_put_int(rf_writer *writer, int64_t value);
void rf_put_u64(rf_writer *writer, uint64_t value);
void rf_put_text(rf_writer *writer, const char *text);
void rf_put_all(rf_writer *writer, const rf_writer *fields);
void rf_writer_free(rf_writer *writer);

typedef struct rf_reader {
    const char *data;
    size_t size, at;
    bool failed;
} rf_reader;

/* Reads what a writer holds. */
static inline rf_reader rf_reader_of(const rf_writer *writer)
{
    return (rf_reader){writer->buffer.data, writer->buffer.size, 0, writer->failed};
}

/* Appends what the reader has not read yet. */
void rf_put_rest(rf_writer *writer, const rf_reader *reader);

/* A value that is missing or out of range fails the reader, and reads as `least`, 0 or "". */
int64_t rf_get_int(rf_reader *reader, int64_t least, int64_t most);
uint64_t rf_get_u64(rf_reader *reader);
void rf_get_text(rf_reader *reader, char *out, size_t size);

/* How many items follow. Each takes a byte at least, so this is bounded by the message's size. */
size_t rf_get_count(rf_reader *reader, size_t most);

/* Whether everything was read, and read well. */
bool rf_reader_done(const rf_reader *reader);

#endif
