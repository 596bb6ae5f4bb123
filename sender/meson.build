sender_archive = static_library('refit_sender_objects',
  'coordinator.c', 'dispatch.c', 'feed.c', 'follower.c', 'gather.c', 'membership.c',
  'outlet.c', 'pulse.c', 'roster.c', 'sender.c', 'source.c', 'station.c', 'update.c',
  'forecast.c', 'order.c', 'plan_format.c', 'spout.c', 'stream.c', 'subscription.c',
  'region/gpu_offload.c', 'region/host_offload.c', 'region/leash.c', 'region/offload.c',
  'region/pinned.c', 'region/region.c', 'region/registry.c', 'region/stash.c',
  'usage/format.c', 'usage/host.c', 'usage/ledger.c', 'usage/nvml.c', 'usage/report.c',
  dependencies: core,
  gnu_symbol_visibility: 'hidden',
)
static_sender = declare_dependency(include_directories: public_headers, link_with: sender_archive)

if not for_wheel
  sender_library = shared_library('refit_sender',
    link_whole: sender_archive,
    dependencies: core,
    version: meson.project_version(),
    install: true,
  )
  shared_sender = declare_dependency(include_directories: public_headers, link_with: sender_library)
endif
