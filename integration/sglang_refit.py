"""Refit real SGLang servers from a two-rank FSDP2 trainer, with the checks of vllm_refit.py.

PyPI has no CPU build of SGLang. This installs the CUDA build's wheel, unchanged but without its
kernel packages, and runs it on the plain PyTorch code that SGLang falls back to.
"""

import os
import re
import sys
from importlib.metadata import Distribution
from pathlib import Path

import librefit.sglang
import vllm_sglang_checks as checks
from vllm_sglang_checks import Case
from vllm_sglang_servers import COMMON_VARIABLES, NEW_TOKENS, PROMPT, Answer, environment, serving

PINS = ["sglang==1.0.1", "dill"]
UNNEEDED = re.compile(
    r"cuda|datasets|flashinfer|grpcio-|humming|kernels|modelscope|nvidia-(cutlass|mathdx)|nvshmem|"
    r"outlines|py-spy|quack|sgl-|sglang-kernel|tilelang|timm|tml-|torch(audio|codec|_memory)"
)
CORES = ",".join(map(str, sorted(os.sched_getaffinity(0))))
VARIABLES = {
    **COMMON_VARIABLES,
    "SGLANG_CPU_OMP_THREADS_BIND": f"{CORES}|{CORES}",  # or it wants a NUMA node for each rank
    "SGLANG_HOST_IP": "127.0.0.1",
    "SGLANG_NCCL_SO_PATH": os.devnull,  # it takes a NCCL that loads to mean that there is a GPU
}

CASES = {
    "dense": Case("dense"),
    "moe-tp2": Case("moe", ("--tp-size", "2")),
    "moe-tp2-tcp": Case("moe", ("--tp-size", "2"), tcp=True),
    "pretrained": Case("pretrained"),
}


class Sglang(checks.Engine):
    serves_after_a_refusal = False

    def serve(self, weights, flags, log, **variables):
        command = [
            *(self.python.with_name("sglang"), "serve", "--model-path", weights, *flags),
            *("--custom-weight-loader", "librefit.sglang.load"),
            *("--device", "cpu", "--attention-backend", "torch_native", "--dtype", "bfloat16"),
            *("--skip-tokenizer-init", "--max-total-tokens", "2048", "--sleep-on-idle"),
        ]
        return serving(command, VARIABLES | variables, log, "ready to roll", "--admin-api-key")

    def refitter(self, model, server, **options):
        return librefit.sglang.Refitter(
            librefit.from_transformers(model),
            server.url,
            server.endpoint,
            api_key=server.key,
            key=server.job_key,
            **options,
        )

    def ask(self, server):
        sampling = {"temperature": 0, "max_new_tokens": NEW_TOKENS, "ignore_eos": True}
        request = {"input_ids": PROMPT, "sampling_params": sampling, "return_logprob": True}
        reply = server.call("/generate", request)
        logprobs = [entry[0] for entry in reply["meta_info"]["output_token_logprobs"]]
        return Answer(reply["output_ids"], logprobs, reply["meta_info"]["cached_tokens"])

    def sleep(self, server):
        server.call("/pause_generation")  # releasing memory needs a GPU

    def reload(self, server, weights):
        server.call("/update_weights_from_disk", {"model_path": str(weights)})


def install(uv_install, packages: Path) -> None:
    uv_install("--no-deps", PINS[0])
    [sglang] = Distribution.discover(name="sglang", path=[str(packages)])
    needs = (line for line in sglang.requires if "extra ==" not in line)
    uv_install(*PINS[1:], *(line for line in needs if not UNNEEDED.match(line)))
    # Without CUDA, SGLang imports this one name from vLLM, and never calls it.
    (packages / "vllm").mkdir()
    (packages / "vllm/_custom_ops.py").write_text("rotary_embedding = None\n")


def main() -> None:
    sys.stdout.reconfigure(line_buffering=True)
    arguments = checks.parse_arguments(__doc__, list(CASES), ["pretrained"])
    engine = Sglang(environment("sglang", PINS, install))
    for name in arguments.cases:
        checks.run_case(
            name, checks.measure if arguments.time else checks.check, engine, CASES[name]
        )


if __name__ == "__main__":
    main()
