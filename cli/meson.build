executable('refit',
  'checkpoint.c', 'keygen.c', 'main.c', 'mem.c', 'progress.c', 'push.c', 'safetensors.c',
  'doctor/children.c', 'doctor/doctor.c', 'doctor/endpoint.c', 'doctor/finding.c', 'doctor/gpus.c',
  'doctor/nccl.c', 'doctor/ranks.c', 'doctor/trial.c',
  c_args: '-DREFIT_RELEASE="@0@"'.format(meson.project_version()),
  dependencies: [static_sender, static_plugin, jansson],
  install: true,
)
