"""Where a checkpoint's tensors are not laid out as its quantisation method usually lays them out.

No size depends on this, so it refuses nothing. An engine that reads the tensors has to know.
"""

from collections.abc import Iterator

from kvdash_inference.capacity.config import Config

Variant = tuple[str, str]
"""A key of the config, and what it says."""

_PLAIN_FORMATS = ("pack-quantized", "int-quantized", "float-quantized", "naive-quantized")
_USUAL_VALUES: dict[str, dict[str, tuple[str, ...]]] = {
    "fp8": {"fmt": ("e4m3", "float8_e4m3fn")},
    "awq": {
        **dict.fromkeys(("version", "format", "checkpoint_format"), ("gemm",)),
        "zero_point": ("true",),
        "quant_algo": (),  # ModelOpt has an AWQ of its own
    },
    "gptq": {
        **dict.fromkeys(("format", "checkpoint_format"), ("gptq",)),
        "is_marlin_format": ("false",),
        "pack_dtype": ("int32",),
    },
    "compressed-tensors": {"format": _PLAIN_FORMATS},
    "modelopt": {"quant_algo": ("fp8", "fp8_per_channel_per_token")},
}
_WEIGHT_KEYS = ("num_bits", "type", "strategy", "group_size", "block_structure", "symmetric", "actorder")


def read_variants(scheme: Config, method: str) -> tuple[Variant, ...]:
    variants = list(_unusual(scheme, _USUAL_VALUES.get(method, {})))
    if any(not pattern.startswith("-:") and own for pattern, own in scheme.section("dynamic").values.items()):
        variants.append(("dynamic", "with settings for some modules"))
    if method == "compressed-tensors":
        variants += _compressed_variants(scheme)
    return tuple(variants)


def weight_groups(scheme: Config) -> list[Config]:
    """How each of a compressed-tensors config's groups of modules stores its weights."""
    groups = scheme.section("config_groups")
    sections = (groups.section(name).section("weights") for name in groups.values)
    return [weights for weights in sections if weights.values]


def _compressed_variants(scheme: Config) -> Iterator[Variant]:
    first, *others = weight_groups(scheme)
    if any(first.values.get(key) != other.values.get(key) for other in others for key in _WEIGHT_KEYS):
        yield "config_groups", "of several formats"
    types = ("int", "float") if first.values.get("num_bits") == 8 else ("int",)
    yield from _unusual(first, {"type": types, "strategy": ("tensor", "channel", "group", "block")})
    yield from _unusual(scheme.section("sparsity_config"), {"format": ("dense",)})
    if scheme.values.get("transform_config"):
        yield "transform_config", "that rotates the weights"


def _unusual(section: Config, usual_values: dict[str, tuple[str, ...]]) -> Iterator[Variant]:
    for key, usual in usual_values.items():
        value = section.values.get(key)
        if value is not None and (text := f"{value!s:.40}".lower()) not in usual:
            yield key, text
