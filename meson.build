project('librefit', 'c',
  version: '0.3.0',
  license: 'Apache-2.0',
  meson_version: '>=0.61',
  default_options: ['c_std=c11', 'buildtype=release', 'warning_level=2'],
)

cc = meson.get_compiler('c')
add_project_arguments('-D_GNU_SOURCE', '-Wshadow', '-Wstrict-prototypes', '-Wvla', language: 'c')

if get_option('fuzz')
  add_project_arguments('-fsanitize=fuzzer-no-link', language: 'c')
endif

public_headers = include_directories('include')
# A wheel holds the Python module, the command and the shim, each with the C code linked in.
for_wheel = get_option('wheel')
# Keeps what comes from static libraries out of a shared object's exports.
hide_archives = '-Wl,--exclude-libs,ALL'

zmq = dependency('libzmq', required: false)
msgpack = dependency('msgpack-c', 'msgpack', required: false) # its name from 6.0 on, and before
jansson = dependency('jansson', required: false)
# Whether each was found, and its package on Debian and on Fedora.
needs = [
  [find_program('pkg-config', required: false).found(), 'pkg-config', 'pkgconf-pkg-config'],
  [zmq.found(), 'libzmq3-dev', 'zeromq-devel'],
  [msgpack.found(), 'libmsgpack-dev', 'msgpack-devel'],
  [jansson.found(), 'libjansson-dev', 'jansson-devel'],
]
if for_wheel
  python = import('python').find_installation(pure: false)
  has_headers = import('fs').exists(python.get_path('include') / 'Python.h')
  needs += [[has_headers, 'python3-dev', 'python3-devel']]
endif
if get_option('tests')
  criterion = dependency('criterion', required: false)
  needs += [[criterion.found(), 'libcriterion-dev', 'criterion-devel']]
endif

apt = ''
dnf = ''
foreach need : needs
  if not need[0]
    apt += ' ' + need[1]
    dnf += ' ' + need[2]
  endif
endforeach
if apt != ''
  error('\n'.join(['librefit needs packages that are not installed.',
    '  Debian or Ubuntu: apt install' + apt, '  Fedora: dnf install' + dnf]))
endif

subdir('core')
subdir('sender')
subdir('plugin')
subdir('cli')
subdir('shims/llama_cpp')

if for_wheel
  subdir('python')
else
  install_subdir('include/refit', install_dir: get_option('includedir'))
  import('pkgconfig').generate(sender_library,
    name: meson.project_name(),
    description: 'Move new weights from an RL trainer into a running inference server',
    variables: [
      'plugin=${libdir}/librefit_plugin.so',
      'llama_cpp_shim=${libdir}/librefit_llama_cpp.so',
    ],
  )
  subdir('examples')
endif

if get_option('fuzz') or get_option('tests')
  subdir('tests/fuzz')
endif

if get_option('tests')
  subdir('bench')
  subdir('tests/c')
  if toolkit.found()
    subdir('tests/double')
  endif
endif
