executable('planning', 'planning.c',
  include_directories: include_directories('../plugin'),
  dependencies: [core, static_plugin],
)
executable('driver', 'driver.c', dependencies: [shared_sender, cc.find_library('dl')])
executable('wire', 'wire.c', dependencies: [dependency('libzmq'), dependency('threads')])
