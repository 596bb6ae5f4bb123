#include "fixture.h"

#include "cuda/launch.h"

#include <stdlib.h>
#include <unistd.h>

TestSuite(memory, .init = start_driver, .fini = remove_machine, .timeout = 60);
TestSuite(machine, .init = make_machine, .fini = remove_machine, .timeout = 60);

static CUmemGenericAllocationHandle new_handle(int ordinal)
{
    CUmemAllocationProp prop = {.type = CU_MEM_ALLOCATION_TYPE_PINNED,
                                .requestedHandleTypes = CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR,
                                .location = {CU_MEM_LOCATION_TYPE_DEVICE, ordinal}};
    CUmemGenericAllocationHandle handle;
    BROKEN(cuMemCreate(&handle, GRANULE / 2, &prop, 0), CUDA_ERROR_INVALID_VALUE, "granularity");
    OK(cuMemCreate(&handle, GRANULE, &prop, 0));
    return handle;
}

/* Releases the handle. */
static CUdeviceptr map(CUmemGenericAllocationHandle handle)
{
    CUdeviceptr address;
    OK(cuMemAddressReserve(&address, GRANULE, 0, 0, 0));
    OK(cuMemMap(address, GRANULE, 0, handle, 0));
    OK(cuMemRelease(handle));
    return address;
}

static CUresult allow(CUdeviceptr address, CUmemAccess_flags flags)
{
    CUmemAccessDesc access = {{CU_MEM_LOCATION_TYPE_DEVICE, 0}, flags};
    return cuMemSetAccess(address, GRANULE, &access, 1);
}

static size_t used(void)
{
    size_t free_bytes, total;
    OK(cuMemGetInfo(&free_bytes, &total));
    return total - free_bytes;
}

/* Queues the copy kernel on the legacy stream, for one 16-byte access. */
static void launch_copy(CUdeviceptr to, CUdeviceptr from)
{
    static const uint64_t image = 0xBA55ED50;
    rf_device_copy copy = {0, 16, to, from, 0, REFIT_U8, REFIT_U8, 1, 1, 1, 16, true};
    rf_copy_dim dim = {16, 1, 1};
    rf_launch launch = {new_memory(sizeof copy), 1, new_memory(sizeof dim), .end = RF_TABLE_ALIGN};
    CUmodule module;
    CUfunction kernel;
    OK(cuMemcpyHtoD(launch.copies, &copy, sizeof copy));
    OK(cuMemcpyHtoD(launch.dims, &dim, sizeof dim));
    OK(cuModuleLoadData(&module, &image));
    OK(cuModuleGetFunction(&kernel, module, "rf_copy_kernel"));
    OK(cuLaunchKernel(kernel, 1, 1, 1, RF_BLOCK_THREADS, 1, 1, 0, NULL, (void *[]){&launch}, NULL));
}

Test(memory, the_host_cannot_read_device_memory)
{
    int ends[2];
    OK(pipe(ends));
    cr_assert_eq(write(ends[1], (void *)new_memory(1), 1), -1);
}

Test(memory, a_kernel_reaches_pinned_memory_only_by_its_device_address)
{
    _Alignas(16) static char host[16] = {42};
    CUdeviceptr to = new_memory(16), from;
    OK(cuMemHostRegister(host, sizeof host, CU_MEMHOSTREGISTER_DEVICEMAP));
    OK(cuMemHostGetDevicePointer(&from, host, 0));
    launch_copy(to, from);
    OK(cuCtxSynchronize());
    cr_assert_eq(peek(to), 42);
    launch_copy(to, (uintptr_t)host);
    BROKEN(cuCtxSynchronize(), CUDA_ERROR_ILLEGAL_ADDRESS, "not mapped");
    cr_assert_eq(cuMemAlloc(&to, 1), CUDA_ERROR_ILLEGAL_ADDRESS, "the error must stick");
}

Test(memory, a_kernel_may_not_overrun)
{
    launch_copy(new_memory(15), new_memory(16));
    BROKEN(cuCtxSynchronize(), CUDA_ERROR_ILLEGAL_ADDRESS, "not mapped");
}

Test(memory, a_kernel_must_keep_alignment)
{
    launch_copy(new_memory(32) + 8, new_memory(16));
    BROKEN(cuCtxSynchronize(), CUDA_ERROR_MISALIGNED_ADDRESS, "misaligned");
}

