# Each target is NAME.c, with any sources that it needs from outside the libraries.
fuzz_targets = {
  'safetensors': files('../../cli/safetensors.c'),
}

# Without libFuzzer the targets are only compiled, which keeps them building and linted.
foreach name, sources : fuzz_targets
  build_target(name, name + '.c', sources,
    target_type: get_option('fuzz') ? 'executable' : 'static_library',
    include_directories: include_directories('../../cli', '../../plugin', '../../sender'),
    link_args: '-fsanitize=fuzzer',
    dependencies: [core, static_sender, static_plugin, jansson],
  )
endforeach
