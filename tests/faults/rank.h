/* One trainer or engine rank, written against the public API. The trainer is cut by rows and each
 * engine by columns, so every receiver reads every sender. */
#ifndef FAULTS_RANK_H
#define FAULTS_RANK_H

#include "job.h"
#include "model.h"

#include <refit/plugin.h>
#include <refit/sender.h>

typedef struct rank {
    const job *work;
    role role;
    bool (*interrupted)(void *context);
    shards part;
    uint32_t *own_memory, *weights;
    int streamed;
    refit_region *region;
    refit_sender *sender;
    refit_receiver *receiver;
} rank;

/* What came of one call. */
typedef struct outcome {
    refit_status status;
    char text[400];
    int receivers;  /* that a push reached */
    bool off_route; /* it succeeded, but not by the job's route */
    refit_state state;
    int64_t version; /* that a ready receiver says it holds */
    bool truthful;   /* unless it is torn, a receiver's weights are what its state says */
} outcome;

const refit_plugin *plugin(void);

void rank_init(rank *self, const job *work, int index, bool (*interrupted)(void *context));
void rank_free(rank *self);

/* Each accepts a rank that is open, or closed, already. */
outcome rank_open(rank *self);
void rank_close(rank *self);

/* Opens the rank if need be, and pushes or pulls. A trainer spoils its weights as push returns. */
outcome rank_update(rank *self, int64_t version);

#endif
