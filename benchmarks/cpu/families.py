"""Every family against transformers, on the tests' random models made eight times as wide."""

import copy
import tempfile
from pathlib import Path

import torch
from transformers import AutoConfig, AutoModelForCausalLM

from benchmarks.cpu.client import Stream
from benchmarks.cpu.engines import Prompts, Transformers
from benchmarks.cpu.options import Options
from benchmarks.cpu.workloads import SpeedTest, random_prompts
from benchmarks.report import show
from kvdash_inference.capacity.settings import Settings
from kvdash_inference.engine.engine import Engine
from kvdash_inference.engine.generation import Generation
from kvdash_inference.engine.runner import Runner
from kvdash_inference.engine.sampling import SamplingParams
from tests.support.architectures import FAMILIES

WIDER = {"hidden_size": 8, "intermediate_size": 16, "num_attention_heads": 2, "num_key_value_heads": 2}
WIDER |= dict.fromkeys(["moe_intermediate_size", "kv_lora_rank", "q_lora_rank", "sliding_window"], 8)
WIDER |= dict.fromkeys(["head_dim", "qk_rope_head_dim", "qk_nope_head_dim", "v_head_dim", "mamba_chunk_size"], 4)
WIDER |= dict.fromkeys(["linear_key_head_dim", "linear_value_head_dim", "mamba_head_dim", "ssm_state_size"], 8)
WIDER |= {"mamba_d_state": 8, "mamba_n_heads": 2, "mamba_num_heads": 2, "chunk_size": 4, "vocab_size": 64}
LOADS = (SpeedTest("one stream", 1, 256, 32, "all", 2), SpeedTest("8 requests", 8, 128, 16, "all", 2))


class InProcess:
    def __init__(self, runner: Runner) -> None:
        self._engine = Engine(runner)

    def generate(self, prompts: Prompts, new_tokens: int) -> list[Stream]:
        streams = {Generation(prompt, SamplingParams(new_tokens)): Stream() for prompt in prompts}
        self._engine.add(*streams)
        while self._engine.scheduler.has_work:
            for generation in self._engine.step():
                streams[generation].add([generation.tokens[-1].id])
        return list(streams.values())


def compare(options: Options) -> None:
    print("kvdash over transformers, prompts included, both in this process")
    for family, config in FAMILIES.items():
        with tempfile.TemporaryDirectory() as name:
            folder = _save_wider(config, Path(name))
            theirs = [Transformers(folder, dtype) for dtype in options.transformers or [torch.float32]]
            with Runner.start(folder, Settings(max_model_len=512, spec_method="none")) as runner:
                engines = InProcess(runner), *theirs
                for engine in engines:
                    engine.generate(random_prompts(1, 8), 2)
                for work in LOADS:
                    ours, *others = (max(work.rates(engine, options.repeats)) for engine in engines)
                    show(f"  {family}, {work.title}", ours / max(others), "times", at_least=work.ratio)


def _save_wider(config: dict, folder: Path) -> Path:
    wider = {key: value and value * WIDER[key] if key in WIDER else value for key, value in config.items()}
    model = AutoModelForCausalLM.from_config(AutoConfig.for_model(**copy.deepcopy(wider)), dtype=torch.bfloat16)
    model.save_pretrained(folder)
    return folder
