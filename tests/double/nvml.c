/* NVML's view of the machine. It ignores CUDA_VISIBLE_DEVICES and needs no context. */
#include "machine.h"

#include <limits.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

/* The parts of NVML's ABI that are used here. */
typedef enum nvml_result {
    NVML_SUCCESS = 0,
    NVML_UNINITIALIZED = 1,
    NVML_INVALID_ARGUMENT = 2,
    NVML_NOT_SUPPORTED = 3,
    NVML_NOT_FOUND = 6,
    NVML_INSUFFICIENT_SIZE = 7,
    NVML_DRIVER_NOT_LOADED = 9,
    NVML_ARGUMENT_VERSION_MISMATCH = 25
} nvml_result;

typedef struct nvml_memory {
    unsigned version;
    unsigned long long total, reserved, free, used;
} nvml_memory;

typedef struct nvml_process {
    unsigned pid;
    unsigned long long used;
    unsigned gpu_instance, compute_instance;
} nvml_process;

#define NVML_MEMORY_V2 (sizeof(nvml_memory) | 2U << 24)
#define NVML_NOT_AVAILABLE ULLONG_MAX

enum {
    MAX_PROCESSES = 256,
    FOREIGN_PID_SHIFT = 1 << 22 /* past any PID that Linux gives */
};

typedef struct listing {
    nvml_process items[MAX_PROCESSES];
    unsigned count;
} listing;

static atomic_int users;
static const char handles[DBL_MAX_DEVICES];

static bool in_mode(const char *mode)
{
    const char *chosen = getenv("DOUBLE_NVML");
    return chosen && strcmp(chosen, mode) == 0;
}

static int device_of(const char *handle)
{
    uintptr_t device = (uintptr_t)handle - (uintptr_t)handles;
    return device < (uintptr_t)dbl_device_count() ? (int)device : -1;
}

static nvml_result check(bool valid)
{
    if (users == 0)
        return NVML_UNINITIALIZED;
    return valid ? NVML_SUCCESS : NVML_INVALID_ARGUMENT;
}

nvml_result nvmlInit_v2(void)
{
    if (in_mode("no-driver"))
        return NVML_DRIVER_NOT_LOADED;
    users++;
    return NVML_SUCCESS;
}

nvml_result nvmlShutdown(void)
{
    nvml_result result = check(true);
    if (result == NVML_SUCCESS)
        users--;
    return result;
}

nvml_result nvmlDeviceGetCount_v2(unsigned *count)
{
    nvml_result result = check(count);
    if (result == NVML_SUCCESS)
        *count = (unsigned)dbl_device_count();
    return result;
}

nvml_result nvmlDeviceGetHandleByIndex_v2(unsigned index, const char **handle)
{
    nvml_result result = check(handle && index < (unsigned)dbl_device_count());
    if (result == NVML_SUCCESS)
        *handle = &handles[index];
    return result;
}

nvml_result nvmlDeviceGetHandleByUUID(const char *uuid, const char **handle)
{
    nvml_result result = check(uuid && handle);
    if (result != NVML_SUCCESS)
        return result;
    int device = strlen(uuid) == DBL_UUID_TEXT_BYTES - 1 ? dbl_device_named(uuid) : -1;
    return device < 0 ? NVML_NOT_FOUND : nvmlDeviceGetHandleByIndex_v2((unsigned)device, handle);
}

static nvml_result give_text(const char *handle, const char *text, char *out, unsigned length)
{
    nvml_result result = check(device_of(handle) >= 0 && out);
    if (result != NVML_SUCCESS)
        return result;
    if (strlen(text) >= length)
        return NVML_INSUFFICIENT_SIZE;
    memcpy(out, text, strlen(text) + 1);
    return NVML_SUCCESS;
}

nvml_result nvmlDeviceGetUUID(const char *handle, char *uuid, unsigned length)
{
    char text[DBL_UUID_TEXT_BYTES];
    dbl_device_uuid_text(device_of(handle), text);
    return give_text(handle, text, uuid, length);
}

nvml_result nvmlDeviceGetName(const char *handle, char *name, unsigned length)
{
    return give_text(handle, DBL_DEVICE_NAME, name, length);
}

nvml_result nvmlDeviceGetMemoryInfo_v2(const char *handle, nvml_memory *memory)
{
    nvml_result result = check(device_of(handle) >= 0 && memory);
    if (result != NVML_SUCCESS)
        return result;
    if (memory->version != NVML_MEMORY_V2)
        return NVML_ARGUMENT_VERSION_MISMATCH;
    size_t total = dbl_device_total(), used = dbl_device_used(device_of(handle));
    *memory = (nvml_memory){NVML_MEMORY_V2, total, 0, total - used, used};
    return NVML_SUCCESS;
}

static void list_context(const dbl_file *file, void *context)
{
    listing *found = context;
    if (file->use == DBL_USE_CONTEXT && found->count < MAX_PROCESSES)
        found->items[found->count++] =
            (nvml_process){(unsigned)file->creator, 0, UINT_MAX, UINT_MAX};
}

static void charge_creator(const dbl_file *file, void *context)
{
    listing *found = context;
    for (unsigned i = 0; i < found->count; i++)
        if (found->items[i].pid == (unsigned)file->creator)
            found->items[i].used += file->bytes;
}

/* As the process would be listed inside a container. */
static nvml_process disguise(nvml_process process)
{
    if (in_mode("foreign-pids"))
        process.pid += FOREIGN_PID_SHIFT;
    if (in_mode("not-available"))
        process.used = NVML_NOT_AVAILABLE;
    if (in_mode("zero-usage"))
        process.used = 0;
    return process;
}

nvml_result nvmlDeviceGetComputeRunningProcesses_v3(const char *handle, unsigned *count,
                                                    nvml_process *processes)
{
    nvml_result result = check(device_of(handle) >= 0 && count && (processes || *count == 0));
    if (result != NVML_SUCCESS)
        return result;
    if (in_mode("not-supported"))
        return NVML_NOT_SUPPORTED;
    listing found = {0};
    dbl_files_visit(device_of(handle), list_context, &found);
    dbl_files_visit(device_of(handle), charge_creator, &found);
    unsigned room = *count;
    *count = found.count;
    if (found.count > room)
        return NVML_INSUFFICIENT_SIZE;
    for (unsigned i = 0; i < found.count; i++)
        processes[i] = disguise(found.items[i]);
    return NVML_SUCCESS;
}
