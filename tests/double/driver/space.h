/* The device address space. Its addresses are inaccessible to the host; the memory behind each one
 * is mapped at an alias that only the double uses. */
#ifndef DBL_SPACE_H
#define DBL_SPACE_H

#include "driver/queue.h"
#include "machine.h"

#define DBL_POISON 0xDB

/* Physical memory. */
typedef struct dbl_backing {
    dbl_file file;
    void *pin; /* a mapping that keeps the file alive without a descriptor */
    long references;
    bool exportable;
} dbl_backing;

typedef struct dbl_reservation {
    dbl_object object;
    dbl_span span;
} dbl_reservation;

/* An allocation, a VMM mapping or pinned host memory. */
typedef struct dbl_mapping {
    dbl_object object;
    dbl_span span;
    char *alias;                 /* for pinned memory, its host address */
    dbl_backing *backing;        /* NULL for pinned memory */
    unsigned readers, writers;   /* a bit for each device */
    uint64_t tick;               /* when it was mapped */
    bool awaited;                /* its stream has not reached the allocation yet */
    bool host_allocated, mapped; /* of pinned memory: by the driver; with a device pointer */
} dbl_mapping;

typedef enum dbl_access {
    DBL_READ = 0,
    DBL_WRITE = 1,
    DBL_BY_COPY = 2 /* unlike a kernel, a copy needs no peer access */
} dbl_access;

CUresult dbl_backing_create(dbl_use use, int device, size_t bytes, dbl_backing **backing);
CUresult dbl_backing_open(const dbl_file *file, dbl_backing **backing);
void dbl_backing_drop(dbl_backing *backing);

/* Reserves addresses, and room for their aliases `dbl_alias_shift(bytes)` further on. 0 if full. */
uint64_t dbl_reserve(size_t bytes, size_t alignment);
void dbl_unreserve(dbl_span span);
uint64_t dbl_alias_shift(size_t bytes);

/* Puts the backing behind the span, with no access. NULL if the host is out of resources. */
dbl_mapping *dbl_map(dbl_kind kind, CUcontext context, dbl_span span, uint64_t alias,
                     dbl_backing *backing);
void dbl_unmap(dbl_mapping *mapping);

/* It is a broken rule if queued work is known to use the span. */
CUresult dbl_check_idle(dbl_span span);

/* What holds this device address, or NULL. */
dbl_mapping *dbl_mapping_at(uint64_t address);

/* The VMM reservation that holds all of the span, or NULL. */
dbl_reservation *dbl_reservation_of(dbl_span span);

/* The pinned memory that holds this host address, or NULL. */
dbl_mapping *dbl_pinned_at(uint64_t host_address);

/* Why the work may not make this access, or NULL if it may. */
const char *dbl_refusal(const dbl_work *work, dbl_span span, unsigned access);

/* The span's alias. An illegal access is a broken rule, kills the context, and gives NULL. */
char *dbl_reach(const dbl_work *work, dbl_span span, unsigned access);

static inline bool dbl_contains(dbl_span outer, dbl_span inner)
{
    uint64_t offset = inner.address - outer.address;
    return offset < outer.bytes && inner.bytes <= outer.bytes - offset;
}

#endif
