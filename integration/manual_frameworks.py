"""The recipes for verl and SkyRL, through each framework's own configuration and classes."""

import logging
import os
import warnings
from dataclasses import replace
from pathlib import Path
from unittest.mock import Mock, patch

import frameworks_refit
import librefit
import torch
from layouts_packages import provide
from manual import Example

# For verl's command line, and for SkyRL's trainer.
PINS = ["hydra-core==1.3.8", "httpx==0.29.0", "torchdata==0.11.0"]


def provide_frameworks() -> None:
    provide("frameworks", frameworks_refit.PINS)
    provide("manual", PINS)
    frameworks_refit.make_skyrl_importable()
    logging.disable()  # the frameworks list what they lack
    warnings.simplefilter("ignore")


def check_verl(_: Path, overrides: Example) -> None:
    provide_frameworks()
    import frameworks_verl
    import hydra
    from verl.checkpoint_engine.vllm_weight_transfer import resolve_vllm_weight_transfer_backend
    from verl.utils.config import omega_conf_to_dataclass

    words = replace(overrides, text=f"printf '%s\\n' {overrides.text}").shell().splitlines()
    with hydra.initialize_config_module("verl.trainer.config", version_base=None):
        config = hydra.compose("ppo_trainer", words).actor_rollout_ref
    engine = omega_conf_to_dataclass(config.rollout.checkpoint_engine)
    backend = resolve_vllm_weight_transfer_backend(
        engine.backend, config.rollout.engine_kwargs.vllm
    )
    assert (config.actor.strategy, engine.backend, backend) == ("fsdp2", "librefit", "librefit")

    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    torch.set_num_threads(1)
    with patch.object(frameworks_verl, "CONFIG", engine):
        frameworks_refit.run("verl")


def check_skyrl(_: Path, code: Example, setting: Example) -> None:
    provide_frameworks()
    from frameworks_rig import unstarted
    from librefit.frameworks.skyrl import RefitPolicyWorker
    from skyrl.train import trainer as module
    from skyrl.train.config import SkyRLTrainConfig

    config = SkyRLTrainConfig.from_cli_overrides([setting.text])
    options = config.generator.inference_engine.engine_init_kwargs
    assert options["weight_transfer_config"] == {"backend": "librefit"}

    trainer = unstarted(
        code.run(librefit=librefit, RayPPOTrainer=module.RayPPOTrainer)["Trainer"],
        cfg=config,
        colocate_all=True,
        total_training_steps=1,
        **{name: Mock() for name in ("colocate_pg", "tokenizer", "inference_engine_client")},
    )
    # A real group would start Ray's actors on GPUs.
    with patch.object(module, "PPORayActorGroup", group_of), patch("ray.get"):
        trainer.build_models("policy", "critic", "reference")
    assert issubclass(trainer.policy_model.worker.__ray_actor_class__, RefitPolicyWorker)
    assert trainer.ref_model.worker == "reference"
    print("  SkyRL's build_models makes the policy from librefit's worker")


def group_of(_config: object, _nodes: int, _gpus: int, worker: object, **_: object) -> Mock:
    return Mock(worker=worker)
