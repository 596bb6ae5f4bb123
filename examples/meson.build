executable('trainer', 'trainer.c', dependencies: shared_sender)
executable('server', 'server.c',
  include_directories: public_headers,
  dependencies: cc.find_library('dl'),
)
