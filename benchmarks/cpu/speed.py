"""The four workloads through HTTP, each beside its target."""

from collections.abc import Sequence

import torch

from benchmarks.cpu.contenders import Contender, Transformers
from benchmarks.cpu.rig import Rig
from benchmarks.cpu.roofline import Roofline
from benchmarks.cpu.workloads import WORKLOADS, Workload, random_prompts
from benchmarks.report import show

ROOFLINE_SHARE = 0.8
BANDWIDTH_SHARE = 0.85
LENGTH = 2304


def compare(rig: Rig, rows: Sequence[str]) -> None:
    roofline = Roofline.measure(rig.folder, torch.int8 if rig.quantization else torch.bfloat16, rig.threads)
    show("memory bandwidth", roofline.bytes_a_second / 1e9, "GB/s")
    show("arithmetic", roofline.product_operations_a_second / 1e9, "GOP/s")
    with rig.kvdash(max_model_len=LENGTH, kv_cache_memory_bytes=rig.cache_bytes(8, LENGTH)) as kvdash:
        for work in map(WORKLOADS.__getitem__, rows):
            print(work.title)
            ours, limit = _rate(work, kvdash, rig.repeats), roofline.rate(work)
            show("  kvdash", ours, "tokens/s")
            show("  roofline", limit, "tokens/s")
            is_bound = work is WORKLOADS["single"] and not rig.quantization
            show("  kvdash over the roofline", ours / limit, at_least=BANDWIDTH_SHARE if is_bound else None)
            if rig.peer:
                _against_peer(rig, work, ours, limit)
            if rig.transformers and not rig.quantization:
                theirs = max(_rate(work, Transformers(rig.folder, dtype), 1) for dtype in rig.transformers)
                show("  transformers", theirs, "tokens/s")
                show("  kvdash over transformers", ours / theirs, "times", at_least=1)


def _rate(work: Workload, contender: Contender, repeats: int) -> float:
    contender.generate(random_prompts(work.requests, 2), 2)
    return max(work.rates(contender, repeats))


def _against_peer(rig: Rig, work: Workload, ours: float, limit: float) -> None:
    rates = []
    for setting in rig.flash_attention:
        with rig.llama_cpp(work.requests, work.prompt_tokens + work.new_tokens + 8, "--flash-attn", setting) as peer:
            rates.append(_rate(work, peer, rig.repeats))
        show(f"  llama.cpp, flash attention {setting}", rates[-1], "tokens/s")
    theirs, ratio = max(rates), 1 if rig.quantization else work.ratio
    if ratio * theirs > limit:
        print(f"  {ratio:g} times llama.cpp would pass the roofline, so the target is {ROOFLINE_SHARE:.0%} of that")
        ratio = round(ROOFLINE_SHARE * limit / theirs, 2)
    show("  kvdash over llama.cpp", ours / theirs, "times", at_least=ratio)
