project('librefit', 'c',
  version: '0.3.0',
  license: 'Apache-2.0',
  meson_version: '>=0.61',
  default_options: ['c_std=c11', 'buildtype=release', 'warning_level=2'],
)

cc = meson.get_compiler('c')
add_project_arguments('-D_GNU_SOURCE', '-Wshadow', '-Wstrict-prototypes', '-Wvla', language: 'c')

public_headers = include_directories('include')
# A wheel holds the Python module and the command, each with the C code linked in.
for_wheel = get_option('wheel')

subdir('core')
subdir('sender')
subdir('plugin')
subdir('cli')

if for_wheel
  subdir('python')
else
  install_subdir('include/refit', install_dir: get_option('includedir'))
  subdir('examples')
  subdir('shims/llama_cpp')
endif

if get_option('tests')
  subdir('bench')
  subdir('tests/c')
  if toolkit.found()
    subdir('tests/double')
  endif
endif
