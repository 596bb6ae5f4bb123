plugin_archive = static_library('refit_plugin_objects',
  'announce.c', 'cargo.c', 'collect.c', 'delivery.c', 'digests.c', 'intake.c', 'subscribe.c', 'tap.c',
  'meeting.c', 'origin.c', 'prepare.c', 'pull.c', 'reach.c', 'receiver.c', 'rings.c',
  'schedule.c', 'session.c', 'transfer.c', 'weights.c',
  dependencies: core,
  gnu_symbol_visibility: 'hidden',
)
static_plugin = declare_dependency(include_directories: public_headers, link_with: plugin_archive)

if not for_wheel
  plugin = shared_library('refit_plugin',
    link_whole: plugin_archive,
    dependencies: core,
    version: meson.project_version(),
    install: true,
  )
endif
