"""Refit a `vllm.LLM` from a model in the same process. vllm_refit.py runs this beside vLLM."""

import sys
from pathlib import Path

import librefit.vllm
import torch
from transformers import AutoModelForCausalLM
from vllm import LLM, SamplingParams
from vllm_sglang_servers import NEW_TOKENS, PROMPT


def start(weights: Path, **options) -> LLM:
    return LLM(
        str(weights),
        dtype="bfloat16",
        enforce_eager=True,
        skip_tokenizer_init=True,
        max_model_len=256,
        kv_cache_memory_bytes=64 << 20,
        enable_prefix_caching=True,
        **options,
    )


def ask(llm: LLM) -> tuple[list[int], list[float]]:
    sampling = SamplingParams(temperature=0, max_tokens=NEW_TOKENS, ignore_eos=True, logprobs=0)
    [result] = llm.generate({"prompt_token_ids": PROMPT}, sampling, use_tqdm=False)
    [output] = result.outputs
    steps = zip(output.token_ids, output.logprobs, strict=True)
    return list(output.token_ids), [choices[token].logprob for token, choices in steps]


def main(original: Path, folder: Path) -> None:
    model = AutoModelForCausalLM.from_pretrained(original)
    llm = start(original, load_format="dummy", weight_transfer_config={"backend": "librefit"})
    answers = {}
    for source, versions in ((model, (1, 2)), (None, (3, 4))):
        with librefit.vllm.Refitter(source, llm, f"ipc://{folder}/refit") as refitter:
            for version in versions:
                for parameter in model.parameters():
                    parameter.data += torch.randn_like(parameter) / 100
                model.save_pretrained(folder / str(version))
                stream = None if source else dict(reversed(list(model.named_parameters())))
                assert refitter.refit(version, tensors=stream).version == version
                answers[version] = ask(llm)
    assert len({repr(answer) for answer in answers.values()}) == 4, "a step changed nothing"
    for version, answer in answers.items():
        assert answer == ask(start(folder / str(version)))
        print(f"  refit {version}: tokens and log-probabilities equal a fresh LLM's")


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
