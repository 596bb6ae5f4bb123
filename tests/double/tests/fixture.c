#include "fixture.h"

#include <ftw.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static char folder[] = "/tmp/double-test-XXXXXX", log_path[64];

void make_machine(void)
{
    cr_assert(mkdtemp(folder));
    snprintf(log_path, sizeof log_path, "%s/log", folder);
    setenv("DOUBLE_MACHINE", folder, 1);
    setenv("DOUBLE_LOG", log_path, 1);
    unsetenv("CUDA_VISIBLE_DEVICES");
    cr_assert(freopen("/dev/null", "w", stderr));
}

void start_driver(void)
{
    make_machine();
    use_device(0);
}

static int remove_entry(const char *path, const struct stat *status, int type, struct FTW *place)
{
    (void)status, (void)type, (void)place;
    return remove(path);
}

void remove_machine(void)
{
    bool complained = complained_of("");
    nftw(folder, remove_entry, 1, FTW_DEPTH);
    cr_assert(!complained, "a rule was broken");
}

bool complained_of(const char *words)
{
    char text[4096] = "";
    FILE *log = fopen(log_path, "r");
    if (!log)
        return false;
    size_t length = fread(text, 1, sizeof text - 1, log);
    fclose(log);
    unlink(log_path);
    return length > 0 && strstr(text, words);
}

void use_device(int ordinal)
{
    CUcontext context;
    OK(cuInit(0));
    OK(cuDevicePrimaryCtxRetain(&context, ordinal));
    OK(cuCtxSetCurrent(context));
}

CUstream new_stream(unsigned flags)
{
    CUstream stream;
    OK(cuStreamCreate(&stream, flags));
    return stream;
}

CUevent event_on(CUstream stream)
{
    CUevent event;
    OK(cuEventCreate(&event, CU_EVENT_DISABLE_TIMING));
    OK(cuEventRecord(event, stream));
    return event;
}

CUdeviceptr new_memory(size_t bytes)
{
    CUdeviceptr memory;
    OK(cuMemAlloc(&memory, bytes));
    return memory;
}

unsigned char peek(CUdeviceptr address)
{
    unsigned char byte;
    CUstream stream = new_stream(CU_STREAM_NON_BLOCKING);
    OK(cuMemcpyDtoHAsync(&byte, address, 1, stream));
    OK(cuStreamDestroy(stream));
    return byte;
}
