"""From a `config.json` to a shape. A family is a function here and a line in `registry.py`."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from kvdash_inference.capacity.config import MAX_DIMENSION, MAX_LAYERS, Config
from kvdash_inference.capacity.families.parts import Family
from kvdash_inference.capacity.families.registry import FAMILIES, MULTIMODAL
from kvdash_inference.capacity.layers import Attention, Layer, TokenMixer
from kvdash_inference.capacity.quantization import asks_for_fp8_cache, read_quantization
from kvdash_inference.capacity.setting_values import FLOAT_DTYPES
from kvdash_inference.capacity.shape import ModelShape, Rope
from kvdash_inference.errors import InputError

_MTP_COUNT_KEYS = ("num_mtp_modules", "mtp_num_hidden_layers", "num_nextn_predict_layers")
_MAIN_DIMENSIONS = {
    "hidden_size": {"n_embd"},
    "num_hidden_layers": {"n_layer", "layers_block_type", "hybrid_override_pattern", "layer_types"},
    "num_attention_heads": {"n_head"},
}


def shape_from_config(values: Mapping[str, Any]) -> ModelShape:
    values = _unwrapped(values)
    root = Config(values)
    name, text = _text_side(root)
    family = FAMILIES[name]
    assumed = _assumed_dimensions(text) if text.values is values else ()
    layers = tuple(family.layers(text))
    if not any(layer.mixer for layer in layers):
        message = "The config has no attention or recurrent layer, so it has no context to hold."
        raise InputError(message, field="model")
    model_type = _model_type(root)
    scheme = (root if "quantization_config" in values else text).section("quantization_config")
    ties = text if values.get("tie_word_embeddings") is None else root
    return ModelShape(
        family=name,
        hidden_size=text.hidden_size,
        vocab_size=text.size("vocab_size"),
        layers=layers,
        max_positions=text.size("max_position_embeddings", "n_positions"),
        rope=_rope(text, family, layers),
        stated_max_len=_stated_max_len(text),
        tied_embeddings=ties.flag("tie_word_embeddings", "tie_embedding"),
        final_norm_vectors=family.final_norm_vectors,
        learned_positions=family.learned_positions,
        head_bias=family.head_bias,
        side_vocab_size=text.size("vocab_size_per_layer_input") if layers[0].side_width else 0,
        tower=MULTIMODAL[model_type][1](root, text.hidden_size) if model_type in MULTIMODAL else None,
        dtype=FLOAT_DTYPES.get(root.text("dtype", "torch_dtype") or text.text("dtype", "torch_dtype")),
        quantization=read_quantization(scheme, expert_dtype=text.text("expert_dtype")),
        kv_cache_dtype="fp8" if asks_for_fp8_cache(scheme) else None,
        sidecar_kv_cache_dtype="fp8" if asks_for_fp8_cache(root.section("hf_quant_config")) else None,
        state_dtype=FLOAT_DTYPES.get(text.text("mamba_ssm_cache_dtype", "mamba_ssm_dtype")),
        assumed=assumed,
        architecture=next(iter(root.items("architectures", of=str)), None),
        draft_vocab_size=text.optional_size("draft_vocab_size"),
        mtp_layers=_mtp_layers(text, family, layers),
    )


def _unwrapped(values: Mapping[str, Any]) -> Mapping[str, Any]:
    """The Speculators library saves a draft head's layer under a key of its own."""
    if layer := Config(values).section("transformer_layer_config").values:
        return {**values, **layer, "architectures": values.get("architectures")}
    return values


def _mtp_layers(text: Config, family: Family, layers: tuple[Layer, ...]) -> tuple[Layer, ...]:
    attending = [layer for layer in layers if isinstance(layer.mixer, TokenMixer)]
    if not (family.mtp_head and attending and text.optional_size(*_MTP_COUNT_KEYS)):
        return ()
    first, *others = family.mtp_head(text, attending[-1])
    head = (replace(first, starts_mtp_head=True), *others)
    return head * text.size(*_MTP_COUNT_KEYS, most=MAX_LAYERS // len(head))


def _model_type(root: Config) -> str:
    if name := root.text("model_type").strip().lower():
        return name
    raise InputError(
        "The config has no model_type, so its family is unknown. Give the config.json from the model's own folder.",
        field="model",
    )


def _text_side(root: Config) -> tuple[str, Config]:
    name, text = _model_type(root), root
    if name in MULTIMODAL:
        nested = root.section("text_config")
        text = nested if nested.values else root
        named = nested.text("model_type")
        name = named if named and named != name else MULTIMODAL[name][0]
    if name not in FAMILIES:
        known = sorted(family for family in (*FAMILIES, *MULTIMODAL) if not family.endswith("_text"))
        raise InputError(
            f"The model family {name!r:.60} is not known, and kvdash does not guess at memory. "
            f"It knows {', '.join(known)}.",
            field="model",
        )
    return name, text.over(FAMILIES[name].defaults)


def _assumed_dimensions(text: Config) -> tuple[str, ...]:
    keys = text.values.keys()
    missing = tuple(key for key, others in _MAIN_DIMENSIONS.items() if not keys & {key, *others})
    if len(missing) == len(_MAIN_DIMENSIONS):
        message = f"The config has none of {', '.join(missing)}. Give the whole config.json."
        raise InputError(message, field="model")
    return missing


def _stated_max_len(text: Config) -> int:
    """Copied from a tokenizer, the key may hold a huge number that stands for no limit."""
    stated = text.values.get("model_max_length")
    return stated if type(stated) is int and 0 < stated <= MAX_DIMENSION else 0


def _rope(text: Config, family: Family, layers: tuple[Layer, ...]) -> Rope | None:
    attentions = (each.mixer for each in layers if isinstance(each.mixer, TokenMixer))
    mixer = next(attentions, None)
    if mixer is None or not family.rotary_tables or text.text("position_embedding_type") == "nope":
        return None
    rope = text.section("rope_scaling", "rope_parameters")
    if rope.values.keys() & {"full_attention", "compress"}:
        rope = rope.section("full_attention", "compress")
    kind = rope.text("rope_type", "type") or "default"
    if not isinstance(mixer, Attention):
        dim = mixer.rope_dim
    elif kind == "proportional":
        # The table of such layers has the whole width of their heads, which are the widest.
        dim = max(layer.mixer.head_dim for layer in layers if isinstance(layer.mixer, Attention))
    else:
        stated = text.number("partial_rotary_factor", "rotary_pct", default=1)
        share = rope.number("partial_rotary_factor", default=stated)
        dim = text.optional_size("rotary_dim") or int(mixer.head_dim * share)
    original = text if kind == "longrope" else rope
    return Rope(
        dim=dim,
        kind=kind,
        factor=max(1.0, float(rope.number("factor", default=1))),
        original_positions=original.optional_size("original_max_position_embeddings"),
        stretches=family.scaling_stretches and kind in ("linear", "dynamic"),
        multimodal="mrope_section" in rope.values,
        tables=family.rotary_tables,
    )
