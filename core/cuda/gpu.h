/* A GPU, reached through the driver API in its primary context. Nothing here needs a CUDA header,
 * and any thread may use it: each call makes the context current only while it runs. */
#ifndef RF_GPU_H
#define RF_GPU_H

#include "copy/executor.h"
#include "memory/memory.h"

/* A build without nvcc has only absent.c. No GPU can be opened there, so the functions that take
 * one are never called, and need not exist. */
#ifdef RF_WITHOUT_CUDA
#define RF_NEEDS_GPU __attribute__((weak))
#else
#define RF_NEEDS_GPU
#endif

typedef struct rf_gpu rf_gpu;

refit_status rf_gpu_open(refit_memory name, rf_gpu **out, refit_error *error);
/* Everything made on it must be gone. */
RF_NEEDS_GPU void rf_gpu_close(rf_gpu *gpu);

/* True in a forked child, where CUDA cannot be used. */
RF_NEEDS_GPU bool rf_gpu_is_inherited(const rf_gpu *gpu);

RF_NEEDS_GPU const rf_memory *rf_gpu_memory(const rf_gpu *gpu);
RF_NEEDS_GPU const uint64_t *rf_gpu_uuid(const rf_gpu *gpu); /* two words */

/* Whether this process sees the GPU with that UUID, and knows that `gpu` has no access to it. */
RF_NEEDS_GPU bool rf_gpu_is_cut_off_from(const rf_gpu *gpu, const uint64_t uuid[2]);

/* Fails unless all of the layout's GPU pieces are mapped, since an illegal address would poison
 * CUDA for the whole process. With `fresh`, it also checks that they are on this GPU. */
RF_NEEDS_GPU refit_status rf_gpu_check_pieces(const rf_gpu *gpu, const rf_layout *layout,
                                              bool fresh, refit_error *error);
/* The same for one range, which `name` stands for in the message. */
RF_NEEDS_GPU refit_status rf_gpu_check_range(const rf_gpu *gpu, const char *name, uintptr_t address,
                                             uint64_t bytes, refit_error *error);

/* Page-locks writable host memory, and gives the address at which the GPU reaches it. */
RF_NEEDS_GPU refit_status rf_gpu_pin(const rf_gpu *gpu, uintptr_t address, uint64_t bytes,
                                     uintptr_t *on_gpu, refit_error *error);
RF_NEEDS_GPU void rf_gpu_unpin(const rf_gpu *gpu, uintptr_t address);

/* Waits for all of the process's work on the GPU. */
RF_NEEDS_GPU refit_status rf_gpu_finish(const rf_gpu *gpu, refit_error *error);

/* They bracket calls into another library that needs the context. They do not nest, and nothing
 * else in this folder may be called between them. Entering fails in a forked child. */
RF_NEEDS_GPU bool rf_gpu_enter(const rf_gpu *gpu);
RF_NEEDS_GPU void rf_gpu_leave(void);

/* The executor runs its tables on `stream`, which must outlive it. */
RF_NEEDS_GPU refit_status rf_gpu_executor_create(const rf_gpu *gpu, void *stream, rf_executor **out,
                                                 refit_error *error);

#endif
