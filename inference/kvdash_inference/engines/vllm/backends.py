"""What follows from the attention back end that vLLM picks for a model and a card."""

from kvdash_inference.capacity.engine_settings import EngineSettings
from kvdash_inference.capacity.layers import Attention
from kvdash_inference.capacity.settings import Settings
from kvdash_inference.capacity.shape import ModelShape
from kvdash_inference.engines.vllm.options import Options
from kvdash_inference.engines.vllm.versions import Release
from kvdash_inference.errors import InputError
from kvdash_inference.hardware.device import Device

KERNEL_BLOCK_TOKENS, COMPRESSED_BLOCK_TOKENS = 16, 256
NOT_NVIDIA, HOPPER, BLACKWELL, WORKSTATION_BLACKWELL = 0, 9, 10, 12

_LONG_BLOCK_TOKENS = 64
_SPARSE_LATENT_TOKENS, _SPARSE_ATTENTION_TOKENS = 64, 128
_ROCM_HEAD_DIMS = (32, 64, 80, 96, 128, 160, 192, 224, 256)
_PREFERRING_TRITON = ("gfx1100", "gfx1201")


def generation(device: Device) -> int:
    """The major part of NVIDIA's compute capability. A card that is not known counts as Hopper."""
    if device.is_rocm:
        return NOT_NVIDIA
    return device.capability[0] if device.capability else HOPPER


def default_cache_dtype(shape: ModelShape, dtype: str, device: Device, release: Release) -> str:
    card = generation(device)
    is_glm_on_blackwell = shape.family == "glm_moe_dsa" and card == BLACKWELL and release.caches_glm_in_fp8
    if is_glm_on_blackwell or _needs_fp8_cache(shape, device):
        return "fp8"
    return shape.kv_cache_dtype or dtype


def page_format(shape: ModelShape, cache_dtype: str, device: Device, release: Release, *, names_e4m3: bool) -> str:
    """DeepSeek's own kernels keep scales and 16-bit positions beside an fp8 latent."""
    card = generation(device)
    if (
        cache_dtype != "fp8"
        or not (shape.is_sparse and shape.has_latent)
        or card not in (HOPPER, WORKSTATION_BLACKWELL)
    ):
        return cache_dtype
    if not names_e4m3 or card != HOPPER:
        return "fp8_ds_mla"
    # On Hopper they do not take that spelling, so FlashInfer's serve it, with a plain latent.
    if not release.has_flashinfer_sparse_hopper:
        message = f"On {device.name}, vLLM {release} takes this model's 8-bit cache only as fp8, not as fp8_e4m3."
        raise InputError(f"{message} Set kv_cache_dtype to fp8.", field="kv_cache_dtype")
    return cache_dtype


def default_block_size(
    shape: ModelShape, asked: Settings, cache_dtype: str, device: Device, release: Release, options: Options
) -> int:
    """The release's own, unless the attention kernel needs or prefers another."""
    if shape.has_compression:
        return COMPRESSED_BLOCK_TOKENS
    if shape.is_sparse:
        return _SPARSE_LATENT_TOKENS if shape.has_latent else _SPARSE_ATTENTION_TOKENS
    kernel_tokens = KERNEL_BLOCK_TOKENS
    if options.attention_backend == "ROCM_ATTN" or _picks_rocm_attention(shape, asked, device, options):
        return kernel_tokens
    if options.attention_backend:
        kernel_tokens = options.attention_block_tokens
    elif shape.has_latent and generation(device) == BLACKWELL:
        kernel_tokens = 32
    elif shape.has_latent and generation(device) == HOPPER and cache_dtype == "fp8":
        kernel_tokens = 64
    return max(kernel_tokens, _LONG_BLOCK_TOKENS) if release.has_long_blocks else kernel_tokens


def require_backend(shape: ModelShape, settings: EngineSettings, device: Device, release: Release) -> None:
    card, is_quantised = generation(device), settings.kv_cache_dtype not in ("bfloat16", "float16", "float32")
    if (shape.has_compression or (shape.is_sparse and shape.has_latent)) and not device.is_rocm:
        _require_sparse_kernels(shape, settings, device, release)
    if shape.has_latent and settings.dtype == "float32":
        raise InputError("vLLM has no latent attention in float32. Leave dtype out.", field="dtype")
    if _needs_fp8_cache(shape, device) and not is_quantised:
        message = f"On {device.name}, vLLM keeps this model's cache only in fp8."
        raise InputError(f"{message} Leave kv_cache_dtype out.", field="kv_cache_dtype")
    if shape.has_narrow_values and is_quantised and card in (HOPPER, BLACKWELL):
        message = "FlashAttention cannot quantise a cache whose values are narrower than its keys."
        raise InputError(f"{message} Leave kv_cache_dtype out.", field="kv_cache_dtype")
    if settings.block_size % (step := _block_step(shape, device)):
        raise InputError(
            f"vLLM's attention kernels need a block_size that is a multiple of {step}, not {settings.block_size}.",
            field="block_size",
        )


def masks_images(shape: ModelShape, is_text_only: bool | None, options: Options) -> bool:
    """The tokens of a Gemma image see each other in both directions."""
    sees_images = shape.tower is not None and options.takes_images and not is_text_only
    return shape.family.startswith("gemma") and sees_images


def _require_sparse_kernels(shape: ModelShape, settings: EngineSettings, device: Device, release: Release) -> None:
    """DeepSeek's own."""
    card = generation(device)
    newest = WORKSTATION_BLACKWELL if release.has_workstation_sparse_attention else BLACKWELL
    if not HOPPER <= card <= newest:
        raise InputError(
            f"vLLM {release} has no kernel for this model's sparse attention on {device.name}. "
            "Use a Hopper or data-centre Blackwell card, or AMD's Instinct.",
            field="hardware.gpu",
        )
    if card != WORKSTATION_BLACKWELL or shape.has_compression:
        return
    lacking = f"On {device.name}, vLLM's sparse attention has no"
    if settings.decode_context_parallel_size:
        name = "decode_context_parallel_size"
        raise InputError(f"{lacking} context parallelism. Leave {name} out.", field=name)
    if settings.dtype != "bfloat16":
        raise InputError(f"{lacking} {settings.dtype}. Set dtype to bfloat16.", field="dtype")


def _needs_fp8_cache(shape: ModelShape, device: Device) -> bool:
    is_sparse_latent = shape.is_sparse and shape.has_latent
    return shape.has_compression or (is_sparse_latent and generation(device) == WORKSTATION_BLACKWELL)


def _picks_rocm_attention(shape: ModelShape, asked: Settings, device: Device, options: Options) -> bool:
    """AMD's first choice, which takes only plain attention. Triton's kernels serve the rest."""
    if not device.is_rocm or options.attention_backend or shape.has_latent:
        return False
    has_image_masks = masks_images(shape, asked.language_model_only, options)
    has_connector = options.connector or asked.kv_offloading_size
    if has_image_masks or has_connector or device.gfx_target in _PREFERRING_TRITON:
        return False
    attentions = [mixer for mixer in shape.mixers if isinstance(mixer, Attention)]
    return all(each.head_dim in _ROCM_HEAD_DIMS and not (each.sinks or each.value_dim) for each in attentions)


def _block_step(shape: ModelShape, device: Device) -> int:
    if shape.has_compression:
        return COMPRESSED_BLOCK_TOKENS // 2
    if shape.has_latent and device.is_rocm:
        return 1
    if shape.is_sparse and shape.has_latent:
        return 32 if generation(device) == BLACKWELL else _SPARSE_LATENT_TOKENS
    return KERNEL_BLOCK_TOKENS
