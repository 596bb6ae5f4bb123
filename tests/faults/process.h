/* What /proc says about a process. */
#ifndef FAULTS_PROCESS_H
#define FAULTS_PROCESS_H

#include <stdbool.h>
#include <sys/types.h>

typedef enum resource {
    RESIDENT_KIB,
    DESCRIPTORS,
    THREADS,
    MAPPINGS,
    RESOURCES
} resource;

long process_count(pid_t pid, resource what);

/* Whether no thread of it is running, or waiting for a core or a disk. */
bool process_is_idle(pid_t pid);

#endif
