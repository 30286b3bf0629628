"""What an attention back end that a command names cannot do. vLLM does not fall back from it."""

from collections.abc import Container
from typing import NamedTuple

from kvdash_inference.capacity.engine_settings import EngineSettings
from kvdash_inference.capacity.layers import Attention
from kvdash_inference.capacity.setting_values import FLOAT_DTYPES
from kvdash_inference.capacity.shape import ModelShape
from kvdash_inference.engines.vllm.backends import BLACKWELL, HOPPER, NOT_NVIDIA, generation, masks_images
from kvdash_inference.engines.vllm.cache_formats import NVFP4, PER_TOKEN_HEAD
from kvdash_inference.engines.vllm.options import Options
from kvdash_inference.errors import InputError
from kvdash_inference.hardware.device import Device

_ANY_CARD = range(100)
_FROM_AMPERE = (NOT_NVIDIA, *range(8, 100))
_WIDEST_FLASH_HEAD = 256
_FLASHINFER_HEAD_DIMS = (64, 128, 256, 512)


class _Backend(NamedTuple):
    """AMD's own are not listed, and are taken to do what is asked."""

    quantised_caches: tuple[str, ...] = ("fp8",)
    cards: Container[int] = _ANY_CARD
    """By `generation`."""
    has_float32: bool = False
    has_context_parallelism: bool = True


_BACKENDS = {
    "FLASH_ATTN": _Backend(cards=_FROM_AMPERE),
    "FLASHINFER": _Backend(("fp8", "fp8_e5m2", *NVFP4)),
    "TRITON_ATTN": _Backend(("fp8", "fp8_e5m2", *PER_TOKEN_HEAD), has_float32=True, has_context_parallelism=False),
    "TRITON_MLA": _Backend(),
    "FLASHMLA": _Backend(cards=(HOPPER,)),
    "FLASH_ATTN_MLA": _Backend((), cards=(HOPPER,)),
    "CUTLASS_MLA": _Backend(cards=(BLACKWELL,)),
    "FLASHINFER_MLA": _Backend(cards=(BLACKWELL,)),
}


def require_named_backend(shape: ModelShape, settings: EngineSettings, device: Device, options: Options) -> None:
    # DeepSeek V4 and MiMo-V2 pick their own, whatever is named.
    if (name := options.attention_backend) is None or shape.has_compression or shape.has_narrow_values:
        return
    if lack := _lack(name, shape, settings, device, options):
        raise InputError(f"vLLM's {name} back end does not work with {lack}. Leave it out.", field="flags")


def _lack(name: str, shape: ModelShape, settings: EngineSettings, device: Device, options: Options) -> str | None:
    card = generation(device)
    if name.endswith("MLA") != shape.has_latent:
        return "this model's kind of attention"
    if name.startswith("ROCM"):
        return None if device.is_rocm else device.name
    if shape.has_latent and shape.is_sparse:
        return "sparse attention"
    if card not in _BACKENDS[name].cards:
        return device.name
    if lack := _setting_lacked(_BACKENDS[name], settings, options):
        return lack
    if name == "FLASH_ATTN" and not device.is_rocm:
        lack = _flash_attention_lacks(shape, settings, card, options)
    elif name == "FLASHINFER":
        lack = _flashinfer_lacks(shape, card)
    return lack and f"{lack} on {device.name}"


def _setting_lacked(backend: _Backend, settings: EngineSettings, options: Options) -> str | None:
    if settings.kv_cache_dtype not in (*FLOAT_DTYPES, *backend.quantised_caches):
        return f"a cache in {settings.kv_cache_dtype}"
    if settings.dtype == "float32" and not backend.has_float32:
        return "float32"
    if settings.decode_context_parallel_size and not backend.has_context_parallelism:
        return "context parallelism"
    if settings.block_size % options.attention_block_tokens:
        return f"a block_size that is no multiple of {options.attention_block_tokens}"
    return None


def _flash_attention_lacks(shape: ModelShape, settings: EngineSettings, card: int, options: Options) -> str | None:
    """Hopper runs its third version, data-centre Blackwell its fourth, and other cards its second."""
    has_images = masks_images(shape, settings.language_model_only, options)
    if card in (HOPPER, BLACKWELL):
        return "Gemma 3's images" if has_images and card == HOPPER and shape.family == "gemma3_text" else None
    if settings.kv_cache_dtype == "fp8":
        return "an fp8 cache"
    if any(each.sinks or each.head_dim > _WIDEST_FLASH_HEAD for each in _attentions(shape)):
        return "this model's attention"
    return "Gemma's images" if has_images else None


def _flashinfer_lacks(shape: ModelShape, card: int) -> str | None:
    for attention in _attentions(shape):
        if attention.head_dim not in _FLASHINFER_HEAD_DIMS:
            return f"heads of {attention.head_dim} dimensions"
        if attention.sinks and card < HOPPER:
            return "attention sinks"
    return None


def _attentions(shape: ModelShape) -> list[Attention]:
    return [mixer for mixer in shape.mixers if isinstance(mixer, Attention)]
