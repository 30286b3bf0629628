"""The engine on the CPU, against llama.cpp, transformers and this machine's roofline."""

import argparse
from itertools import product
from pathlib import Path

import torch
from platformdirs import user_cache_path
from transformers import logging

from benchmarks.cpu import chat, divergence, families, lookup, overheads, shared_prefix, speed
from benchmarks.cpu.models import GGUF_TYPES, MODELS
from benchmarks.cpu.options import Options
from benchmarks.cpu.workloads import WORKLOADS
from kvdash_kernels.cpu import target

OTHER_ROWS = {
    "chat": chat.compare,
    "prefix": shared_prefix.compare,
    "lookup": lookup.compare,
    "kl": divergence.measure,
    "share": overheads.step_share,
    "start": overheads.warm_start,
    "families": families.compare,
}
DTYPES = {"bf16": torch.bfloat16, "fp32": torch.float32}


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m benchmarks.cpu", description=__doc__)
    add = parser.add_argument
    add("--rows", nargs="+", choices=[*WORKLOADS, *OTHER_ROWS], default=list(WORKLOADS))
    add("--models", nargs="+", choices=MODELS, default=MODELS[:1])
    add("--precisions", nargs="+", choices=GGUF_TYPES, default=["bf16"])
    add("--threads", type=int, default=torch.get_num_threads())
    add("--repeats", type=int, default=3)
    add("--peer", type=Path, help="llama.cpp's llama-server, built for this machine")
    add("--converter", type=Path, help="its convert_hf_to_gguf.py, for a model's first run")
    add("--flash-attention", nargs="+", choices=["on", "off"], default=["on", "off"], help="the peer's best counts")
    add("--transformers", nargs="*", choices=DTYPES, default=list(DTYPES), help="the best of these counts")
    add("--store", type=Path, default=user_cache_path("kvdash") / "benchmarks", help="where made models are kept")
    return parser.parse_args()


def main() -> None:
    options = parse_options()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    torch.set_num_threads(options.threads)
    options.store.mkdir(parents=True, exist_ok=True)
    peer = options.peer, options.converter, options.flash_attention
    dtypes = [DTYPES[name] for name in options.transformers]
    for model, precision in product(options.models, options.precisions):
        print(f"\n{model} at {precision}, {options.threads} threads, kernels for {target.CPU}")
        run = Options(model, precision, options.threads, options.repeats, options.store, *peer, dtypes)
        if rows := [row for row in options.rows if row in WORKLOADS]:
            speed.compare(run, rows)
        for row in filter(OTHER_ROWS.__contains__, options.rows):
            OTHER_ROWS[row](run)


main()
