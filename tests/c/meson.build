executable('tests',
  'reference.c', 'test_cast.c', 'test_copy.c', 'test_geometry.c', 'test_refit.c', 'test_usage.c',
  'test_wire.c',
  include_directories: include_directories('../../sender'),
  dependencies: [core, static_sender, static_plugin, criterion, cc.find_library('m')],
)
