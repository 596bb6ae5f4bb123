/* The executor for GPU memory: a table is kept on the device, and any range of it is one launch. */
#include "cuda/driver.h"
#include "cuda/launch.h"
#include "cuda/stream.h"

#include <stdlib.h>
#include <string.h>

#define SLICE_BYTES (UINT64_C(4) << 30)

/* The build makes it from kernels.cu. */
extern const unsigned long long rf_fat_binary[];

typedef struct gpu_executor {
    rf_executor interface;
    const rf_gpu *gpu;
    void *stream;
    CUmodule module;
    CUfunction copy, digest;
    rf_mapping spare; /* kept from one table for the next, since a stream has one for each tensor */
} gpu_executor;

typedef struct loaded_table {
    gpu_executor *executor;
    rf_mapping memory;
} loaded_table;

static uintptr_t address_of(const rf_table *table)
{
    return ((const loaded_table *)table->loaded)->memory.address;
}

/* Whether every access of `unit` elements on one side would be aligned and contiguous. Shifts do
 * not matter: a ring's are multiples of RF_TABLE_ALIGN, and `launch` checks the others. */
static bool side_suits(const rf_copy *copy, const rf_copy_dim *dims, bool to, unsigned unit)
{
    uint64_t size = refit_dtype_size(to ? copy->to_dtype : copy->from_dtype);
    uint64_t bits = to ? copy->to : copy->from;
    for (uint32_t dim = 0; dim < copy->ndim; dim++) {
        uint64_t stride = (uint64_t)(to ? dims[dim].to_stride : dims[dim].from_stride);
        if (dim + 1 < copy->ndim || unit == 1)
            bits |= stride;
        else if (stride != size)
            return false;
    }
    return bits % (size * unit) == 0;
}

static bool suits(const rf_copy *copy, const rf_copy_dim *dims, unsigned unit)
{
    bool whole_rows = copy->ndim == 1 || dims[copy->ndim - 1].extent % unit == 0;
    return whole_rows && side_suits(copy, dims, true, unit) && side_suits(copy, dims, false, unit);
}

static rf_device_copy translate(const rf_table *table, const rf_copy *copy)
{
    const rf_copy_dim *dims = table->dims.items + copy->first_dim;
    size_t to_size = refit_dtype_size(copy->to_dtype);
    size_t from_size = refit_dtype_size(copy->from_dtype);
    unsigned unit = RF_UNIT_BYTES / RF_MAX(to_size, from_size);
    while (unit > 1 && !suits(copy, dims, unit))
        unit /= 2;
    return (rf_device_copy){.position = copy->position,
                            .elements = copy->bytes / to_size,
                            .to = copy->to,
                            .from = copy->from,
                            .first_dim = copy->first_dim,
                            .to_dtype = (uint16_t)copy->to_dtype,
                            .from_dtype = (uint16_t)copy->from_dtype,
                            .ndim = (uint8_t)copy->ndim,
                            .to_size = (uint8_t)to_size,
                            .from_size = (uint8_t)from_size,
                            .unit = (uint8_t)unit,
                            .aligned = suits(copy, dims, unit)};
}

/* On the device a table is a digest's sum, then the copies, then the dimensions. */
static uint64_t dims_offset(const rf_table *table)
{
    return sizeof(uint64_t) + table->copies.count * sizeof(rf_device_copy);
}

static refit_status transfer(const gpu_executor *executor, uintptr_t to, uintptr_t from,
                             uint64_t bytes, refit_error *error)
{
    RF_TRY(rf_stream_copy(executor->gpu, executor->stream, to, from, bytes, error));
    return rf_stream_wait(executor->gpu, executor->stream, error);
}

static void unload(void *argument)
{
    loaded_table *loaded = argument;
    if (!loaded->executor->spare.memory &&
        loaded->memory.bytes == loaded->executor->gpu->granularity)
        loaded->executor->spare = loaded->memory;
    else
        rf_mapping_release(&loaded->memory);
    free(loaded);
}

/* It is mapped like a region because cuMemFree would wait for the whole device. */
static refit_status find_room(loaded_table *loaded, uint64_t bytes, refit_error *error)
{
    gpu_executor *executor = loaded->executor;
    if (bytes > executor->spare.bytes)
        return rf_mapping_create(&executor->gpu->memory,
                                 rf_round_up(bytes, executor->gpu->granularity), &loaded->memory,
                                 error);
    loaded->memory = executor->spare;
    executor->spare = (rf_mapping){0};
    return REFIT_OK;
}

