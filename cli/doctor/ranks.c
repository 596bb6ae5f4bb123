#include "ranks.h"

#include <refit/plugin.h>
#include <refit/sender.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define ELEMENTS (1 << 18)
#define TIMEOUT_SECONDS 60.0
#define POLL_SECONDS 0.01

#define TRY(call)                                                                                  \
    do {                                                                                           \
        refit_status tried = (call);                                                               \
        if (tried != REFIT_OK)                                                                     \
            return tried;                                                                          \
    } while (0)

typedef struct source {
    refit_piece piece;
    bool is_to_be_streamed;
} source;

static int sender_count(const trial *plan)
{
    return plan->route == REFIT_ROUTE_GATHER ? 2 : 1;
}

int trial_rank_count(const trial *plan)
{
    return sender_count(plan) + 1;
}

/* Describes part `part` of `parts`, in a new region. Each element holds its index, or zero. */
static refit_status make_piece(refit_memory memory, int part, int parts, bool filled,
                               refit_piece *piece, refit_error *error)
{
    static uint32_t values[ELEMENTS];
    int64_t shape = ELEMENTS, extent = shape / parts, offset = part * extent;
    for (int64_t index = 0; filled && index < extent; index++)
        values[index] = (uint32_t)(offset + index);
    size_t bytes = (size_t)extent * sizeof *values;
    refit_region *region;
    TRY(refit_region_create(memory, bytes, &region, error));
    *piece = refit_dense_piece("trial", refit_region_data(region), REFIT_U32, 1, &shape, &offset,
                               &extent);
    piece->memory = memory;
    return refit_region_store(region, 0, values, bytes, error);
}

/* A stream cannot be verified, so once it has been sent its tensor is described as a piece. */
static refit_status describe(void *context, refit_pieces *pieces, refit_error *error)
{
    (void)error;
    source *held = context;
    *pieces = (refit_pieces){&held->piece, held->is_to_be_streamed ? 0 : 1};
    return REFIT_OK;
}

static refit_status next_tensor(void *context, refit_piece *tensor, refit_error *error)
{
    (void)error;
    source *held = context;
    if (held->is_to_be_streamed)
        *tensor = held->piece;
    held->is_to_be_streamed = false;
    return REFIT_OK;
}

/* Regions are all the GPU memory that we can allocate, and only a stream sends them by bucket. */
static refit_status be_sender(trial_state *state, int rank, refit_error *error)
{
    const trial *plan = state->plan;
    source held = {.is_to_be_streamed = plan->route == REFIT_ROUTE_BUCKET};
    refit_memory memory = rank == 0 ? plan->from : plan->to;
    TRY(make_piece(memory, rank, sender_count(plan), true, &held.piece, error));
    refit_sender_config config = {.size = sizeof config,
                                  .options = {.endpoint = state->endpoint,
                                              .rank = rank,
                                              .world_size = sender_count(plan),
                                              .timeout = TIMEOUT_SECONDS,
                                              .hooks = {.context = &held, .describe = describe}},
                                  .key = state->key};
    refit_push_options push = {.size = sizeof push,
                               .version = 1,
                               .next = held.is_to_be_streamed ? next_tensor : NULL,
                               .context = &held};
    refit_sender *sender;
    TRY(refit_sender_open(&config, &sender, error));
    TRY(refit_sender_push_with(sender, &push, NULL, error));
    TRY(refit_sender_verify(sender, error));
    state->verified = true;
    refit_sender_close(sender);
    return REFIT_OK;
}

static refit_status be_receiver(trial_state *state, refit_error *error)
{
    const refit_plugin *refit = refit_plugin_table(REFIT_PLUGIN_VERSION);
    refit_piece piece;
    TRY(make_piece(state->plan->to, 0, 1, false, &piece, error));
    refit_receiver_config config = {
        .size = sizeof config,
        .options = {.endpoint = state->endpoint, .pieces = {&piece, 1}, .timeout = TIMEOUT_SECONDS},
        .key = state->key};
    refit_receiver *receiver;
    const refit_report *report;
    TRY(refit->open(&config, &receiver, error));
    TRY(refit->pull(receiver, TIMEOUT_SECONDS, &report, error));
    memcpy(state->route_bytes, report->route_bytes, sizeof state->route_bytes);
    snprintf(state->why, sizeof state->why, "%s", report->why);
    while (!state->verified) /* the senders are told of any difference */
        refit->pull(receiver, POLL_SECONDS, NULL, NULL);
    refit->close(receiver);
    return REFIT_OK;
}

refit_status trial_rank_run(void *state, int index, refit_error *error)
{
    const trial *plan = ((trial_state *)state)->plan;
    if (plan->route == REFIT_ROUTE_NETWORK)
        setenv("REFIT_SHARED_MEMORY", "0", 1);
    if (plan->route == REFIT_ROUTE_GATHER)
        setenv("REFIT_PEER_ACCESS", "0", 1);
    return index < sender_count(plan) ? be_sender(state, index, error) : be_receiver(state, error);
}
