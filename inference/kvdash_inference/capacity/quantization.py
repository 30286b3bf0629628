"""Quantised weights, as a checkpoint's config or the `quantization` setting describes them."""

import re
from collections.abc import Callable
from dataclasses import replace

from kvdash_inference.capacity.config import Config
from kvdash_inference.capacity.quantization_variants import read_variants, weight_groups
from kvdash_inference.capacity.shape import ModelShape, Quantization
from kvdash_inference.errors import InputError

_FP8 = Quantization("fp8", 8, group_rows=0)
_MXFP4 = Quantization("mxfp4", 4, group_columns=32, scale_bits=8)
_NVFP4 = Quantization("nvfp4", 4, group_columns=16, scale_bits=8)
_AWQ = Quantization("awq", 4, group_columns=128, scale_bits=20)
_GPTQ = replace(_AWQ, method="gptq", index_bytes=4)
_NF4 = Quantization("bitsandbytes", 4, group_columns=64)

MADE_AT_LOAD = {"int8": Quantization("int8", 8, skipped=("expansion", "router")), "fp8": _FP8, "bitsandbytes": _NF4}
# vLLM's newer names for fp8, each with its own scales.
_FP8_BY_SCALES = {
    "fp8_per_tensor": _FP8,
    "fp8_per_channel": replace(_FP8, group_rows=1),
    "fp8_per_block": replace(_FP8, group_rows=128, group_columns=128),
}
# These need a checkpoint made for them. For a plain one, the usual one of that kind is sized.
_USUAL = {"awq": _AWQ, "gptq": _GPTQ, "mxfp4": _MXFP4, "nvfp4": _NVFP4, "modelopt_fp4": _NVFP4, "modelopt": _FP8}

_SKIP_KEYS = ("modules_to_not_convert", "ignore", "ignored_layers", "exclude_modules", "llm_int8_skip_modules")
_ROLE_WORDS = {
    "attention": {"self_attn", "attn"},
    "expansion": {"self_attn", "attn"},
    "state": {"linear_attn", "attn", "mamba", "mixer", "conv"},
    "shared": {"shared_expert", "shared_experts", "shared_mlp"},
    "experts": {"experts"},
    "mlp": {"mlp", "feed_forward"},
}
_OUTPUT_ROLES = {"o_proj": "attention", "down_proj": "mlp", "w2": "mlp", "out_proj": "state"}
_OUTSIDE_LAYERS = re.compile(r"vis(ual|ion)|audio|projector|mtp")
_LAYER_INDEX = re.compile(r"layers\\?\.(\d{1,4})\b")


def effective_quantization(shape: ModelShape, asked: str | None) -> Quantization | None:
    """A quantised checkpoint is loaded as it is, whichever kernel the setting names."""
    if shape.quantization or asked is None:
        return shape.quantization
    if made := MADE_AT_LOAD.get(asked) or _FP8_BY_SCALES.get(asked) or _USUAL.get(asked.removesuffix("_marlin")):
        return made
    raise InputError(
        f"This checkpoint is not quantised, and quantization {asked!r} cannot be sized for it. "
        f"Name a checkpoint that is, or use one of {', '.join([*MADE_AT_LOAD, *_USUAL])}.",
        field="quantization",
    )


def mtp_quantization(shape: ModelShape, asked: str | None = None) -> Quantization | None:
    """Checkpoints often leave their MTP heads unquantised, by name or as layers after the last."""
    if (scheme := effective_quantization(shape, asked)) is None:
        return None
    after_last = (role for index, role in scheme.skipped_in_layers if index >= len(shape.layers))
    skipped = tuple(sorted({*scheme.skipped, *scheme.skipped_in_mtp, *after_last}))
    return replace(scheme, skipped=skipped, skipped_in_layers=())