Test(memory, access_must_be_granted)
{
    CUdeviceptr address = map(new_handle(0));
    BROKEN(cuMemsetD8(address, 0, 1), CUDA_ERROR_INVALID_VALUE, "no access");
    OK(allow(address, CU_MEM_ACCESS_FLAGS_PROT_READ));
    launch_copy(address, new_memory(16));
    BROKEN(cuCtxSynchronize(), CUDA_ERROR_ILLEGAL_ADDRESS, "read-only");
}

Test(memory, memory_may_not_go_from_under_queued_work)
{
    CUdeviceptr plain = new_memory(16), mapped = map(new_handle(0));
    OK(cuMemsetD8(plain, 0, 16));
    BROKEN(cuMemFree(plain), CUDA_ERROR_ILLEGAL_STATE, "queued work");
    OK(allow(mapped, CU_MEM_ACCESS_FLAGS_PROT_READ));
    launch_copy(plain, mapped);
    OK(cuMemUnmap(mapped, GRANULE));
    OK(cuMemMap(mapped, GRANULE, 0, new_handle(0), 0));
    BROKEN(cuCtxSynchronize(), CUDA_ERROR_ILLEGAL_ADDRESS, "under queued work");
}

Test(memory, memory_lives_while_a_descriptor_or_a_mapping_holds_it)
{
    const CUmemAllocationHandleType type = CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR;
    size_t before = used();
    CUmemGenericAllocationHandle handle = new_handle(0);
    int descriptor;
    OK(cuMemExportToShareableHandle(&descriptor, handle, type, 0));
    OK(cuMemRelease(handle));
    cr_assert_eq(used(), before + GRANULE);
    OK(cuMemImportFromShareableHandle(&handle, (void *)(intptr_t)descriptor, type));
    close(descriptor);
    CUdeviceptr address = map(handle);
    cr_assert_eq(used(), before + GRANULE);
    OK(cuMemUnmap(address, GRANULE));
    cr_assert_eq(used(), before);
}

Test(memory, peer_access_and_capacity_can_be_withheld)
{
    CUdeviceptr address = map(new_handle(1));
    OK(allow(address, CU_MEM_ACCESS_FLAGS_PROT_READ));
    setenv("DOUBLE_PEER_ACCESS", "0", 1);
    cr_assert_eq(allow(address, CU_MEM_ACCESS_FLAGS_PROT_READ), CUDA_ERROR_INVALID_DEVICE);
    setenv("DOUBLE_CAPACITY", "0x300000", 1);
    OK(cuMemAlloc(&address, GRANULE));
    cr_assert_eq(cuMemAlloc(&address, GRANULE), CUDA_ERROR_OUT_OF_MEMORY);
}

Test(machine, visible_devices_are_renumbered)
{
    int count;
    CUuuid first, second;
    setenv("CUDA_VISIBLE_DEVICES", "2,GPU-d1,9,0", 1);
    OK(cuInit(0));
    OK(cuDeviceGetCount(&count));
    OK(cuDeviceGetUuid(&first, 0));
    OK(cuDeviceGetUuid(&second, 1));
    cr_assert(count == 2 && first.bytes[15] == 3 && second.bytes[15] == 2);
}

int nvmlInit_v2(void);
int nvmlDeviceGetHandleByIndex_v2(unsigned index, void **device);
int nvmlDeviceGetComputeRunningProcesses_v3(void *device, unsigned *count, void *processes);

Test(memory, nvml_lists_the_process_as_its_mode_says)
{
    struct {
        unsigned pid;
        unsigned long long used;
        unsigned instances[2];
    } process;
    void *device;
    unsigned count = 0;
    new_memory(GRANULE);
    OK(nvmlInit_v2());
    OK(nvmlDeviceGetHandleByIndex_v2(0, &device));
    cr_assert(nvmlDeviceGetComputeRunningProcesses_v3(device, &count, NULL) != 0 && count == 1);
    OK(nvmlDeviceGetComputeRunningProcesses_v3(device, &count, &process));
    cr_assert(process.pid == (unsigned)getpid() && process.used == used());
    setenv("DOUBLE_NVML", "foreign-pids", 1);
    OK(nvmlDeviceGetComputeRunningProcesses_v3(device, &count, &process));
    cr_assert_neq(process.pid, (unsigned)getpid());
}
