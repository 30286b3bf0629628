"""Shapes and checks in one line, for the tests of capacity."""

from kvdash_inference.capacity.families import shape_from_config
from kvdash_inference.capacity.settings import parse_settings
from kvdash_inference.capacity.source import read_named
from kvdash_inference.engines.kvdash.fit import fit
from kvdash_inference.hardware.catalogue import find_gpu

# 40 layers of 32 KV heads of 128: 640 KiB a token at 16 bits.
WIDE = {
    "model_type": "llama",
    "hidden_size": 4096,
    "intermediate_size": 11008,
    "num_hidden_layers": 40,
    "num_attention_heads": 32,
    "max_position_embeddings": 8192,
    "vocab_size": 32000,
}
# A block of 16 tokens takes 8,192 bytes at 16 bits.
TINY = {
    "model_type": "llama",
    "hidden_size": 64,
    "intermediate_size": 128,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "vocab_size": 256,
    "max_position_embeddings": 4096,
}


def shape_of(model):
    return shape_from_config(model) if isinstance(model, dict) else read_named(model).shape


def fit_on(gpu, model, *, count=None, measured=(), **settings):
    device = find_gpu(gpu) if isinstance(gpu, str) else gpu
    return fit(shape_of(model), parse_settings(settings), device, count, measured)


def codes(result):
    return [warning.code for warning in result.warnings]
