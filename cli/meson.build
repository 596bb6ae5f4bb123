executable('refit',
  'checkpoint.c', 'keygen.c', 'main.c', 'mem.c', 'progress.c', 'push.c', 'safetensors.c',
  c_args: '-DREFIT_RELEASE="@0@"'.format(meson.project_version()),
  dependencies: [static_sender, dependency('jansson')],
  install: true,
)
