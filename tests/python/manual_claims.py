"""The examples that test_manual.py leaves to others, by page and by a bit of their text."""

# Each case of `integration/run manual` is handed these examples of its page.
INTEGRATION_CASES = {
    "install": ("docs/install.md", ["examples/trainer.c", "llama_cpp_shim"]),
    "llama-cpp": ("docs/llama-cpp.md", ["LD_PRELOAD=", "librefit.Sender(", "`refit push ./"]),
    "vllm": ("docs/vllm.md", ["vllm serve", "librefit.share(", "engine-0"]),
    "sglang": ("docs/sglang.md", ["sglang serve", "librefit.share("]),
    "verl": ("docs/frameworks.md", ["actor_rollout_ref."]),
    "skyrl": ("docs/frameworks.md", ["RayPPOTrainer", "`generator.inference_engine."]),
}

# These scripts do what the block does, with commands of their own.
OTHER_SCRIPTS = {
    ("README.md", "pip install ."): "install",
}

NO_NEMO_RL = "NeMo RL has no release to install"
NOT_RUN = {
    ("docs/install.md", "apt install"): "it changes the system",
    ("docs/frameworks.md", "WorkerMixin"): NO_NEMO_RL,
    ("docs/frameworks.md", "ACTOR_ENVIRONMENT_REGISTRY"): NO_NEMO_RL,
    ("docs/gpu-check.md", "FOLDER/run"): "it is a synopsis, for two machines",
}
