/* Handles. Their memory is never reused, so a stale one is always recognised. */
#ifndef DBL_OBJECT_H
#define DBL_OBJECT_H

#include "driver/call.h"

typedef enum dbl_kind {
    DBL_CONTEXT, /* one for each retain */
    DBL_STREAM,
    DBL_EVENT,
    DBL_MODULE,
    DBL_GRAPH,
    DBL_GRAPH_EXEC,
    DBL_ALLOCATION,
    DBL_PINNED,
    DBL_RESERVATION,
    DBL_MAPPING,
    DBL_VMM_HANDLE, /* one for each release that is owed */
    DBL_COMMUNICATOR,
    DBL_KINDS
} dbl_kind;

/* The first member of every handle's struct. */
typedef struct dbl_object {
    struct dbl_object *next;
    dbl_kind kind;
    bool live;
    CUcontext context; /* NULL if it belongs to none */
} dbl_object;

#define DBL_EACH(type, item, kind)                                                                 \
    for (__typeof__(type) *(item) = dbl_first(kind); (item);                                       \
         (item) = (void *)((dbl_object *)(item))->next)

__attribute__((returns_nonnull)) void *dbl_create(dbl_kind kind, size_t bytes, CUcontext context);
void dbl_retire(void *handle);

/* It is a broken rule if the handle is not live and of this kind. */
CUresult dbl_check(const void *handle, dbl_kind kind);

/* The newest live handle of the kind, or NULL. */
void *dbl_first(dbl_kind kind);

/* The kind of something that the context still holds, or NULL. */
const char *dbl_leftover(CUcontext context);

#endif
