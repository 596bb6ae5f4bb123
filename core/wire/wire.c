#include "wire/wire.h"

#include "base/array.h"

#include <string.h>

static msgpack_packer packer_for(rf_writer *writer)
{
    return (msgpack_packer){&writer->buffer, msgpack_sbuffer_write};
}

void rf_put_int(rf_writer *writer, int64_t value)
{
    rf_put_u64(writer, (uint64_t)value);
}

void rf_put_u64(rf_writer *writer, uint64_t value)
{
    msgpack_packer packer = packer_for(writer);
    writer->failed |= msgpack_pack_uint64(&packer, value) != 0;
}

void rf_put_text(rf_writer *writer, const char *text)
{
    msgpack_packer packer = packer_for(writer);
    writer->failed |= msgpack_pack_str_with_body(&packer, text, strlen(text)) != 0;
}

void rf_put_all(rf_writer *writer, const rf_writer *fields)
{
    rf_reader all = rf_reader_of(fields);
    rf_put_rest(writer, &all);
}

void rf_put_rest(rf_writer *writer, const rf_reader *reader)
{
    size_t size = reader->size - reader->at;
    writer->failed |=
        reader->failed ||
        (size > 0 && msgpack_sbuffer_write(&writer->buffer, reader->data + reader->at, size) != 0);
}

void rf_writer_free(rf_writer *writer)
{
    msgpack_sbuffer_destroy(&writer->buffer);
    *writer = (rf_writer){0};
}

/* msgpack-c allocates for every element that an array or a map declares, so it never sees one. */
static bool starts_container(unsigned char tag)
{
    return (tag >= 0x80 && tag <= 0x9f) || (tag >= 0xdc && tag <= 0xdf);
}

/* A string's bytes stay in the reader's data. */
static bool get(rf_reader *reader, msgpack_object_type type, msgpack_object *out)
{
    if (reader->failed || reader->at >= reader->size ||
        starts_container((unsigned char)reader->data[reader->at])) {
        reader->failed = true;
        return false;
    }
    msgpack_unpacked unpacked;
    msgpack_unpacked_init(&unpacked);
    reader->failed = msgpack_unpack_next(&unpacked, reader->data, reader->size, &reader->at) !=
                         MSGPACK_UNPACK_SUCCESS ||
                     unpacked.data.type != type;
    *out = unpacked.data;
    msgpack_unpacked_destroy(&unpacked);
    return !reader->failed;
}

uint64_t rf_get_u64(rf_reader *reader)
{
    msgpack_object object;
    return get(reader, MSGPACK_OBJECT_POSITIVE_INTEGER, &object) ? object.via.u64 : 0;
}

int64_t rf_get_int(rf_reader *reader, int64_t least, int64_t most)
{
    int64_t value = (int64_t)rf_get_u64(reader);
    reader->failed |= value < least || value > most;
    return reader->failed ? least : value;
}

void rf_get_text(rf_reader *reader, char *out, size_t size)
{
    out[0] = '\0';
    msgpack_object object;
    if (!get(reader, MSGPACK_OBJECT_STR, &object) || object.via.str.size == 0)
        return;
    msgpack_object_str text = object.via.str;
    reader->failed = text.size >= size || memchr(text.ptr, '\0', text.size);
    if (!reader->failed) {
        memcpy(out, text.ptr, text.size);
        out[text.size] = '\0';
    }
}

size_t rf_get_count(rf_reader *reader, size_t most)
{
    size_t left = reader->size - reader->at;
    return (size_t)rf_get_int(reader, 0, (int64_t)RF_MIN(most, left));
}

bool rf_reader_done(const rf_reader *reader)
{
    return !reader->failed && reader->at == reader->size;
}
