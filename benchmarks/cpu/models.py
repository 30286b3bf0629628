"""The two models, as folders for kvdash and transformers, and as GGUF files for llama.cpp."""

import shutil
import subprocess
import sys
from pathlib import Path

from benchmarks.cpu.quantising import SCHEMES, save_quantised
from kvdash_inference.engine.download import fetch_model

SMOLLM = "HuggingFaceTB/SmolLM2-135M-Instruct"
# Llama 3.2 1B's layers with SmolLM2's vocabulary: 1.07 billion parameters.
ONE_BILLION = {
    "hidden_size": 2048,
    "intermediate_size": 8192,
    "num_hidden_layers": 16,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "head_dim": 64,
}
MODELS = ["135m", "1b"]
GGUF_TYPES = {"bf16": "bf16", "int8": "q8_0", "fp8": "q8_0", "int4": "q4_0"}
"""What llama.cpp runs for each of our precisions."""


def smollm_folder() -> Path:
    return fetch_model(SMOLLM, None, None, lambda *_: None)


def model_folder(name: str, store: Path) -> Path:
    if name == "135m":
        return smollm_folder()
    folder = store / name
    if not (folder / "model.safetensors").exists():
        _save_random(folder)
    return folder


def checkpoint_folder(name: str, precision: str, store: Path) -> Path:
    if precision not in SCHEMES:
        return model_folder(name, store)
    folder = store / f"{name}-{precision}"
    if not (folder / "tokenizer.json").exists():
        save_quantised(model_folder(name, store), precision, folder)
    return folder


def gguf_file(name: str, precision: str, store: Path, peer: Path, converter: Path | None) -> Path:
    path = store / f"{name}-{GGUF_TYPES[precision]}.gguf"
    if path.exists():
        return path
    partial = path.with_suffix(".partial")
    if precision == "int4":
        source = gguf_file(name, "bf16", store, peer, converter)
        command = [peer.with_name("llama-quantize"), source, partial, GGUF_TYPES[precision]]
    elif converter:
        options = ["--outtype", GGUF_TYPES[precision], "--outfile", partial]
        command = [sys.executable, converter, model_folder(name, store), *options]
    else:
        raise SystemExit(f"To make {path}, give --converter llama.cpp's convert_hf_to_gguf.py.")
    subprocess.run(command, check=True)
    return partial.rename(path)


def _save_random(folder: Path) -> None:
    import torch
    from transformers import AutoConfig, AutoModelForCausalLM

    torch.manual_seed(0)
    source = smollm_folder()
    config = AutoConfig.from_pretrained(source, **ONE_BILLION, initializer_range=0.02)
    AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).save_pretrained(folder)
    for name in ("tokenizer.json", "tokenizer_config.json"):
        shutil.copyfile(source / name, folder / name)
