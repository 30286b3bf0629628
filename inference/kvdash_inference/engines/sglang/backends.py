"""The attention back end that SGLang picks, and the pages and cache format that follow from it."""

from kvdash_inference.capacity.layers import Attention, LatentAttention
from kvdash_inference.capacity.shape import ModelShape
from kvdash_inference.engines.sglang.versions import SglangRelease
from kvdash_inference.hardware.device import Device

HOPPER, BLACKWELL = 9, 10

_AITER_LATENT_HEADS = (16, 128)
# The pages that a back end takes. The first replaces any other that is asked for.
_PAGES = {
    "dsv4": (256,),
    "dsa": (64,),
    "flashmla": (64,),
    "cutlass_mla": (128,),
    "trtllm_mla": (64, 32),
    "cutedsl_mla": (64, 32),
    "trtllm_mha": (64, 16, 32, 128),
}
_LONG_PAGE_TOKENS = 128
REFUSED_BY_FAMILY = {
    "gpt_oss": ("flashinfer",),
    "llama4_text": ("flashinfer",),
    "gemma4_text": ("flashinfer",),
    "lfm2": ("triton",),
}


def generation(device: Device) -> int:
    """The major number of an NVIDIA card's capability; 0 for any other card."""
    return device.capability[0] if device.capability else 0


def attention_backend(asked: str | None, shape: ModelShape, device: Device, tp: int, may_branch: bool) -> str:
    """Sparse latent attention has its own cache, whichever is asked for. Drafts `may_branch` into a tree."""
    if shape.has_compression:
        return "dsv4"
    if shape.has_latent:
        return "dsa" if shape.is_sparse else asked or _for_latent(shape, device, tp)
    if asked:
        return asked
    if generation(device) == BLACKWELL:
        return _for_blackwell(shape, may_branch)
    if shape.family == "gemma4_text":
        return "triton"
    if device.is_rocm:
        return "aiter"
    if generation(device) == HOPPER:
        return "fa3"
    return "flashinfer" if _takes_flashinfer(shape) else "triton"


def page_tokens(asked: int | None, backend: str, shape: ModelShape, device: Device) -> int:
    if pages := _PAGES.get(backend):
        return asked if asked and asked in pages else pages[0]
    if backend == "fa4" and generation(device) == BLACKWELL and not shape.has_latent:
        return _LONG_PAGE_TOKENS
    return asked or (_LONG_PAGE_TOKENS if shape.is_sparse and backend == "fa3" else 1)


def cache_dtype(asked: str | None, shape: ModelShape, device: Device, dtype: str, release: SglangRelease) -> str:
    if asked:
        return asked
    if shape.has_compression:
        return "fp8"
    if shape.has_latent and shape.is_sparse:
        return "fp8" if generation(device) >= BLACKWELL or device.gfx_target == "gfx950" else dtype
    sidecar_dtype = shape.sidecar_kv_cache_dtype if release.reads_sidecar_cache_dtype else None
    return shape.kv_cache_dtype or sidecar_dtype or dtype


def _for_latent(shape: ModelShape, device: Device, tp: int) -> str:
    if device.is_rocm:
        heads = next(mixer.heads for mixer in shape.mixers if isinstance(mixer, LatentAttention))
        return "aiter" if heads // tp in _AITER_LATENT_HEADS else "triton"
    if generation(device) == BLACKWELL:
        return "flashinfer" if shape.family == "deepseek_v2" else "trtllm_mla"
    return "fa3" if generation(device) == HOPPER else "triton"


def _takes_flashinfer(shape: ModelShape) -> bool:
    return "flashinfer" not in REFUSED_BY_FAMILY.get(shape.family, ())


def _for_blackwell(shape: ModelShape, may_branch: bool) -> str:
    if shape.has_state and shape.family != "nemotron_h":
        return "triton"
    if may_branch and _takes_flashinfer(shape) and not shape.is_sparse:
        return "flashinfer"
    has_narrow_values = any(isinstance(mixer, Attention) and mixer.value_dim for mixer in shape.mixers)
    return "fa4" if has_narrow_values or shape.is_sparse else "trtllm_mha"
