ranks = static_library('ranks', 'job.c', 'model.c', 'rank.c', include_directories: public_headers)
library_archives = [core, static_sender, static_plugin]

executable('races', 'races.c', link_with: ranks, dependencies: library_archives)

# wrappers.c defines each of these.
wrapped = [
  'malloc', 'calloc', 'realloc', 'reallocarray', 'msgpack_zone_new', 'msgpack_zone_malloc_expand',
  'accept4', 'bind', 'clock_gettime', 'connect', 'eventfd', 'fallocate64', 'fchmod', 'fcntl64',
  'flock', 'fstat64', 'ftruncate64', 'getaddrinfo', 'getentropy', 'getsockname', 'getsockopt',
  'listen', 'lstat64', 'madvise', 'memfd_create', 'mkdir', 'mmap64', 'open64', 'poll', 'ppoll',
  'process_vm_readv', 'pthread_create', 'recv', 'recvmsg', 'sched_getaffinity', 'send', 'sendmsg',
  'setsockopt', 'socket', 'socketpair', 'rf_pool_run',
  'zmq_bind', 'zmq_connect', 'zmq_ctx_new', 'zmq_msg_init_size', 'zmq_msg_recv', 'zmq_msg_send',
  'zmq_socket', 'zmq_socket_monitor',
]
crew = declare_dependency(
  link_whole: static_library('crew', 'crew.c', 'fault.c', 'process.c', 'verdict.c', 'wrappers.c',
    dependencies: core_needs,
  ),
  link_with: ranks,
  link_args: '-Wl,--wrap=' + ',--wrap='.join(wrapped),
  dependencies: library_archives,
)

executable('sweep', 'sweep.c', 'trial.c', dependencies: crew)
executable('soak', 'soak.c', dependencies: crew)