def read_quantization(scheme: Config, expert_dtype: str = "") -> Quantization | None:
    """`expert_dtype` is DeepSeek V4's key, beside the scheme, for experts of another format."""
    if not scheme.values:
        return None
    method = scheme.text("quant_method").lower() or (
        "modelopt" if "quant_algo" in _modelopt_part(scheme).values else ""
    )
    if method not in _READERS:
        raise InputError(
            f"The checkpoint's quantisation method {method!r:.60} is not known. kvdash sizes {', '.join(_READERS)}.",
            field="model",
        )
    quantization = _READERS[method](scheme)
    names = [name for key in _SKIP_KEYS for name in _modelopt_part(scheme).items(key, of=str)]
    # GPTQ's own list holds patterns, of which those after a minus sign are left out.
    names += [pattern[2:] for pattern in scheme.section("dynamic").values if pattern.startswith("-:")]
    if quantization is None:
        return None
    if method == "fp8" and expert_dtype == "fp4":
        others = tuple(sorted(_ROLE_WORDS.keys() - {"experts"}))
        quantization = replace(_MXFP4, method="deepseek_v4_fp8", in_eight_bits=others)
    variants = read_variants(_modelopt_part(scheme) if "modelopt" in method else scheme, quantization.method)
    return _with_skipped(replace(quantization, variants=variants), names)


def asks_for_fp8_cache(scheme: Config) -> bool:
    algorithm = _modelopt_part(scheme).text("kv_cache_quant_algo")
    return algorithm.upper() == "FP8" or bool(scheme.values.get("kv_cache_scheme"))


def _fp8(scheme: Config) -> Quantization:
    return _in_blocks(_FP8, scheme, "weight_block_size")


def _grouped_integers(usual: Quantization) -> Callable[[Config], Quantization]:
    def read(scheme: Config) -> Quantization:
        scheme = scheme.over({"bits": 4, "group_size": 128})
        bits = scheme.size("bits", "w_bit", most=16)
        skipped = ("router",) if scheme.flag("lm_head") else usual.skipped
        size = _group_size(scheme)
        sized = replace(usual, bits=bits, group_columns=size, scale_bits=16 + bits, skipped=skipped)
        if usual is not _GPTQ:
            return sized
        is_asymmetric = not scheme.over({"sym": True}).flag("sym")
        return replace(sized, is_asymmetric=is_asymmetric, has_act_order=scheme.flag("desc_act"))

    return read


def _compressed_tensors(scheme: Config) -> Quantization | None:
    if not (described := weight_groups(scheme)):
        return None
    # Groups name their matrices by patterns. Without the headers, the widest is the safe one.
    weights = max(described, key=lambda weights: weights.size("num_bits", most=16))
    weights = weights.over({"symmetric": True})
    bits = weights.size("num_bits")
    zero_point_bits = 0 if weights.flag("symmetric") else bits
    scale_bits = 8 if bits == 4 and weights.text("type") == "float" else 16 + zero_point_bits
    rows = 0 if weights.text("strategy") == "tensor" else 1
    quantization = Quantization("compressed-tensors", bits, rows, _group_size(weights), scale_bits)
    has_act_order = weights.values.get("actorder") in (True, "group", "dynamic")
    quantization = replace(quantization, is_asymmetric=bool(zero_point_bits), has_act_order=has_act_order)
    return _in_blocks(quantization, weights, "block_structure")


def _modelopt(scheme: Config) -> Quantization | None:
    part = _modelopt_part(scheme)
    algorithm = part.text("quant_algo").upper()
    if not algorithm:
        return None
    if algorithm == "MIXED_PRECISION" and (modules := part.section("quantized_layers")).values:
        return _mixed(modules)
    for word, usual in (("NVFP4", _NVFP4), ("MXFP4", _MXFP4), ("AWQ", _AWQ), ("FP8", _FP8)):
        if word in algorithm:
            return replace(usual, method="modelopt" if usual is _FP8 else usual.method)
    raise part.invalid("quant_algo", "a kind of FP8, NVFP4, MXFP4 or AWQ")


