if meson.version().version_compare('>=1.3')
  python.extension_module('_native',
    'native/capsule.c', 'native/hooks.c', 'native/module.c', 'native/peer.c', 'native/plan.c', 'native/region.c', 'native/stash.c',
    'native/modules.c', 'native/tensors.c', 'native/usage.c',
    dependencies: [static_sender, static_plugin],
    link_args: hide_archives,
    limited_api: '3.10',
    subdir: 'librefit',
    install: true,
  )
else
  error('the Python package needs meson 1.3; build it with pip')
endif

install_subdir('librefit', install_dir: python.get_install_dir(), exclude_directories: '__pycache__')
