nvcc = find_program('nvcc', required: get_option('cuda'))
toolkit = dependency('cuda', required: get_option('cuda').require(nvcc.found()), include_type: 'system')
if not toolkit.found()
  cuda_sources = files('absent.c')
  cuda_headers = declare_dependency(compile_args: '-DRF_WITHOUT_CUDA')
  subdir_done()
endif

# Only the toolkit's headers are used. The driver is loaded at run time.
cuda_headers = toolkit.partial_dependency(compile_args: true, includes: true)

# Code for one minor version runs on the later ones, and PTX for the newest on GPUs yet to come.
architectures = []
newest = 0
foreach code : run_command(nvcc, '--list-gpu-code', check: true).stdout().split()
  number = code.split('_')[1].to_int()
  if number >= 80 and number % 10 == 0
    architectures += '--generate-code=arch=compute_@0@,code=sm_@0@'.format(number)
    newest = number > newest ? number : newest
  endif
endforeach

fat_binary = custom_target(
  input: 'kernels.cu',
  output: 'kernels.fatbin',
  depfile: 'kernels.d',
  command: [nvcc, '--fatbin', '--no-compress', architectures,
    '--generate-code=arch=compute_@0@,code=compute_@0@'.format(newest),
    '--ptxas-options=--warn-on-spills,--warn-on-local-memory-usage',
    get_option('tests') ? ['--ptxas-options=--warning-as-error'] : [],
    '-I' + meson.project_source_root() / 'include', '-I' + meson.project_source_root() / 'core',
    '-MD', '-MF', '@DEPFILE@', '-o', '@OUTPUT@', '@INPUT@'],
)

cuda_sources = files('census.c', 'driver.c', 'gpu.c', 'gpu_executor.c', 'gpu_memory.c', 'stream.c')
cuda_sources += custom_target(
  input: fat_binary,
  output: 'fat_binary.c',
  command: [find_program('bin2c'), '--const', '--type', 'longlong', '--padd', '0', '--name',
    'rf_fat_binary', '@INPUT@'],
  capture: true,
)
