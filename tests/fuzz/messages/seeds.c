#include "seeds.h"

#include "order.h"
#include "parts.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>

/* A field is a number, or one of these for a text. */
enum {
    NO_TEXT = -128,
    LINE = NO_TEXT + '\n'
};
#define TEXT(letter) (NO_TEXT + (letter))

#define SAY(script, cue, ...)                                                                      \
    say(script, cue, (int64_t[]){__VA_ARGS__}, sizeof((int64_t[]){__VA_ARGS__}) / sizeof(int64_t))

#define PLAN 5
#define NO_CONTACT NO_TEXT, 0
#define NO_PROBLEMS NO_TEXT, 0, NO_TEXT, 0, NO_TEXT, 0
#define LEASE_AND_CARD 1, 8, 0, 0, 0, 0, 0
#define OTHER_LANES 0, 0, 0, 0, 0, 0
#define LOAD 1, 2, 3, 4, 5
#define TALLY 1, 2, 3, 4, 1, 1, 2, 3, 4, 5, 6, TEXT('w')
#define MEETING 1, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0
#define MATRIX(dtype) TEXT('a'), dtype, RF_CPU, 2, 4, 6, 0, 0, 4, 6, 0
#define VECTOR(letter, tie) TEXT(letter), REFIT_U8, RF_CPU, 1, 16, 0, 16, tie, 0

typedef struct script {
    uint8_t settings;
    rf_update_kind kind;
    rf_writer bytes;
} script;

static void say(script *s, char cue, const int64_t *fields, size_t count)
{
    msgpack_sbuffer_write(&s->bytes.buffer, SEPARATOR, strlen(SEPARATOR));
    msgpack_sbuffer_write(&s->bytes.buffer, &cue, 1);
    for (const int64_t *field = fields; field < fields + count; field++) {
        if (*field >= NO_TEXT && *field < 0)
            rf_put_text(&s->bytes, (char[]){(char)(*field - NO_TEXT), '\0'});
        else
            rf_put_int(&s->bytes, *field);
    }
}

static void count_buckets(script *s, char peer, int64_t ring, int64_t count)
{
    int64_t stream = RF_STREAMS_PER_LINK * (TICKET + ring);
    if (s->settings & REMOTE)
        SAY(s, peer, RF_MSG_SLOTS, stream, count);
    else
        SAY(s, (char)(peer | CUE_PACKET), RF_PACKET_SLOTS, stream, count);
}

static void offer(script *s)
{
    SAY(s, 0, RF_MSG_OFFER, TICKET, 1, 0, 1, s->kind, 0, 0, 2, TICKET, 7, NO_CONTACT, TICKET, 7,
        NO_CONTACT);
    SAY(s, 0, RF_MSG_LAYOUT, TICKET, LEASE_AND_CARD, 1, TEXT('s'), 0, 1, 2, 256, 1,
        MATRIX(REFIT_F32), 1, 8, 6, 1);
    SAY(s, 1, RF_MSG_LAYOUT, TICKET, LEASE_AND_CARD, 0, 0, 0, 3, VECTOR('b', 0), VECTOR('t', 1),
        VECTOR('c', 2));
    SAY(s, 0, RF_MSG_CLAIMED, TICKET);
    SAY(s, 1, RF_MSG_CLAIMED, TICKET);
    SAY(s, 0, RF_MSG_PULSE, TICKET, 1, TEXT('w'));
}

static void ship_a_byte(script *s, char peer)
{
    if (s->settings & REMOTE)
        SAY(s, peer, RF_MSG_CARGO, TICKET, RF_LANE_HOST, 3, 512, 1, 0);
}

static void send_pieces(script *s)
{
    char first_with_a_ring = s->settings & REMOTE ? 0 : 1;
    SAY(s, 0, RF_MSG_DIGESTS, TICKET);
    SAY(s, 1, RF_MSG_DIGESTS, TICKET, 9, 9);
    for (char peer = first_with_a_ring; peer < PEERS; peer++)
        SAY(s, peer, RF_MSG_RING, TICKET, 1, 3, 1024, OTHER_LANES);
    SAY(s, 0, RF_MSG_GO, TICKET);
    for (char peer = first_with_a_ring; peer < PEERS && s->kind == RF_UPDATE_PIECES; peer++) {
        ship_a_byte(s, peer);
        count_buckets(s, peer, 3, 1);
    }
}

static void send_stream(script *s)
{
    SAY(s, 0, RF_MSG_GO, TICKET);
    SAY(s, 0, RF_MSG_BUCKET, TICKET, RF_LANE_HOST, 3, 1024, 1, 0);
    ship_a_byte(s, 0);
    SAY(s, 0, RF_MSG_BUCKET, TICKET, RF_LANE_HOST, 3, 1024, 2, 320, 1, 2, 3, 4, 0, VECTOR('x', 0));
    SAY(s, 0, RF_MSG_LAST, TICKET, 9);
    SAY(s, 1, RF_MSG_LAST, TICKET, 9);
}

static refit_status to_a_receiver(script *s)
{
    offer(s);
    (s->kind == RF_UPDATE_STREAM ? send_stream : send_pieces)(s);
    SAY(s, 0, RF_MSG_COMMIT, TICKET);
    if (s->kind != RF_UPDATE_DRY_RUN)
        return REFIT_OK;
    SAY(s, 0, RF_MSG_FAILED, TICKET + 1, REFIT_MISMATCH, 1, TEXT('w'));
    return REFIT_MISMATCH;
}

