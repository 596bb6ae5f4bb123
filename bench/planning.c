/* Times planning DeepSeek-V3's shapes, from 256 trainer ranks (PP16 x EP16) to a TP32 engine, with
 * no memory for the weights and no sockets. It runs what one rank of each side would.
 *
 *     planning [EXPERTS]     256 for the real model */
#include "base/system.h"
#include "schedule.h"

#include <err.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>

enum {
    LAYERS = 61,
    DENSE_LAYERS = 3,
    STAGES = 16,
    EXPERT_RANKS = 16,
    SENDERS = STAGES * EXPERT_RANKS,
    RECEIVERS = 32,
    HIDDEN = 7168,
    EXPERT_WIDTH = 2048,
    REPLICATED = -1
};

static int experts = 256;
static refit_error error;

static void must(refit_status status)
{
    if (status != REFIT_OK)
        errx(1, "%s", error.message);
}

/* One rank's pieces. It is a sender's if `receiver` is negative. */
typedef struct rank {
    int sender, receiver;
    RF_ARRAY(refit_piece) pieces;
    rf_arena names;
    uintptr_t next_address; /* nothing is ever read or written there */
} rank;

/* `cut` is the dimension that tensor parallelism splits. */
static void add(rank *r, int layer, const char *name, int64_t rows, int64_t columns, int cut)
{
    if (r->receiver < 0 && layer * STAGES / LAYERS != r->sender / EXPERT_RANKS)
        return;
    int64_t shape[] = {rows, columns}, offset[] = {0, 0}, extent[] = {rows, columns};
    if (r->receiver >= 0 && cut != REPLICATED) {
        extent[cut] /= RECEIVERS;
        offset[cut] = r->receiver * extent[cut];
    }
    char whole[100];
    int length = snprintf(whole, sizeof whole, "model.layers.%d.%s.weight", layer, name);
    r->next_address += (uintptr_t)1 << 32;
    refit_piece piece =
        refit_dense_piece(rf_arena_text(&r->names, whole, (size_t)length), (void *)r->next_address,
                          REFIT_BF16, 2, shape, offset, extent);
    if (!RF_APPEND(&r->pieces, piece))
        errx(1, "out of memory");
}

static void add_mlp(rank *r, int layer, const char *prefix, int64_t width)
{
    const char *const parts[] = {"gate", "up", "down"};
    for (int part = 0; part < 3; part++) {
        char name[60];
        bool down = part == 2;
        snprintf(name, sizeof name, "%s.%s_proj", prefix, parts[part]);
        add(r, layer, name, down ? HIDDEN : width, down ? width : HIDDEN, down);
    }
}

static void add_layer(rank *r, int layer)
{
    add(r, layer, "input_layernorm", 1, HIDDEN, REPLICATED);
    add(r, layer, "post_attention_layernorm", 1, HIDDEN, REPLICATED);
    add(r, layer, "self_attn.q_a_proj", 1536, HIDDEN, REPLICATED);
    add(r, layer, "self_attn.q_a_layernorm", 1, 1536, REPLICATED);
    add(r, layer, "self_attn.q_b_proj", 24576, 1536, 0);
    add(r, layer, "self_attn.kv_a_proj_with_mqa", 576, HIDDEN, REPLICATED);
    add(r, layer, "self_attn.kv_a_layernorm", 1, 512, REPLICATED);
    add(r, layer, "self_attn.kv_b_proj", 32768, 512, 0);
    add(r, layer, "self_attn.o_proj", HIDDEN, 16384, 1);
    if (layer < DENSE_LAYERS) {
        add_mlp(r, layer, "mlp", 18432);
        return;
    }
    add(r, layer, "mlp.gate", experts, HIDDEN, REPLICATED);
    add_mlp(r, layer, "mlp.shared_experts", EXPERT_WIDTH);
    for (int expert = 0; expert < experts; expert++) {
        if (r->receiver < 0 && expert * EXPERT_RANKS / experts != r->sender % EXPERT_RANKS)
            continue;
        char prefix[40];
        snprintf(prefix, sizeof prefix, "mlp.experts.%d", expert);
        add_mlp(r, layer, prefix, EXPERT_WIDTH);
    }
}

