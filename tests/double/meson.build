# Stand-ins for NVIDIA's libraries. They are never installed.
double_needs = declare_dependency(
  include_directories: [public_headers, include_directories('.', '../../core')],
  # A real library may be in the process too, with the same names.
  link_args: '-Wl,-Bsymbolic',
  dependencies: [cuda_headers, dependency('threads')],
)

double_driver = shared_library('cuda',
  'machine.c',
  'driver/allocate.c', 'driver/call.c', 'driver/capture.c', 'driver/context.c', 'driver/copy.c',
  'driver/device.c', 'driver/event.c', 'driver/graph.c', 'driver/kernel.c', 'driver/lookup.c',
  'driver/object.c', 'driver/pinned.c', 'driver/queue.c', 'driver/space.c', 'driver/stream.c',
  'driver/vmm.c',
  c_args: '-fno-strict-aliasing', # the kernels read memory at whatever width suits them
  dependencies: double_needs,
  soversion: '1',
)

double_nvml = shared_library('nvidia-ml', 'machine.c', 'nvml.c',
  dependencies: double_needs,
  soversion: '1',
)

double_tests = files('tests/fixture.c', 'tests/test_memory.c', 'tests/test_streams.c')
double_libraries = [double_driver, double_nvml]
if cc.has_header('nccl.h', dependencies: cuda_headers)
  double_tests += files('tests/test_nccl.c')
  double_libraries += shared_library('nccl',
    'nccl/comm.c', 'nccl/group.c', 'nccl/mesh.c', 'nccl/transfer.c',
    link_with: double_driver,
    dependencies: double_needs,
    soversion: '2',
  )
endif

executable('test_double', double_tests,
  link_with: double_libraries,
  dependencies: [double_needs, dependency('criterion')],
)
