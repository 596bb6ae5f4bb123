#include "driver/object.h"

#include "double.h"

#include <stdint.h>

#define LOWEST_ADDRESS 4096

static const char *const names[DBL_KINDS] = {
    "context",    "stream", "event",       "module",  "graph",      "graph exec",
    "allocation", "pinned", "reservation", "mapping", "VMM handle", "communicator",
};

static dbl_object *live[DBL_KINDS], *retired;

void *dbl_create(dbl_kind kind, size_t bytes, CUcontext context)
{
    dbl_object *object = dbl_allocate(bytes);
    *object = (dbl_object){live[kind], kind, true, context};
    return live[kind] = object;
}

void dbl_retire(void *handle)
{
    dbl_object *object = handle, **link = &live[object->kind];
    while (*link != object)
        link = &(*link)->next;
    *link = object->next;
    object->live = false;
    object->next = retired;
    retired = object;
}

CUresult dbl_check(const void *handle, dbl_kind kind)
{
    const dbl_object *object = handle;
    DBL_RULE((uintptr_t)handle >= LOWEST_ADDRESS && object->kind == kind && object->live,
             CUDA_ERROR_INVALID_HANDLE, "%p is not a live %s", handle, names[kind]);
    return CUDA_SUCCESS;
}

void *dbl_first(dbl_kind kind)
{
    return live[kind];
}

const char *dbl_leftover(CUcontext context)
{
    for (dbl_kind kind = DBL_CONTEXT + 1; kind < DBL_KINDS; kind++)
        for (const dbl_object *object = live[kind]; object; object = object->next)
            if (object->context == context)
                return names[kind];
    return NULL;
}

const char *double_live(int index, long *count)
{
    DBL_LOCKED;
    if (index < 0 || index >= DBL_KINDS)
        return NULL;
    *count = 0;
    for (const dbl_object *object = live[index]; object; object = object->next)
        ++*count;
    return names[index];
}
