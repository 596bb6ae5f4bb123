/* The engine's side of a refit. librefit_plugin.so exports one symbol, which returns a table:
 *
 *     void *library = dlopen("librefit_plugin.so", RTLD_NOW);
 *     refit_plugin_entry *entry = (refit_plugin_entry *)dlsym(library, REFIT_PLUGIN_SYMBOL);
 *     const refit_plugin *refit = entry(REFIT_PLUGIN_VERSION);
 *
 * Every engine rank opens one receiver. One thread at a time may call pull or close; any thread
 * may call state, invalidate and fileno. A forked child may only close it, which leaves the
 * parent's receiver alone. */
#ifndef REFIT_PLUGIN_H
#define REFIT_PLUGIN_H

#include <refit/types.h>

#ifdef __cplusplus
extern "C" {
#endif

#define REFIT_PLUGIN_SYMBOL "refit_plugin_table"
#define REFIT_PLUGIN_VERSION 1
#define REFIT_WAIT_FOREVER (-1.0)

/* As a piece's `data`, asks for delivery: the piece has no home, and the `load` hook fetches it. */
#define REFIT_DELIVERED ((void *)1)
/* The same for every tensor of a stream that no piece names, whole and in its own type. Only this
 * piece's `memory` is read. */
#define REFIT_DELIVERED_REST ((void *)2)

typedef struct refit_receiver refit_receiver;

typedef enum refit_state {
    REFIT_EMPTY, /* no update has been committed since open or invalidate */
    REFIT_READY, /* the weights are exactly one version */
    REFIT_TORN   /* an update began writing and has not committed: do not serve */
} refit_state;

/* A piece that is about to be delivered. */
typedef struct refit_parcel {
    size_t index; /* in the description */
    const char *name;
    refit_dtype dtype;
    int32_t ndim;
    const int64_t *extent;
} refit_parcel;

typedef struct refit_receiver_config {
    size_t size; /* sizeof(refit_receiver_config) */
    refit_options options;
    const char *engine; /* names the group of ranks that commit together; NULL means "default" */

    /* Optional hooks, on the terms of `options.hooks` and with its context. */
    refit_stream_hook *stream; /* NULL means the default stream */
    /* Told the trainer's whole tensors, in its order and without data, whenever they may have
     * changed. It runs before `describe`. If it `streams` them and gave no outline, `items` is
     * NULL. */
    refit_status (*announce)(void *context, refit_pieces tensors, bool streams, refit_error *error);
    /* Called once in each update, before the commit. It must call `next` and `fetch` in turn until
     * `next` gives NULL. The writes in place are over before it is called; with a stream, only by
     * the time of that NULL. A failure leaves the receiver torn. */
    refit_status (*load)(void *context, refit_error *error);

    const char *key; /* for tcp://, as `refit keygen` prints it; NULL means REFIT_KEY's */
    refit_log_hook *log;
} refit_receiver_config;

typedef struct refit_plugin {
    size_t size; /* of this table; later releases add entries at its end */

    /* Starts a thread that finds the sender, now or later. That thread never writes weights. */
    refit_status (*open)(const refit_receiver_config *config, refit_receiver **out,
                         refit_error *error);

    /* Waits up to `wait` seconds for an update to be offered, then applies it; REFIT_NO_UPDATE if
     * none came. Weights change only inside this call. After a failure, `state` says whether the
     * old weights stand. `report` may be NULL. */
    refit_status (*pull)(refit_receiver *receiver, double wait, const refit_report **report,
                         refit_error *error);

    /* If the state is REFIT_READY and `version` is not NULL, also gives the version. */
    refit_state (*state)(const refit_receiver *receiver, int64_t *version);

    /* Makes the receiver empty. Call it when the engine discards or reloads its weights. */
    void (*invalidate)(refit_receiver *receiver);

    /* A descriptor that is readable while an update or a failure waits for pull. Poll it; never
     * read or close it. */
    int (*fileno)(const refit_receiver *receiver);

    /* Accepts NULL. */
    void (*close)(refit_receiver *receiver);

    /* Inside the `load` hook, gives the next piece to deliver, or NULL. They come in the order of
     * the description, or of the stream. The parcel is valid until it has been fetched. */
    refit_status (*next)(refit_receiver *receiver, const refit_parcel **parcel, refit_error *error);

    /* Writes that piece to `data`, which is in the piece's kind of memory and has its strides, and
     * on a GPU is aligned to 16 bytes. The library keeps nothing of `data` when it returns. */
    refit_status (*fetch)(refit_receiver *receiver, void *data, refit_error *error);
} refit_plugin;

/* Returns the table for the header's REFIT_PLUGIN_VERSION, or NULL if the plugin lacks it. */
typedef const refit_plugin *refit_plugin_entry(uint32_t version);
REFIT_API refit_plugin_entry refit_plugin_table;

#ifdef __cplusplus
}
#endif

#endif
