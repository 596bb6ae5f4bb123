executable('refit',
  'checkpoint.c', 'keygen.c', 'main.c', 'mem.c', 'progress.c', 'push.c', 'safetensors.c',
  'doctor.c', 'doctor_children.c', 'doctor_endpoint.c', 'doctor_finding.c', 'doctor_gpus.c',
  'doctor_nccl.c', 'doctor_ranks.c', 'doctor_trial.c',
  c_args: '-DREFIT_RELEASE="@0@"'.format(meson.project_version()),
  dependencies: [static_sender, static_plugin, dependency('jansson')],
  install: true,
)
