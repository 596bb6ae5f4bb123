subdir('cuda')

core_needs = declare_dependency(
  include_directories: [public_headers, include_directories('.')],
  dependencies: [
    zmq,
    msgpack,
    dependency('threads'),
    cc.find_library('dl'),
    cuda_headers,
  ],
)

# The kernel is compiled once for each instruction set; the executor picks one at run time.
instruction_sets = {'portable': []}
if host_machine.cpu_family() == 'x86_64'
  instruction_sets += {
    'avx2': ['-mavx2'],
    'avx512': ['-mavx512bw', '-mavx512vl', '-mavx512dq', '-mprefer-vector-width=512'],
  }
endif

kernels = []
foreach name, flags : instruction_sets
  kernels += static_library('kernel_' + name, 'copy/kernel.c',
    # Trapping maths would keep the selects in the casts from vectorising.
    c_args: ['-DRF_KERNEL=rf_kernel_' + name, '-fno-trapping-math'] + flags,
    dependencies: core_needs,
    gnu_symbol_visibility: 'hidden',
  )
endforeach

core = declare_dependency(
  dependencies: core_needs,
  link_with: static_library('refit_core',
    'base/arena.c', 'base/array.c', 'base/error.c', 'base/fork.c', 'base/system.c', 'base/text.c',
    'layout/box.c', 'layout/dtype.c', 'layout/holdings.c', 'layout/layout.c', 'layout/overlap.c',
    'layout/skip.c',
    'plan/catalog.c', 'plan/claims.c', 'plan/lanes.c', 'plan/plan.c', 'plan/problems.c',
    'copy/host_executor.c', 'copy/pool.c', 'copy/table.c', 'copy/walk.c',
    'memory/host_memory.c', 'memory/memory.c',
    'wire/protocol.c', 'wire/wire.c',
    'link/dial.c', 'link/doorman.c', 'link/endpoint.c', 'link/hub.c', 'link/key.c',
    'link/lifeline.c', 'link/link.c', 'link/local.c', 'link/poller.c', 'link/tcp.c',
    'node/hardware.c', 'node/log.c', 'node/mirror.c', 'node/nccl.c', 'node/node.c', 'node/ring.c',
    cuda_sources,
    link_whole: kernels,
    dependencies: core_needs,
    gnu_symbol_visibility: 'hidden',
  ),
)
