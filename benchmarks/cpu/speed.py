"""The four workloads through HTTP, each beside its target."""

from collections.abc import Sequence

import torch

from benchmarks.cpu.engines import TimedEngine, Transformers
from benchmarks.cpu.options import Options
from benchmarks.cpu.roofline import Roofline
from benchmarks.cpu.workloads import WORKLOADS, SpeedTest, random_prompts
from benchmarks.report import show

ROOFLINE_SHARE = 0.8
BANDWIDTH_SHARE = 0.85
LENGTH = 2304


def compare(options: Options, rows: Sequence[str]) -> None:
    stored = torch.int8 if options.precision.startswith("int") else torch.bfloat16
    roofline = Roofline.measure(options.folder, stored, options.weight_bytes, options.threads)
    show("memory bandwidth", roofline.bytes_a_second / 1e9, "GB/s")
    show("arithmetic", roofline.product_operations_a_second / 1e9, "GOP/s")
    with options.kvdash(max_model_len=LENGTH, kv_cache_memory_bytes=options.cache_bytes(8, LENGTH)) as kvdash:
        for work in map(WORKLOADS.__getitem__, rows):
            print(work.title)
            ours, limit = _rate(work, kvdash, options.repeats), roofline.rate(work)
            show("  kvdash", ours, "tokens/s")
            show("  roofline", limit, "tokens/s")
            is_bound = work is WORKLOADS["single"] and options.precision in ("bf16", "int4")
            show("  kvdash over the roofline", ours / limit, at_least=BANDWIDTH_SHARE if is_bound else None)
            if options.peer:
                _against_peer(options, work, ours, limit)
            if options.transformers and not options.quantization:
                theirs = max(_rate(work, Transformers(options.folder, dtype), 1) for dtype in options.transformers)
                show("  transformers", theirs, "tokens/s")
                show("  kvdash over transformers", ours / theirs, "times", at_least=1)


def _rate(work: SpeedTest, engine: TimedEngine, repeats: int) -> float:
    engine.generate(random_prompts(work.requests, 2), 2)
    return max(work.rates(engine, repeats))


def _against_peer(options: Options, work: SpeedTest, ours: float, limit: float) -> None:
    rates = []
    for setting in options.flash_attention:
        with options.llama_cpp(
            work.requests, work.prompt_tokens + work.new_tokens + 8, "--flash-attn", setting
        ) as peer:
            rates.append(_rate(work, peer, options.repeats))
        show(f"  llama.cpp, flash attention {setting}", rates[-1], "tokens/s")
    theirs, ratio = max(rates), 1 if options.quantization else work.ratio
    if ratio * theirs > limit:
        print(f"  {ratio:g} times llama.cpp passes the roofline: target {ROOFLINE_SHARE:.0%} of it")
        ratio = round(ROOFLINE_SHARE * limit / theirs, 2)
    show("  kvdash over llama.cpp", ours / theirs, "times", at_least=ratio)
