#include "rank.h"

#include <stdio.h>
#include <stdlib.h>

const refit_plugin *plugin(void)
{
    return refit_plugin_table(REFIT_PLUGIN_VERSION);
}

static bool streams(const rank *self)
{
    return self->role.sends && self->work->payload == STREAM;
}

void rank_init(rank *self, const job *work, int index, bool (*interrupted)(void *context))
{
    role given = job_role(work, index);
    *self = (rank){.work = work, .role = given, .interrupted = interrupted};
    self->part = streams(self) ? shards_cut(work->side, 0, 0, 1)
                               : shards_cut(work->side, !given.sends, given.rank, given.world_size);
    self->own_memory = malloc(shards_bytes(&self->part));
    require(self->own_memory, "allocating weights");
}

void rank_free(rank *self)
{
    rank_close(self);
    free(self->own_memory);
}

static refit_options options_of(rank *self, refit_piece pieces[TENSORS])
{
    for (int tensor = 0; tensor < TENSORS; tensor++)
        pieces[tensor] = shards_piece(&self->part, self->weights, tensor);
    return (refit_options){.endpoint = self->work->endpoint,
                           .rank = self->role.rank,
                           .world_size = self->role.world_size,
                           .pieces = {pieces, streams(self) ? 0 : TENSORS},
                           .timeout = self->work->timeout,
                           .hooks = {.context = self, .interrupted = self->interrupted}};
}

static refit_status open_sender(rank *self, refit_error *error)
{
    const job *work = self->work;
    if (job_expected_route(work) == REFIT_ROUTE_DIRECT) {
        refit_status status =
            refit_region_create(REFIT_HOST, shards_bytes(&self->part), &self->region, error);
        if (status != REFIT_OK)
            return status;
        self->weights = refit_region_data(self->region);
    }
    refit_piece pieces[TENSORS];
    /* A bucket of one tensor's size makes every ring go round. */
    refit_sender_config config = {.size = sizeof config,
                                  .options = options_of(self, pieces),
                                  .receivers = work->receivers,
                                  .bucket_bytes = (uint64_t)(work->side * work->side) * 4,
                                  .key = work->key};
    return refit_sender_open(&config, &self->sender, error);
}

static refit_status load(void *context, refit_error *error)
{
    rank *self = context;
    for (;;) {
        const refit_parcel *parcel;
        refit_status status = plugin()->next(self->receiver, &parcel, error);
        if (status != REFIT_OK || !parcel)
            return status;
        void *home = shards_piece(&self->part, self->weights, (int)parcel->index).data;
        if ((status = plugin()->fetch(self->receiver, home, error)) != REFIT_OK)
            return status;
    }
}

static refit_status open_receiver(rank *self, refit_error *error)
{
    bool delivers = self->work->payload == DELIVERY;
    char engine[16];
    snprintf(engine, sizeof engine, "%c", 'a' + self->role.engine);
    refit_piece pieces[TENSORS];
    refit_receiver_config config = {.size = sizeof config,
                                    .options = options_of(self, pieces),
                                    .engine = engine,
                                    .load = delivers ? load : NULL,
                                    .key = self->work->key};
    for (int tensor = 1; delivers && tensor < TENSORS; tensor++)
        pieces[tensor].data = REFIT_DELIVERED;
    shards_fill(&self->part, self->weights, UNWRITTEN);
    return plugin()->open(&config, &self->receiver, error);
}

static outcome outcome_of(const rank *self, refit_status status, const refit_error *error)
{
    outcome made = {.status = status, .version = UNWRITTEN, .truthful = true};
    if (status != REFIT_OK)
        snprintf(made.text, sizeof made.text, "%.399s", error->message);
    if (self->receiver) {
        made.state = plugin()->state(self->receiver, &made.version);
        made.truthful =
            made.state == REFIT_TORN || shards_hold(&self->part, self->weights, made.version);
    }
    return made;
}

outcome rank_open(rank *self)
{
    refit_error error = {""};
    refit_status status = REFIT_OK;
    if (!self->sender && !self->receiver) {
        self->weights = self->own_memory;
        status = self->role.sends ? open_sender(self, &error) : open_receiver(self, &error);
    }
    if (status != REFIT_OK)
        rank_close(self);
    return outcome_of(self, status, &error);
}

void rank_close(rank *self)
{
    refit_sender_close(self->sender);
    refit_region_destroy(self->region);
    plugin()->close(self->receiver);
    self->sender = NULL;
    self->region = NULL;
    self->receiver = NULL;
}

static refit_status next_tensor(void *context, refit_piece *tensor, refit_error *error)
{
    (void)error;
    rank *self = context;
    if (self->streamed < TENSORS)
        *tensor = shards_piece(&self->part, self->weights, self->streamed++);
    return REFIT_OK;
}

static refit_status push(rank *self, int64_t version, const refit_report **report,
                         refit_error *error)
{
    refit_push_options options = {.size = sizeof options,
                                  .version = version,
                                  .next = streams(self) ? next_tensor : NULL,
                                  .context = self,
                                  .verify = self->work->payload == VERIFIED};
    self->streamed = 0;
    shards_fill(&self->part, self->weights, version);
    refit_status status = refit_sender_push_with(self->sender, &options, report, error);
    shards_fill(&self->part, self->weights, NO_VERSION);
    return status;
}

outcome rank_update(rank *self, int64_t version)
{
    outcome opened = rank_open(self);
    if (opened.status != REFIT_OK)
        return opened;
    refit_error error = {""};
    const refit_report *report = NULL;
    refit_status status =
        self->role.sends ? push(self, version, &report, &error)
                         : plugin()->pull(self->receiver, self->work->timeout, &report, &error);
    outcome made = outcome_of(self, status, &error);
    if (status == REFIT_OK) {
        made.receivers = report->receivers;
        /* A nearby rank that cannot open a local socket falls back on TCP. */
        uint64_t excused =
            self->work->route == NEARBY ? report->route_bytes[REFIT_ROUTE_NETWORK] : 0;
        made.off_route =
            report->route_bytes[job_expected_route(self->work)] + excused != report->bytes;
    }
    return made;
}
