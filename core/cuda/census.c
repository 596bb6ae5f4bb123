#include "cuda/census.h"

#include "cuda/driver.h"

int rf_count_gpus(void)
{
    int count = 0;
    if (rf_driver_load(NULL) == REFIT_OK)
        rf_driver.cuDeviceGetCount(&count);
    return count;
}

static void write_uuid(const CUuuid *uuid, char *text, size_t size)
{
    rf_append(text, size, "GPU");
    for (size_t i = 0; i < sizeof uuid->bytes; i++)
        rf_append(text, size, "%s%02x", i % 2 == 0 && i != 2 && i <= 10 ? "-" : "",
                  (unsigned char)uuid->bytes[i]);
}

static void ask_context(refit_device_usage *usage)
{
    rf_gpu *gpu;
    if (rf_gpu_open(usage->memory, &gpu, NULL) != REFIT_OK)
        return;
    size_t spare = 0, total = 0;
    if (RF_CUDA_RESULT(gpu, cuMemGetInfo, &spare, &total) == CUDA_SUCCESS) {
        usage->used = (int64_t)(total - spare);
        usage->total = (int64_t)total;
    }
    rf_gpu_close(gpu);
}

bool rf_gpu_describe(refit_device_usage *usage)
{
    CUdevice device;
    CUuuid uuid;
    if (rf_driver.cuDeviceGet(&device, (int)usage->memory - REFIT_CUDA) != CUDA_SUCCESS)
        return false;
    rf_driver.cuDeviceGetName(usage->name, sizeof usage->name, device);
    if (rf_driver.cuDeviceGetUuid(&uuid, device) == CUDA_SUCCESS)
        write_uuid(&uuid, usage->uuid, sizeof usage->uuid);
    unsigned flags;
    int active = 0;
    rf_driver.cuDevicePrimaryCtxGetState(device, &flags, &active);
    if (active)
        ask_context(usage);
    return active;
}
