/* Whole refits through the public API, with a thread for each rank and real sockets. */
#include "reference.h"

#include <criterion/criterion.h>
#include <pthread.h>
#include <refit/plugin.h>
#include <refit/sender.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

enum {
    TENSORS = 4,
    MOST_RANKS = 9, /* 3 senders, and 2 engines of 3 */
    MOST_VIEWS = TENSORS * 8 + 1,
    UPDATES = 3
};

static const char *const names[TENSORS] = {"a", "b.weight", "b", "c"};

typedef struct rank {
    view views[MOST_VIEWS];
    refit_region *regions[MOST_VIEWS];
    int tensor_of[MOST_VIEWS];
    size_t count;
    refit_sender *sender;
    refit_receiver *receiver;
    refit_status status;
    refit_error error;
    const refit_report *report;
} rank;

typedef struct world {
    char folder[32], endpoint[64];
    refit_piece tensors[TENSORS];
    rank ranks[MOST_RANKS];
    int senders, count;
    uint64_t bucket_bytes;
} world;

static const refit_plugin *plugin(void)
{
    return refit_plugin_table(REFIT_PLUGIN_VERSION);
}

static void give(rank *holder, int tensor, refit_piece piece, bool in_region)
{
    size_t index = holder->count++;
    view *v = &holder->views[index];
    v->piece = piece;
    view_lay_out(v);
    holder->tensor_of[index] = tensor;
    if (in_region)
        cr_assert_eq(refit_region_create(REFIT_HOST, v->bytes, &holder->regions[index], NULL), 0);
    view_attach(v, in_region ? refit_region_data(holder->regions[index]) : malloc(v->bytes));
}

/* Cuts a box at random, into empty parts too, and deals each part to one rank or more. */
static void deal(rank *ranks, int count, int tensor, refit_piece box, int depth, bool sending)
{
    if (depth > 0 && box.ndim > 0 && pick(0, 3)) {
        int dim = (int)pick(0, box.ndim - 1);
        refit_piece rest = box;
        box.extent[dim] = pick(0, box.extent[dim]);
        rest.offset[dim] += box.extent[dim];
        rest.extent[dim] -= box.extent[dim];
        deal(ranks, count, tensor, box, depth - 1, sending);
        deal(ranks, count, tensor, rest, depth - 1, sending);
        return;
    }
    if (!sending && is_float(box.dtype))
        box.dtype = pick_float();
    int64_t owner = pick(0, count - 1);
    for (int i = 0; i < count; i++)
        if (i == owner || pick(0, 3) == 0)
            give(&ranks[i], tensor, box, sending && pick(0, 1));
}

static void open_rank(world *w, rank *r, int index, int world_size, const char *engine)
{
    refit_piece pieces[MOST_VIEWS];
    for (size_t i = 0; i < r->count; i++)
        pieces[i] = r->views[i].piece;
    refit_options options = {w->endpoint, index, world_size, {pieces, r->count}, .timeout = 20};
    refit_sender_config sending = {.size = sizeof sending,
                                   .options = options,
                                   .receivers = w->count - w->senders,
                                   .bucket_bytes = w->bucket_bytes};
    refit_receiver_config receiving = {
        .size = sizeof receiving, .options = options, .engine = engine};
    r->status = engine ? plugin()->open(&receiving, &r->receiver, &r->error)
                       : refit_sender_open(&sending, &r->sender, &r->error);
    cr_assert_eq(r->status, REFIT_OK, "%s", r->error.message);
}

static void open_side(world *w, rank *ranks, int count, const char *engine)
{
    for (int tensor = 0; tensor < TENSORS; tensor++)
        deal(ranks, count, tensor, w->tensors[tensor], 3, !engine);
    for (int i = 0; i < count; i++)
        open_rank(w, &ranks[i], i, count, engine);
}

static world *open_world(int seed)
{
    seed_random((uint64_t)seed);
    world *w = calloc(1, sizeof *w);
    snprintf(w->folder, sizeof w->folder, "/tmp/refit-test-XXXXXX");
    cr_assert(mkdtemp(w->folder));
    snprintf(w->endpoint, sizeof w->endpoint, "ipc://%s/s", w->folder);
    for (int tensor = 0; tensor < TENSORS; tensor++) {
        int64_t shape[REFIT_MAX_DIMS] = {pick(0, 30), pick(1, 70), pick(1, 4), pick(1, 3)};
        w->tensors[tensor] = refit_dense_piece(names[tensor], NULL, pick_dtype(),
                                               (int32_t)pick(0, 4), shape, NULL, NULL);
    }
    int first = (int)pick(1, 3), second = (int)pick(0, 3);
    w->senders = (int)pick(1, 3);
    w->count = w->senders + first + second;
    w->bucket_bytes = pick(0, 3) ? (uint64_t)pick(400, 9000) : 0;
    open_side(w, w->ranks, w->senders, NULL);
    open_side(w, w->ranks + w->senders, first, "first");
    if (second > 0)
        open_side(w, w->ranks + w->senders + first, second, "second");
    return w;
}