static void claim(script *s)
{
    SAY(s, 0, RF_MSG_DESCRIBE, TICKET);
    if (s->kind == RF_UPDATE_STREAM) {
        SAY(s, 0, RF_MSG_CLAIM, TICKET, PLAN, 1, 1, RF_ACCESS_NONE, 1, 1, RF_CPU, 1, TEXT('s'), 0,
            0, 1, MATRIX(REFIT_BF16), 0);
        return;
    }
    SAY(s, 0, RF_MSG_CLAIM, TICKET, PLAN, 2, 0, RF_CLAIM_BUCKET, RF_LANE_HOST, REFIT_BF16, 0, 0, 4,
        6, 1, RF_CLAIM_DIGEST, RF_LANE_HOST, REFIT_U8, 0, 16);
    SAY(s, 0, RF_MSG_DIGEST, TICKET, 0);
    SAY(s, 0, RF_MSG_FETCH, TICKET, 1, 64, OTHER_LANES);
    SAY(s, CUE_PACKET, RF_PACKET_WANT, 1, 0);
}

static void take_buckets(script *s)
{
    count_buckets(s, 0, 1, s->kind == RF_UPDATE_STREAM ? 2 : 0);
}

static refit_status to_the_leader(script *s)
{
    SAY(s, 1, RF_MSG_ENLIST, TICKET, RF_PROTOCOL_VERSION, 1, 2, NO_CONTACT);
    SAY(s, 1, RF_MSG_READY, TICKET, 1, 7, 0,
        (int64_t)rf_order_fingerprint(&(rf_order){.kind = s->kind}));
    SAY(s, 0, RF_MSG_JOIN, 0, RF_PROTOCOL_VERSION, 0, 1, TEXT('e'));
    claim(s);
    SAY(s, 1, RF_MSG_PULSE, TICKET);
    if (s->kind == RF_UPDATE_DRY_RUN) {
        SAY(s, 0, RF_MSG_ACCEPT, TICKET, PLAN, 0, LINE, 1, NO_TEXT, 0, NO_TEXT, 0, 1, 0, LOAD);
        SAY(s, 1, RF_MSG_CHECKED, TICKET, 1, NO_PROBLEMS);
        return REFIT_MISMATCH;
    }
    SAY(s, 0, RF_MSG_ACCEPT, TICKET, PLAN, 0, NO_PROBLEMS, 0);
    SAY(s, 1, RF_MSG_CHECKED, TICKET, 1, NO_PROBLEMS);
    take_buckets(s);
    SAY(s, 0, RF_MSG_PULSE, TICKET, 1, 2, 3);
    SAY(s, 0, RF_MSG_WRITTEN, TICKET);
    SAY(s, 0, RF_MSG_COMMITTED, TICKET, 64, TALLY);
    return REFIT_OK;
}

static refit_status to_a_follower(script *s)
{
    claim(s);
    SAY(s, 1, RF_MSG_PULSE, TICKET, 1, TEXT('w'));
    SAY(s, 1, RF_MSG_CHECK, TICKET, 1, 1, PLAN);
    if (s->kind == RF_UPDATE_STREAM)
        SAY(s, 1, RF_MSG_STREAM, TICKET, 1, PLAN);
    take_buckets(s);
    SAY(s, 1, RF_MSG_FORECAST, TICKET, TEXT('e'), 0, 1, LOAD);
    SAY(s, 1, RF_MSG_DONE, TICKET, 1, TALLY);
    return REFIT_OK;
}

/* With no GPU these can only be refused. */
static refit_status to_a_follower_about_nccl(script *s)
{
    claim(s);
    SAY(s, 0, RF_MSG_MEET, TICKET, 1, 2, MEETING);
    if (s->kind == RF_UPDATE_PIECES) {
        SAY(s, 1, RF_MSG_GATHER, TICKET, 1, PLAN, 0, 1, 0, 64, 64);
        return REFIT_PEER;
    }
    SAY(s, 1, RF_MSG_CONNECT, TICKET, MEETING);
    return REFIT_SYSTEM;
}

static void write_seed(const char *folder, refit_status (*compose)(script *), int settings)
{
    static int count;
    script s = {(uint8_t)settings, (rf_update_kind)(settings >> KIND_SHIFT), {{0}, false}};
    msgpack_sbuffer *bytes = &s.bytes.buffer;
    msgpack_sbuffer_write(bytes, (const char *)&s.settings, 1);
    refit_status expected = compose(&s);
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/seed-%d", folder, count++);
    FILE *file = fopen(path, "we");
    if (!file || fwrite(bytes->data, bytes->size, 1, file) != 1 || fclose(file) != 0)
        abort();
    refit_status status = parts_play((const uint8_t *)bytes->data, bytes->size);
    if (status != expected) {
        fprintf(stderr, "%s ends with status %d, not %d\n", path, status, expected);
        abort();
    }
    rf_writer_free(&s.bytes);
}

void seeds_write(const char *folder)
{
    for (int kind = 0; kind < RF_UPDATE_KINDS; kind++) {
        for (int place = 0; place <= REMOTE; place += REMOTE) {
            int settings = kind << KIND_SHIFT | place;
            write_seed(folder, to_a_receiver, settings | RECEIVER);
            write_seed(folder, to_a_receiver, settings | RECEIVER | WITH_MATE);
            write_seed(folder, to_the_leader, settings | LEADER);
            write_seed(folder, to_a_follower, settings | FOLLOWER);
            write_seed(folder, to_a_follower_about_nccl, settings | FOLLOWER);
        }
    }
}
