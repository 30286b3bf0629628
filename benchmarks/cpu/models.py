"""The two models, as folders for kvdash and transformers, and as GGUF files for llama.cpp."""

import shutil
import subprocess
import sys
from pathlib import Path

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
GGUF_TYPES = {"bf16": "bf16", "int8": "q8_0"}


def smollm_folder() -> Path:
    return fetch_model(SMOLLM, None, None, lambda *_: None)


def model_folder(name: str, store: Path) -> Path:
    if name == "135m":
        return smollm_folder()
    folder = store / name
    if not (folder / "model.safetensors").exists():
        _save_random(folder)
    return folder


def gguf_file(name: str, precision: str, store: Path, converter: Path | None) -> Path:
    path = store / f"{name}-{GGUF_TYPES[precision]}.gguf"
    if not path.exists():
        if converter is None:
            raise SystemExit(f"To make {path}, give --converter llama.cpp's convert_hf_to_gguf.py.")
        partial = path.with_suffix(".partial")
        options = ["--outtype", GGUF_TYPES[precision], "--outfile", partial]
        subprocess.run([sys.executable, converter, model_folder(name, store), *options], check=True)
        partial.rename(path)
    return path


def _save_random(folder: Path) -> None:
    import torch
    from transformers import AutoConfig, AutoModelForCausalLM

    torch.manual_seed(0)
    source = smollm_folder()
    config = AutoConfig.from_pretrained(source, **ONE_BILLION, initializer_range=0.02)
    AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).save_pretrained(folder)
    for name in ("tokenizer.json", "tokenizer_config.json"):
        shutil.copyfile(source / name, folder / name)