static refit_status load_table(rf_executor *interface, rf_table *table, refit_error *error)
{
    gpu_executor *executor = (gpu_executor *)interface;
    uint64_t bytes = dims_offset(table) + table->dims.count * sizeof(rf_copy_dim);
    loaded_table *loaded = table->loaded = malloc(sizeof *loaded);
    if (loaded)
        *loaded = (loaded_table){.executor = executor};
    table->unload = unload;
    char *image = loaded ? calloc(1, bytes) : NULL;
    if (!image)
        return rf_fail_memory(error, "a copy table");
    rf_device_copy *copies = (rf_device_copy *)(image + sizeof(uint64_t));
    RF_EACH (copy, &table->copies)
        *copies++ = translate(table, copy);
    memcpy(copies, table->dims.items, bytes - dims_offset(table));

    refit_status status = find_room(loaded, bytes, error);
    if (status == REFIT_OK)
        status = transfer(executor, address_of(table), (uintptr_t)image, bytes, error);
    free(image);
    return status;
}

static refit_status launch(const gpu_executor *executor, CUfunction kernel, const rf_run *run,
                           refit_error *error)
{
    const uint64_t block_bytes = (uint64_t)RF_BLOCK_THREADS / RF_WARP_THREADS * RF_TILE_BYTES;
    const rf_table *table = run->table;
    uint64_t blocks = (run->end - run->begin + block_bytes - 1) / block_bytes;
    if ((run->to_shift | run->from_shift) % RF_UNIT_BYTES != 0)
        return rf_fail(error, REFIT_INVALID, "GPU memory to deliver to must be aligned to %d bytes",
                       RF_UNIT_BYTES);
    if (run->begin >= run->end || run->end > table->end || blocks > INT32_MAX)
        return rf_fail(error, REFIT_INVALID, "a range of copies is outside its table");

    uintptr_t loaded = address_of(table);
    rf_launch parameter = {.copies = loaded + sizeof(uint64_t),
                           .copy_count = table->copies.count,
                           .dims = loaded + dims_offset(table),
                           .begin = run->begin,
                           .end = run->end,
                           .to_shift = run->to_shift,
                           .from_shift = run->from_shift,
                           .digest = loaded};
    return RF_CUDA(executor->gpu, error, cuLaunchKernel, kernel, (unsigned)blocks, 1, 1,
                   RF_BLOCK_THREADS, 1, 1, 0, executor->stream, (void *[]){&parameter}, NULL);
}

static refit_status run_table(rf_executor *interface, const rf_run *run, refit_error *error)
{
    const gpu_executor *executor = (gpu_executor *)interface;
    RF_TRY(launch(executor, executor->copy, run, error));
    return run->queued ? REFIT_OK : rf_stream_wait(executor->gpu, executor->stream, error);
}

static refit_status digest_table(gpu_executor *executor, rf_table *table, uint64_t *digest,
                                 refit_error *error)
{
    RF_TRY(load_table(&executor->interface, table, error));
    RF_TRY(launch(executor, executor->digest, &(rf_run){.table = table, .end = table->end}, error));
    RF_TRY(rf_stream_wait(executor->gpu, executor->stream, error));
    return transfer(executor, (uintptr_t)digest, address_of(table), sizeof *digest, error);
}

static refit_status digest_box(rf_executor *interface, const rf_piece *piece, const rf_box *box,
                               refit_dtype dtype, uint64_t *digest, refit_error *error)
{
    rf_table table = {0};
    refit_status status = rf_table_for_digest(&table, piece, box, dtype, error);
    if (status == REFIT_OK)
        status = digest_table((gpu_executor *)interface, &table, digest, error);
    rf_table_free(&table);
    return status;
}

static void destroy(rf_executor *interface)
{
    gpu_executor *executor = (gpu_executor *)interface;
    rf_mapping_release(&executor->spare);
    if (executor->module)
        RF_CUDA_RESULT(executor->gpu, cuModuleUnload, executor->module);
    free(executor);
}

/* Kernels load when they are looked up, which must not happen behind a pending NCCL call. */
static refit_status load_kernels(gpu_executor *executor, refit_error *error)
{
    const rf_gpu *gpu = executor->gpu;
    CUmodule module = NULL;
    RF_TRY(RF_CUDA(gpu, error, cuModuleLoadData, &module, rf_fat_binary));
    executor->module = module;
    RF_TRY(RF_CUDA(gpu, error, cuModuleGetFunction, &executor->copy, module, "rf_copy_kernel"));
    return RF_CUDA(gpu, error, cuModuleGetFunction, &executor->digest, module, "rf_digest_kernel");
}

refit_status rf_gpu_executor_create(const rf_gpu *gpu, void *stream, rf_executor **out,
                                    refit_error *error)
{
    gpu_executor *executor = malloc(sizeof *executor);
    if (!executor)
        return rf_fail_memory(error, "an executor");
    *executor =
        (gpu_executor){.interface = {SLICE_BYTES, load_table, run_table, digest_box, destroy},
                       .gpu = gpu,
                       .stream = stream};
    refit_status status = load_kernels(executor, error);
    if (status == REFIT_OK)
        *out = &executor->interface;
    else
        destroy(&executor->interface);
    return status;
}
