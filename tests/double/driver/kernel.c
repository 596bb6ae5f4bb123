/* Modules and launches. The kernels' own source runs here, one thread after another. */
#include "driver/context.h"
#include "driver/stream.h"

#include <limits.h>
#include <setjmp.h>
#include <string.h>

#define FATBIN_MAGIC 0xBA55ED50U

enum {
    WINDOWS = 4 /* the copies, the dims, a source and a destination */
};

/* A mapping that the running kernel has been found to be allowed. */
typedef struct window {
    dbl_span span;
    char *alias;
} window;

/* The lock is held for all of a launch, so there is only one. */
static struct {
    const dbl_work *work;
    window windows[2][WINDOWS]; /* for reads, and for writes */
    unsigned opened;
    jmp_buf on_fault;
} running;

static void *reach_slowly(dbl_span span, size_t alignment, bool writes)
{
    if (span.address % alignment != 0) {
        running.work->context->sticky = CUDA_ERROR_MISALIGNED_ADDRESS;
        dbl_complain("misaligned access of %zu bytes at %p", (size_t)span.bytes,
                     (void *)span.address);
        longjmp(running.on_fault, 1);
    }
    char *alias = dbl_reach(running.work, span, writes ? DBL_WRITE : DBL_READ);
    if (!alias)
        longjmp(running.on_fault, 1);
    const dbl_mapping *mapping = dbl_mapping_at(span.address);
    running.windows[writes][running.opened++ % WINDOWS] = (window){mapping->span, mapping->alias};
    return alias;
}

static inline void *reach(dbl_span span, size_t alignment, bool writes)
{
    const window *windows = running.windows[writes];
    for (int i = 0; i < WINDOWS && span.address % alignment == 0; i++)
        if (dbl_contains(windows[i].span, span))
            return windows[i].alias + (span.address - windows[i].span.address);
    return reach_slowly(span, alignment, writes);
}

#define RF_REACH(address, bytes, alignment, writes)                                                \
    reach((dbl_span){address, bytes}, alignment, writes)
#define RF_ATOMIC_ADD(pointer, value) (*(pointer) += (value))

#include "cuda/threads.h"

typedef void kernel_thread(const rf_launch *launch, uint64_t thread);

typedef struct arguments {
    kernel_thread *thread;
    uint64_t threads;
    rf_launch launch;
} arguments;

_Static_assert(sizeof(arguments) <= sizeof(uint64_t[DBL_WORK_WORDS]), "they travel in dbl_work");

struct CUfunc_st {
    CUmodule module;
    const char *name;
    kernel_thread *thread;
};

struct CUmod_st {
    dbl_object object;
    struct CUfunc_st functions[2];
};

/* Stands for the module's code among the spans that queued work uses. */
static dbl_span code_of(CUmodule module)
{
    return (dbl_span){(uintptr_t)module, sizeof *module};
}

CUresult cuModuleLoadData(CUmodule *module, const void *image)
{
    DBL_ENTER(DBL_NEEDS_NO_CAPTURE);
    DBL_RULE(image && (uintptr_t)image % 8 == 0 && *(const uint32_t *)image == FATBIN_MAGIC,
             CUDA_ERROR_INVALID_IMAGE, "the image is not an aligned fat binary");
    CUmodule loaded = dbl_create(DBL_MODULE, sizeof *loaded, dbl_current());
    loaded->functions[0] = (struct CUfunc_st){loaded, "rf_copy_kernel", rf_copy_thread};
    loaded->functions[1] = (struct CUfunc_st){loaded, "rf_digest_kernel", rf_digest_thread};
    *module = loaded;
    return CUDA_SUCCESS;
}

CUresult cuModuleGetFunction(CUfunction *func, CUmodule mod, const char *name)
{
    DBL_ENTER(DBL_NEEDS_CONTEXT);
    DBL_TRY(dbl_check(mod, DBL_MODULE));
    for (size_t i = 0; i < sizeof mod->functions / sizeof *mod->functions; i++) {
        if (strcmp(mod->functions[i].name, name) == 0) {
            *func = &mod->functions[i];
            return CUDA_SUCCESS;
        }
    }
    return CUDA_ERROR_NOT_FOUND;
}

CUresult cuModuleUnload(CUmodule mod)
{
    DBL_ENTER(DBL_NEEDS_NO_CAPTURE);
    DBL_TRY(dbl_check(mod, DBL_MODULE));
    DBL_TRY(dbl_check_idle(code_of(mod)));
    dbl_retire(mod);
    return CUDA_SUCCESS;
}

/* Nothing promises an order among threads, so they run backwards. */
static void run_threads(const dbl_work *work)
{
    arguments given;
    memcpy(&given, work->words, sizeof given);
    for (uint64_t thread = given.threads; thread-- > 0;)
        given.thread(&given.launch, thread);
}

static bool run_kernel(const dbl_work *work)
{
    memset(running.windows, 0, sizeof running.windows);
    running.work = work;
    if (setjmp(running.on_fault) == 0)
        run_threads(work);
    return true;
}

CUresult cuLaunchKernel(CUfunction f, unsigned gridDimX, unsigned gridDimY, unsigned gridDimZ,
                        unsigned blockDimX, unsigned blockDimY, unsigned blockDimZ, unsigned shared,
                        CUstream stream, void **params, void **extra)
{
    DBL_ENTER(DBL_NEEDS_CONTEXT);
    DBL_TRY(dbl_check(f ? f->module : NULL, DBL_MODULE));
    DBL_TRY(dbl_stream_find_current(stream, &stream));
    DBL_RULE(f && f->module->object.context == dbl_current(), CUDA_ERROR_INVALID_HANDLE,
             "the kernel was loaded in another context");
    DBL_RULE(gridDimX > 0 && gridDimX <= INT_MAX && gridDimY == 1 && gridDimZ == 1 &&
                 blockDimX == RF_BLOCK_THREADS && blockDimY == 1 && blockDimZ == 1 && shared == 0,
             CUDA_ERROR_INVALID_VALUE, "%u blocks of %u threads do not suit the kernel", gridDimX,
             blockDimX);
    DBL_RULE(params && !extra, CUDA_ERROR_INVALID_VALUE, "the double takes only kernelParams");

    arguments given = {f->thread, (uint64_t)gridDimX * blockDimX, *(rf_launch *)params[0]};
    dbl_span table = {given.launch.copies, given.launch.copy_count * sizeof(rf_device_copy)};
    dbl_work work = {run_kernel, .spans = {table, code_of(f->module)}};
    work.not_before = dbl_now() + (double)dbl_knob("DOUBLE_KERNEL_DELAY_MS", 0) / 1000;
    memcpy(work.words, &given, sizeof given);
    return dbl_submit(stream, work);
}
