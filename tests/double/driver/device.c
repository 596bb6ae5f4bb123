#include "driver/device.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static int visible[DBL_MAX_DEVICES], visible_count;
static pid_t initialised_in;

int dbl_ordinal_of(int device)
{
    for (int ordinal = 0; ordinal < visible_count; ordinal++)
        if (visible[ordinal] == device)
            return ordinal;
    return -1;
}

static int parse_device(const char *word)
{
    char *end;
    long index = strtol(word, &end, 10);
    if (end == word)
        return dbl_device_named(word);
    return index < dbl_device_count() ? (int)index : -1;
}

/* The list ends at the first entry that names no further device. */
static void read_visible_devices(void)
{
    const char *chosen = getenv("CUDA_VISIBLE_DEVICES");
    if (!chosen) {
        for (visible_count = 0; visible_count < dbl_device_count(); visible_count++)
            visible[visible_count] = visible_count;
        return;
    }
    char list[DBL_MAX_DEVICES * DBL_UUID_TEXT_BYTES], *rest;
    snprintf(list, sizeof list, "%s", chosen);
    for (char *word = strtok_r(list, ",", &rest); word; word = strtok_r(NULL, ",", &rest)) {
        int device = parse_device(word);
        if (device < 0 || dbl_ordinal_of(device) >= 0)
            return;
        visible[visible_count++] = device;
    }
}

/* A forked child cannot use the driver. */
CUresult dbl_check_initialised(void)
{
    return initialised_in == getpid() ? CUDA_SUCCESS : CUDA_ERROR_NOT_INITIALIZED;
}

CUresult cuInit(unsigned flags)
{
    DBL_ENTER(DBL_NEEDS_NOTHING);
    DBL_RULE(flags == 0, CUDA_ERROR_INVALID_VALUE, "the flags must be 0");
    if (initialised_in)
        return dbl_check_initialised();
    read_visible_devices();
    if (visible_count == 0)
        return CUDA_ERROR_NO_DEVICE;
    initialised_in = getpid();
    return CUDA_SUCCESS;
}

CUresult dbl_device_at(int ordinal, int *device)
{
    DBL_RULE(ordinal >= 0 && ordinal < visible_count, CUDA_ERROR_INVALID_DEVICE,
             "there is no device %d", ordinal);
    *device = visible[ordinal];
    return CUDA_SUCCESS;
}

bool dbl_device_reaches(int device, int owner)
{
    return device == owner || dbl_knob("DOUBLE_PEER_ACCESS", 1);
}

static int usual_attribute(CUdevice_attribute attribute)
{
    switch (attribute) {
    case CU_DEVICE_ATTRIBUTE_UNIFIED_ADDRESSING:
    case CU_DEVICE_ATTRIBUTE_CAN_MAP_HOST_MEMORY:
    case CU_DEVICE_ATTRIBUTE_HOST_REGISTER_SUPPORTED:
    case CU_DEVICE_ATTRIBUTE_READ_ONLY_HOST_REGISTER_SUPPORTED:
    case CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED:
    case CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED:
    case CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR_SUPPORTED:
        return 1;
    case CU_DEVICE_ATTRIBUTE_CAN_USE_HOST_POINTER_FOR_REGISTERED_MEM:
    case CU_DEVICE_ATTRIBUTE_PAGEABLE_MEMORY_ACCESS:
    case CU_DEVICE_ATTRIBUTE_PAGEABLE_MEMORY_ACCESS_USES_HOST_PAGE_TABLES:
    case CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_FABRIC_SUPPORTED:
    case CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WITH_CUDA_VMM_SUPPORTED:
    case CU_DEVICE_ATTRIBUTE_INTEGRATED:
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR:
        return 0;
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR:
        return 9;
    case CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT:
        return 132;
    case CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_X:
        return INT_MAX;
    default:
        return -1;
    }
}

int dbl_attribute(CUdevice_attribute attribute)
{
    char knob[64];
    snprintf(knob, sizeof knob, "DOUBLE_ATTRIBUTE_%d", (int)attribute);
    return (int)dbl_knob(knob, usual_attribute(attribute));
}

CUresult cuDeviceGetCount(int *count)
{
    DBL_ENTER(DBL_NEEDS_INIT);
    *count = visible_count;
    return CUDA_SUCCESS;
}

CUresult cuDeviceGet(CUdevice *device, int ordinal)
{
    DBL_ENTER(DBL_NEEDS_INIT);
    if (ordinal < 0 || ordinal >= visible_count)
        return CUDA_ERROR_INVALID_DEVICE;
    *device = ordinal;
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetUuid(CUuuid *uuid, CUdevice dev)
{
    DBL_ENTER(DBL_NEEDS_INIT);
    int device;
    DBL_TRY(dbl_device_at(dev, &device));
    dbl_device_uuid(device, uuid->bytes);
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetName(char *name, int length, CUdevice dev)
{
    DBL_ENTER(DBL_NEEDS_INIT);
    int device;
    DBL_TRY(dbl_device_at(dev, &device));
    snprintf(name, (size_t)length, DBL_DEVICE_NAME);
    return CUDA_SUCCESS;
}

CUresult cuDeviceTotalMem(size_t *bytes, CUdevice dev)
{
    DBL_ENTER(DBL_NEEDS_INIT);
    int device;
    DBL_TRY(dbl_device_at(dev, &device));
    *bytes = dbl_device_total();
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetAttribute(int *pi, CUdevice_attribute attribute, CUdevice dev)
{
    DBL_ENTER(DBL_NEEDS_INIT);
    int device, value = dbl_attribute(attribute);
    DBL_TRY(dbl_device_at(dev, &device));
    DBL_RULE(value >= 0, CUDA_ERROR_INVALID_VALUE, "the double lacks attribute %d", (int)attribute);
    *pi = value;
    return CUDA_SUCCESS;
}

CUresult cuDeviceCanAccessPeer(int *can, CUdevice dev, CUdevice peer)
{
    DBL_ENTER(DBL_NEEDS_INIT);
    int device, owner;
    DBL_TRY(dbl_device_at(dev, &device));
    DBL_TRY(dbl_device_at(peer, &owner));
    *can = device != owner && dbl_device_reaches(device, owner); /* no device is its own peer */
    return CUDA_SUCCESS;
}