/* Returns the seconds that the library took over the pieces. */
static double describe(rank r, rf_holdings *holdings)
{
    add(&r, 0, "embed_tokens", 129280, HIDDEN, 0);
    for (int layer = 0; layer < LAYERS; layer++)
        add_layer(&r, layer);
    add(&r, LAYERS - 1, "lm_head", 129280, HIDDEN, 0);
    refit_options options = {.pieces = {r.pieces.items, r.pieces.count}};
    double start = rf_now();
    must(rf_holdings_init(holdings, &options, r.receiver < 0 ? RF_READ_FROM : RF_WRITTEN_TO,
                          &error));
    double seconds = rf_now() - start;
    free(r.pieces.items);
    rf_arena_free(&r.names);
    return seconds;
}

static rf_writer layouts[SENDERS];  /* as each sender publishes it */
static rf_writer claims[RECEIVERS]; /* of each receiver on sender rank 0 */

static void learn_layouts(rf_origins *origins)
{
    for (int sender = 0; sender < SENDERS; sender++) {
        rf_reader reader = rf_reader_of(&layouts[sender]);
        must(rf_get_layout(&reader, &origins->items[sender].layout, &error));
    }
}

static double plan_receiver(int receiver, size_t *tensors)
{
    static rf_origin known[SENDERS];
    static const rf_reach reach[SENDERS];
    rf_origins origins = {known, SENDERS, SENDERS};
    rf_node node = {0};
    rf_schedule schedule = {0};
    rf_problems problems;
    rf_problems_clear(&problems);
    must(rf_hardware_open(&node.hardware, &error));

    double seconds = describe((rank){.receiver = receiver}, &node.holdings), start = rf_now();
    learn_layouts(&origins);
    must(rf_schedule_plan(&schedule, &node.holdings, &origins, reach, receiver, &problems, &error));
    for (int sender = SENDERS - 1; sender >= 0; sender--) {
        rf_writer_free(&claims[receiver]);
        rf_put_claims(&claims[receiver], &schedule.plan.claims[sender]);
    }
    must(rf_schedule_build(&schedule, &node, &origins, -1, &error));
    seconds += rf_now() - start;

    if (rf_problems_any(&problems))
        must(rf_problems_refuse(&problems, "engine", &error));
    *tensors = node.holdings.layout.pieces.count;
    rf_schedule_free(&schedule);
    RF_EACH (origin, &origins)
        rf_origin_forget(origin);
    rf_node_close(&node);
    return seconds;
}

static double check_sender(void)
{
    static rf_claims taken[RECEIVERS];
    static rf_arena arena;
    static rf_holdings holdings;
    const rf_claims *ranks[RECEIVERS];
    rf_problems problems;
    rf_problems_clear(&problems);
    double seconds = describe((rank){.receiver = -1}, &holdings), start = rf_now();
    for (int receiver = 0; receiver < RECEIVERS; receiver++) {
        rf_reader reader = rf_reader_of(&claims[receiver]);
        must(rf_get_claims(&reader, &holdings.layout, &taken[receiver], &arena, &error));
        ranks[receiver] = &taken[receiver];
    }
    must(rf_claims_find_untaken(&holdings.layout, ranks, RECEIVERS, &problems, &error));
    if (rf_problems_any(&problems))
        must(rf_problems_refuse(&problems, "engine", &error));
    return seconds + rf_now() - start;
}

int main(int argc, char **argv)
{
    if (argc > 1)
        experts = (int)strtol(argv[1], NULL, 10);
    if (experts < EXPERT_RANKS)
        errx(2, "usage: planning [EXPERTS], with at least %d", EXPERT_RANKS);
    for (int sender = 0; sender < SENDERS; sender++) {
        rf_holdings holdings = {0};
        describe((rank){.sender = sender, .receiver = -1}, &holdings);
        rf_put_layout(&layouts[sender], &holdings.layout);
        rf_holdings_free(&holdings);
    }

    size_t tensors = 0;
    double slowest = 0, sum = 0;
    for (int receiver = 0; receiver < RECEIVERS; receiver++) {
        double seconds = plan_receiver(receiver, &tensors);
        slowest = RF_MAX(slowest, seconds);
        sum += seconds;
    }
    double sender_seconds = check_sender();
    struct rusage usage;
    getrusage(RUSAGE_SELF, &usage);
    printf("%zu tensors: a receiver takes %.3f s (slowest %.3f s), sender rank 0 %.3f s; peak %ld "
           "MiB\n",
           tensors, sum / RECEIVERS, slowest, sender_seconds, usage.ru_maxrss / 1024);
    return 0;
}
