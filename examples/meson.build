device = declare_dependency(
  compile_args: toolkit.found() ? [] : ['-DHOST_ONLY'],
  dependencies: cc.find_library('dl'),
)
executable('trainer', 'trainer.c', dependencies: [shared_sender, device])
executable('server', 'server.c', include_directories: public_headers, dependencies: device)
