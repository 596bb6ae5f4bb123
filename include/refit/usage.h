/* The memory report: who is using the host's memory and each GPU's. These functions are in
 * librefit_sender, and any thread may call them. They make no CUDA context. */
#ifndef REFIT_USAGE_H
#define REFIT_USAGE_H

#include <refit/types.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Any figure may be this. It is never given as zero instead. */
#define REFIT_UNKNOWN (-1)

typedef struct refit_process_usage {
    int64_t pid; /* in a container, perhaps as the host numbers it */
    int64_t bytes;
} refit_process_usage;

/* All in bytes. */
typedef struct refit_device_usage {
    refit_memory memory;
    char name[96], uuid[48]; /* "" for the host */

    /* Across all processes. On the host, those of the tightest cgroup limit if there is one, and
     * without the file cache. */
    int64_t used, total;
    int64_t this_process, other_processes;

    /* This process's regions and rings. `pinned` is what holds offloaded GPU memory. */
    int64_t resident, offloaded, staging, pinned;

    int64_t allocated, reserved; /* a framework's figures, for the caller to fill in */

    refit_process_usage *processes; /* on a GPU, where NVML knows them */
    int64_t process_count;
} refit_device_usage;

typedef struct refit_memory_report {
    refit_device_usage *devices; /* the host, then each GPU that this process sees */
    size_t count;
} refit_memory_report;

REFIT_API refit_status refit_memory_report_take(refit_memory_report *out, refit_error *error);
REFIT_API void refit_memory_report_free(refit_memory_report *report);

typedef enum refit_format {
    REFIT_TABLE,
    REFIT_JSON /* with null for unknown */
} refit_format;

/* Returns text for the caller to free(), or NULL when out of memory. */
REFIT_API char *refit_memory_report_format(const refit_memory_report *report, refit_format format);

#ifdef __cplusplus
}
#endif

#endif
