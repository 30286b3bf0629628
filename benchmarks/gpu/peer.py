"""Runs a load on kvdash and, where it is installed, on vLLM. Both are called without HTTP."""

import gc
import json
import tempfile
from collections.abc import Callable, Mapping
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from importlib.metadata import version
from importlib.util import find_spec
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import torch

from benchmarks.gpu.device import DEVICE, IS_TOY, show
from benchmarks.gpu.workload import CONFIG, TOY_SETTINGS
from kvdash_inference.capacity.settings import parse_settings
from kvdash_inference.engine.engine import Engine
from kvdash_inference.engine.runner import Runner
from kvdash_inference.engine.sampling import SamplingParams

Figures = dict[str, float]
"""Rates, by a name that gives their unit."""
Generate = Callable[..., list[list[int]]]
"""Given prompts, how many tokens each is to get, and sampling parameters. Greedy by default."""
Load = Callable[[Generate], Figures]

HAS_VLLM = not IS_TOY and find_spec("vllm") is not None


def on_kvdash(load: Load, model: Path | None = None, **settings: Any) -> Figures:
    """With no `model`, on random weights. With no drafts unless asked: random weights loop."""
    asked = parse_settings({"spec_method": "none", **(TOY_SETTINGS if IS_TOY else {}), **settings})
    with Runner.start(model or CONFIG, asked, DEVICE.type, backend="gpu") as runner:
        figures = load(partial(_generate, Engine(runner)))
    gc.collect()
    torch.cuda.empty_cache()
    return figures


def on_vllm(load: Load, model: Path | None = None, **settings: Any) -> Figures:
    """In a process of its own, whose end frees the card. No figures where it is not installed."""
    if not HAS_VLLM:
        return {}
    with ProcessPoolExecutor(1, get_context("spawn")) as process, tempfile.TemporaryDirectory() as folder:
        if model is None:
            Path(folder, "config.json").write_text(json.dumps(CONFIG))
            settings["load_format"] = "dummy"
        return process.submit(_run_vllm, load, str(model or folder), settings).result()


def show_ratios(ours: Figures, theirs: Figures, at_least: float) -> None:
    for name, rate in ours.items():
        show(name, rate)
        if name in theirs:
            show(f"  vLLM {version('vllm')}", theirs[name])
            show("  kvdash against it", rate / theirs[name], "×", at_least=at_least)
    if not theirs:
        print("Not compared: that needs a GPU, and vLLM installed beside kvdash.")


def _generate(engine: Engine, prompts: list[list[int]], tokens: int, **more: Any) -> list[list[int]]:
    return engine.generate(prompts, SamplingParams(tokens, **more))


def _run_vllm(load: Load, model: str, settings: Mapping[str, Any]) -> Figures:
    import vllm

    llm = vllm.LLM(model, dtype="bfloat16", skip_tokenizer_init=True, gpu_memory_utilization=0.9, **settings)

    def generate(prompts: list[list[int]], tokens: int, **more: Any) -> list[list[int]]:
        fixed = {"temperature": 0, "max_tokens": tokens, "ignore_eos": True, "detokenize": False}
        inputs = [{"prompt_token_ids": prompt} for prompt in prompts]
        outputs = llm.generate(inputs, vllm.SamplingParams(**fixed | more), use_tqdm=False)
        return [list(output.outputs[0].token_ids) for output in outputs]

    try:
        return load(generate)
    finally:
        llm.llm_engine.engine_core.shutdown()