def _mixed(modules: Config) -> Quantization:
    """Each module has its own format. Without the headers, a role takes its most common one."""
    votes: dict[str, list[bool]] = {}
    for name in modules.values:
        is_wide = "FP8" in modules.section(name).text("quant_algo").upper()
        roles = ["head"] if name.endswith("lm_head") else _roles_in(name)
        for role in roles:
            votes.setdefault(role, []).append(is_wide)
    wide = tuple(sorted(role for role, cast in votes.items() if 2 * sum(cast) >= len(cast)))
    skipped = tuple(sorted({"head", "router", *_ROLE_WORDS} - votes.keys()))
    in_mtp = () if any("mtp" in name for name in modules.values) else tuple(sorted(_ROLE_WORDS))
    return replace(_NVFP4, skipped=skipped, skipped_in_mtp=in_mtp, in_eight_bits=wide)


def _bitsandbytes(scheme: Config) -> Quantization:
    if scheme.flag("load_in_8bit"):
        return Quantization("bitsandbytes", 8)
    return replace(_NF4, scale_bits=8 if scheme.flag("bnb_4bit_use_double_quant") else 32)


_READERS: dict[str, Callable[[Config], Quantization | None]] = {
    "fp8": _fp8,
    "fbgemm_fp8": lambda _: Quantization("fbgemm_fp8", 8),
    "awq": _grouped_integers(_AWQ),
    "gptq": _grouped_integers(_GPTQ),
    "auto-round": _grouped_integers(replace(_AWQ, method="auto-round")),
    "compressed-tensors": _compressed_tensors,
    "mxfp4": lambda _: _MXFP4,
    "modelopt": _modelopt,
    "modelopt_fp4": _modelopt,
    "bitsandbytes": _bitsandbytes,
}


def _modelopt_part(scheme: Config) -> Config:
    """`hf_quant_config.json` nests under `quantization` what a config has at the top."""
    return scheme.section("quantization") if "quantization" in scheme.values else scheme


def _group_size(scheme: Config) -> int:
    is_whole_row = scheme.values.get("group_size") == -1
    return 0 if is_whole_row else scheme.optional_size("group_size", "q_group_size")


def _in_blocks(quantization: Quantization, scheme: Config, key: str) -> Quantization:
    block = scheme.items(key, of=int)
    if block and (len(block) != 2 or min(block) < 1):
        raise scheme.invalid(key, "two positive numbers")
    if not block:
        return quantization
    return replace(quantization, group_rows=block[0], group_columns=block[1], scale_bits=32)


def _with_skipped(quantization: Quantization, names: list[str]) -> Quantization:
    """Patterns are read for their words and never run: a config may come from anyone."""
    everywhere, in_layers = set(quantization.skipped), set()
    for name in names:
        index = _LAYER_INDEX.search(name)
        for role in _roles_in(name):
            if index:
                in_layers.add((int(index[1]), role))
            else:
                everywhere.add(role)
    skipped, skipped_in_layers = tuple(sorted(everywhere)), tuple(sorted(in_layers))
    in_mtp = {*quantization.skipped_in_mtp, *(role for name in names for role in _mtp_roles_in(name))}
    return replace(
        quantization, skipped=skipped, skipped_in_layers=skipped_in_layers, skipped_in_mtp=tuple(sorted(in_mtp))
    )


def _mtp_roles_in(name: str) -> list[str]:
    _, head, inside = name.partition("mtp")
    return _roles_in(f"layers.{inside}") if head else []


def _roles_in(name: str) -> list[str]:
    """A module counts when it is named whole or by its output projection, not by a small matrix."""
    words = re.findall(r"[a-z_]\w*", name.removeprefix("re:"))
    if not words or _OUTSIDE_LAYERS.search(name):
        return []
    if words[-1] == "layers":
        return list(_ROLE_WORDS)
    projection_role = _OUTPUT_ROLES.get(words[-1])
    module = words[-2] if projection_role and len(words) > 1 else words[-1]
    if projection_role and module == "mixer":
        return [projection_role]
    return [role for role, names in _ROLE_WORDS.items() if module in names] or (
        [projection_role] if projection_role else []
    )
