"""A model as a quantised checkpoint, which compressed-tensors makes by rounding each weight to the nearest code."""

import shutil
from pathlib import Path

import torch
from compressed_tensors import ModelCompressor
from compressed_tensors.quantization import QuantizationConfig, apply_quantization_config
from compressed_tensors.quantization.utils import calculate_qparams
from torch.nn.functional import max_pool2d
from transformers import AutoModelForCausalLM

SCHEMES = {
    # As many bits a weight as llama.cpp's Q4_0.
    "int4": {"num_bits": 4, "type": "int", "strategy": "group", "group_size": 32},
    "fp8": {"num_bits": 8, "type": "float", "strategy": "block", "block_structure": [128, 128]},
}


@torch.no_grad()
def save_quantised(source: Path, precision: str, folder: Path) -> None:
    model = AutoModelForCausalLM.from_pretrained(source, dtype=torch.bfloat16)
    group = {"targets": ["Linear"], "weights": SCHEMES[precision]}
    apply_quantization_config(model, QuantizationConfig(config_groups={"group_0": group}, ignore=["lm_head"]))
    for module in model.modules():
        if scheme := getattr(module, "quantization_scheme", None):
            block = scheme.weights.block_structure or (1, scheme.weights.group_size)
            negated_least, greatest = max_pool2d(torch.stack([-module.weight, module.weight]), block, ceil_mode=True)
            module.weight_scale.copy_(calculate_qparams(-negated_least, greatest, scheme.weights)[0])
    compressor = ModelCompressor.from_pretrained_model(model)
    compressor.compress_model(model)
    model.save_pretrained(folder)
    compressor.update_config(folder)
    for file in source.glob("tokenizer*.json"):
        shutil.copyfile(file, folder / file.name)
