"""Tiny checkpoints as compressed-tensors quantises them, with transformers on what it reads back as the oracle."""

import json
import re
import shutil
import tempfile
import zlib
from pathlib import Path

import torch
from compressed_tensors.compressors import BaseCompressor
from compressed_tensors.compressors.pack_quantized.helpers import pack_to_int32, unpack_from_int32
from compressed_tensors.quantization import QuantizationArgs, QuantizationScheme
from compressed_tensors.quantization.utils import calculate_qparams
from safetensors.torch import load_file, save_file
from transformers import AutoModelForCausalLM

from support.checkpoints import Tiny, tiny


def _scheme(file_format, num_bits, **weights):
    group = {"targets": ["Linear"], "weights": {"num_bits": num_bits, "type": "int", "symmetric": True, **weights}}
    return {"quant_method": "compressed-tensors", "format": file_format, "config_groups": {"group_0": group}}


SCHEMES = {
    "W4A16": _scheme("pack-quantized", 4, strategy="group", group_size=16),
    "W4A16 asymmetric": _scheme("pack-quantized", 4, strategy="group", group_size=16, symmetric=False),
    "W4A16 act-order": _scheme("pack-quantized", 4, strategy="group", group_size=16, symmetric=False, actorder="group"),
    "W4A16 by channel": _scheme("pack-quantized", 4, strategy="channel"),
    "W8A16": _scheme("pack-quantized", 8, strategy="group", group_size=16, symmetric=False),
    "W8A8": _scheme("int-quantized", 8, strategy="channel"),
    "FP8 by tensor": _scheme("float-quantized", 8, type="float", strategy="tensor"),
    "FP8 by channel": _scheme("float-quantized", 8, type="float", strategy="channel"),
    "FP8 by block": _scheme("float-quantized", 8, type="float", strategy="block", block_structure=[24, 32]),
}


class Compressed(Tiny):
    """Every matrix is quantised, routers too, but for those whose module `ignore` matches.

    With act-order, matrices that multiply the same inputs have the same order, unless each has its `own_order`.
    """

    def __init__(self, family, scheme, ignore="lm_head|embed", own_order=False):
        plain, described = tiny(family), SCHEMES[scheme]
        self._directory = tempfile.TemporaryDirectory(prefix="compressed-")
        self.folder = Path(shutil.copytree(plain.folder, self._directory.name, dirs_exist_ok=True))
        self._random = torch.Generator().manual_seed(0)
        stored, restored = {}, load_file(plain.folder / "model.safetensors")
        for name, tensor in restored.items():
            module = name.removesuffix(".weight")
            if tensor.ndim == 1 or "conv1d" in name or re.search(ignore, module):
                stored[name] = tensor
                continue
            if not own_order:
                self._random.manual_seed(zlib.crc32(module.rpartition(".")[0].encode()))
            matrices = [self._compress(each, described) for each in tensor.view(-1, *tensor.shape[-2:])]
            restored[name] = torch.stack([weight for _, weight in matrices]).view_as(tensor)
            for part in matrices[0][0]:
                stack = torch.stack([parts[part] for parts, _ in matrices])
                stored[f"{module}.{part}"] = stack if tensor.ndim == 3 else stack[0]
        save_file(restored, self.folder / "model.safetensors")
        options = {"attn_implementation": "eager", "experts_implementation": "eager", "dtype": torch.float32}
        self.model = AutoModelForCausalLM.from_pretrained(self.folder, **options)
        (self.folder / "model.safetensors").unlink()
        self.config = plain.config | {"quantization_config": described | {"ignore": ["lm_head"]}}
        self.save(stored)

    def save(self, tensors):
        save_file(tensors, self.folder / "model.safetensors")
        (self.folder / "config.json").write_text(json.dumps(self.config))

    def _compress(self, weight, described):
        """A module's tensors, and the weight that the library reads from them."""
        arguments = dict(described["config_groups"]["group_0"]["weights"])
        has_act_order = arguments.pop("actorder", None)
        arguments = QuantizationArgs(**arguments)
        scheme = QuantizationScheme(targets=["Linear"], weights=arguments)
        compressor = BaseCompressor.get_value_from_registry(described["format"])
        order = torch.randperm(weight.shape[1], generator=self._random) if has_act_order else slice(None)
        scale, zero_point = calculate_qparams(*_ranges(weight[:, order], arguments), arguments)
        state = {"weight": weight[:, order], "weight_scale": scale, "weight_zero_point": zero_point}
        tensors = compressor.compress(state, scheme)
        restored = compressor.decompress(tensors, scheme)["weight"]
        if has_act_order:
            # The library no longer writes `weight_g_idx`, which many published checkpoints have.
            places = order.argsort()
            codes = unpack_from_int32(tensors["weight_packed"], arguments.num_bits, weight.shape)
            tensors["weight_packed"] = pack_to_int32(codes[:, places], arguments.num_bits)
            tensors["weight_g_idx"] = (places // arguments.group_size).int()
            restored = restored[:, places]
        return tensors | {"input_scale": torch.ones(1)}, restored


def _ranges(weight, arguments):
    """The least and the greatest weight that each scale covers."""
    if arguments.strategy == "tensor":
        return weight.min().view(1), weight.max().view(1)
    block = arguments.block_structure or (1, arguments.group_size or weight.shape[1])
    negated_least, greatest = torch.nn.functional.max_pool2d(torch.stack([-weight, weight]), block, ceil_mode=True)
    return -negated_least, greatest