static void close_world(world *w)
{
    for (rank *r = w->ranks; r < w->ranks + w->count; r++) {
        refit_sender_close(r->sender);
        plugin()->close(r->receiver);
        for (size_t i = 0; i < r->count; i++) {
            if (!r->regions[i])
                free(r->views[i].buffer);
            refit_region_destroy(r->regions[i]);
        }
    }
    cr_assert_eq(rmdir(w->folder), 0, "socket files were left in %s", w->folder);
    free(w);
}

static void *take_part(void *argument)
{
    rank *r = argument;
    r->status = r->sender ? refit_sender_push(r->sender, REFIT_NEXT_VERSION, &r->report, &r->error)
                          : plugin()->pull(r->receiver, 20, &r->report, &r->error);
    return NULL;
}

static uint64_t salt(const rank *r, size_t index, int version)
{
    return (uint64_t)version * TENSORS + (uint64_t)r->tensor_of[index];
}

static void run_update(world *w, int version)
{
    pthread_t threads[MOST_RANKS];
    for (rank *r = w->ranks; r < w->ranks + w->senders; r++)
        for (size_t i = 0; i < r->count; i++)
            view_fill(&r->views[i], salt(r, i, version));
    for (int i = 0; i < w->count; i++)
        cr_assert_eq(pthread_create(&threads[i], NULL, take_part, &w->ranks[i]), 0);
    for (int i = 0; i < w->count; i++)
        pthread_join(threads[i], NULL);
}

/* Returns the bytes that the receiver holds. */
static uint64_t check_receiver(const world *w, const rank *r, int version, int seed)
{
    int64_t held = 0;
    uint64_t bytes = 0;
    cr_assert(plugin()->state(r->receiver, &held) == REFIT_READY && held == version);
    for (size_t i = 0; i < r->count; i++) {
        const view *v = &r->views[i];
        cr_assert(view_check_and_reset(v, salt(r, i, version), w->tensors[r->tensor_of[i]].dtype),
                  "seed %d, version %d, tensor %s", seed, version, v->piece.name);
        bytes += (uint64_t)element_count(&v->piece) * refit_dtype_size(v->piece.dtype);
    }
    cr_assert_eq(r->report->bytes, bytes);
    return bytes;
}

static void check_update(const world *w, int version, int seed)
{
    uint64_t bytes = 0;
    for (const rank *r = w->ranks; r < w->ranks + w->count; r++)
        cr_assert_eq(r->status, REFIT_OK, "seed %d: %s", seed, r->error.message);
    for (const rank *r = w->ranks + w->senders; r < w->ranks + w->count; r++)
        bytes += check_receiver(w, r, version, seed);
    for (const rank *r = w->ranks; r < w->ranks + w->senders; r++) {
        cr_assert(r->report->version == version && r->report->bytes == bytes);
        cr_assert(w->bucket_bytes == 0 || r->report->staging_bytes <= 2 * w->bucket_bytes);
    }
}

Test(refit, any_layout_to_any_other, .timeout = 120)
{
    for (int seed = 0; seed < 200; seed++) {
        world *w = open_world(seed);
        for (int version = 1; version <= UPDATES; version++) {
            run_update(w, version);
            check_update(w, version, seed);
        }
        close_world(w);
    }
}

/* Reopens a rank with one more tensor, which nobody else has. */
static void add_stranger(world *w, int index)
{
    rank *r = &w->ranks[index];
    refit_sender_close(r->sender);
    give(r, 0, refit_dense_piece("stranger", NULL, REFIT_F32, 0, NULL, NULL, NULL), false);
    open_rank(w, r, index, w->senders, NULL);
}

Test(refit, a_source_with_no_taker_is_refused_on_every_rank, .timeout = 120)
{
    for (int seed = 0; seed < 30; seed++) {
        world *w = open_world(seed);
        add_stranger(w, (int)pick(0, w->senders - 1));
        run_update(w, 1);
        for (const rank *r = w->ranks; r < w->ranks + w->count; r++) {
            cr_assert_eq(r->status, REFIT_MISMATCH, "seed %d: %s", seed, r->error.message);
            cr_assert(strstr(r->error.message, "stranger"));
            for (size_t i = 0; r->receiver && i < r->count; i++)
                for (size_t at = 0; at < r->views[i].bytes; at++)
                    if (r->views[i].buffer[at] != GUARD)
                        cr_assert_fail("seed %d: a refused update wrote", seed);
        }
        close_world(w);
    }
}

Test(refit, the_plugin_and_the_configs_are_versioned)
{
    refit_sender *sender;
    refit_receiver *receiver;
    cr_assert_null(refit_plugin_table(REFIT_PLUGIN_VERSION + 1));
    cr_assert_eq(plugin()->size, sizeof(refit_plugin));
    cr_assert_eq(refit_sender_open(&(refit_sender_config){0}, &sender, NULL), REFIT_INVALID);
    cr_assert_eq(plugin()->open(&(refit_receiver_config){0}, &receiver, NULL), REFIT_INVALID);
}
