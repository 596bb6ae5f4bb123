/* The CUDA kernels. They are embedded in the libraries as a fat binary. */
#define RF_REACH(address, bytes, alignment, writes) __cvta_global_to_generic(address)
#define RF_ATOMIC_ADD(pointer, value) atomicAdd((unsigned long long *)(pointer), (value))

#include "cuda/threads.h"

static __device__ uint64_t this_thread()
{
    return (uint64_t)blockIdx.x * RF_BLOCK_THREADS + threadIdx.x;
}

/* Three blocks on each multiprocessor leave just enough registers to spill none. */
extern "C" __global__ void __launch_bounds__(RF_BLOCK_THREADS, 3) rf_copy_kernel(rf_launch launch)
{
    rf_copy_thread(&launch, this_thread());
}

extern "C" __global__ void __launch_bounds__(RF_BLOCK_THREADS) rf_digest_kernel(rf_launch launch)
{
    rf_digest_thread(&launch, this_thread());
}
