executable('planning', 'planning.c',
  include_directories: include_directories('../plugin'),
  dependencies: [core, static_plugin],
)
