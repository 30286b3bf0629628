"""Vision towers and projectors. Each function takes the config and the text side's hidden size."""

from kvdash_inference.capacity.config import MAX_LAYERS, Config
from kvdash_inference.capacity.shape import Tower

# Qwen's towers take images of any size; its processors stop at this many tokens for one.
_QWEN_IMAGE_TOKENS = 16384
# Llama 4 cuts an image into at most 16 tiles, and adds one of the whole.
_LLAMA4_TILES = 17
# Kimi's processor stops at this many patches for an image.
_KIMI_PATCHES = 16384
_GEMMA = {"hidden_size": 768, "intermediate_size": 3072, "patch_size": 16, "num_attention_heads": 12}
_QWEN = {"num_heads": 16, "spatial_merge_size": 2, "temporal_patch_size": 2, "out_hidden_size": 3584}


def gemma3(config: Config, text_size: int) -> Tower:
    vision = _vision(config, **_GEMMA, num_hidden_layers=12, image_size=224)
    hidden, width, layers, heads = _dimensions(vision)
    patches = _patches(vision)
    split, copied = _blocks(layers, hidden, width, gated=False, bias=True, norm_vectors=4)
    copied += _patch_elements(vision) * hidden + hidden + patches * hidden + 2 * hidden
    copied += hidden * text_size + hidden
    image_tokens = config.optional_size("mm_tokens_per_image") or 256
    return Tower(hidden, width, layers, heads, patches, image_tokens, _patch_elements(vision), split, copied)


def gemma4(config: Config, text_size: int) -> Tower:
    vision = _vision(config, **_GEMMA, num_hidden_layers=16, pooling_kernel_size=3, position_embedding_size=10240)
    hidden, width, layers, heads = _dimensions(vision)
    # Engines run these towers as transformers builds them, whole on every rank.
    elements = sum(_blocks(layers, hidden, width, gated=True, bias=False, norm_vectors=4))
    elements += layers * 2 * hidden // heads
    rows = _patch_elements(vision) + 2 * vision.size("position_embedding_size")
    elements += (rows + 2 * vision.flag("standardize") + text_size) * hidden
    elements += _gemma4_audio_elements(config.section("audio_config"), text_size)
    tokens = config.optional_size("vision_soft_tokens_per_image") or 280
    patches = tokens * vision.size("pooling_kernel_size") ** 2
    return Tower(hidden, width, layers, heads, patches, tokens, _patch_elements(vision), 0, elements)


def _gemma4_audio_elements(audio: Config, text_size: int) -> int:
    """A conformer's matrices: two MLPs, relative attention, and a gated convolution."""
    if not audio.values:
        return 0
    audio = audio.over({"hidden_size": 1024, "num_hidden_layers": 12, "output_proj_dims": 1536})
    hidden = audio.hidden_size
    projections = (hidden + text_size) * audio.size("output_proj_dims")
    return (audio.layer_count * (16 + 5 + 3) + 1) * hidden**2 + projections


def kimi_k25(config: Config, text_size: int) -> Tower:
    """Moonshot's own configs put `vt_` before the main dimensions."""
    given = config.section("vision_config")
    usual = {"hidden_size": 1152, "intermediate_size": 4304, "num_hidden_layers": 27, "num_attention_heads": 16}
    sizes = {key: given.values.get(f"vt_{key}", size) for key, size in usual.items()}
    vision = _vision(config, patch_size=14, **sizes)
    hidden, width, layers, heads = _dimensions(vision)
    split, copied = _blocks(layers, hidden, width, gated=False, bias=True, norm_vectors=4)
    joined = 4 * hidden
    copied += (_patch_elements(vision) + 64 * 64 + 5) * hidden + (joined + 1) * (joined + text_size)
    image = _KIMI_PATCHES, _KIMI_PATCHES // 4, _patch_elements(vision)
    return Tower(hidden, width, layers, heads, *image, split, copied)


def kimi_k3(config: Config, text_size: int) -> Tower:
    """It has no biases, and its attention is wider than its hidden size."""
    vision = _vision(config, patch_size=14)
    hidden, width = vision.size("vt_hidden_size"), vision.size("vt_intermediate_size")
    layers, heads = vision.size("vt_num_hidden_layers", most=MAX_LAYERS), vision.size("vt_num_attention_heads")
    attention_width = vision.optional_size("qkv_hidden_size") or hidden
    split = layers * hidden * (4 * attention_width + 2 * width)
    joined = 4 * hidden
    copied = (_patch_elements(vision) + 64 * 64 + 2 * layers + 1) * hidden
    copied += joined * (joined + text_size) + text_size
    image = _KIMI_PATCHES, _KIMI_PATCHES // 4, _patch_elements(vision)
    return Tower(hidden, width, layers, heads, *image, split, copied)


def minimax_m3(config: Config, text_size: int) -> Tower:
    """One MLP projects each patch, and another merges neighbouring ones."""
    usual = {"hidden_size": 1280, "intermediate_size": 5120, "num_hidden_layers": 32, "image_size": 2016}
    vision = _vision(config, **usual, patch_size=14, temporal_patch_size=2, spatial_merge_size=2)
    hidden, width, layers, heads = _dimensions(vision)
    merged, inner = vision.size("spatial_merge_size") ** 2, config.optional_size("projector_hidden_size") or 6144
    split, copied = _blocks(layers, hidden, width, gated=False, bias=True, norm_vectors=4)
    split += inner * (hidden + (merged + 2) * text_size + 2)
    copied += (_patch_elements(vision) + 2) * hidden + 2 * text_size
    patches = _patches(vision)
    image = patches, max(1, patches // merged), _patch_elements(vision)
    return Tower(hidden, width, layers, heads, *image, split, copied)


def mistral3(config: Config, text_size: int) -> Tower:
    vision = _vision(
        config, hidden_size=1024, intermediate_size=4096, num_hidden_layers=24, image_size=1024, patch_size=16
    )
    hidden, width, layers, heads = _dimensions(vision)
    merged = (config.optional_size("spatial_merge_size") or 2) ** 2
    split, copied = _blocks(layers, hidden, width, gated=True, bias=False, norm_vectors=2)
    split += hidden * text_size + text_size * text_size
    copied += _patch_elements(vision) * hidden + 2 * hidden + merged * hidden * hidden
    patches = _patches(vision)
    image = patches, max(1, patches // merged), _patch_elements(vision)
    return Tower(hidden, width, layers, heads, *image, split, copied)


def llama4(config: Config, text_size: int) -> Tower:
    vision = _vision(
        config,
        hidden_size=768,
        intermediate_size=5632,
        num_hidden_layers=34,
        image_size=448,
        patch_size=14,
        vision_output_dim=7680,
        projector_input_dim=4096,
        projector_output_dim=4096,
    )
    hidden, width, layers, heads = _dimensions(vision)
    patches = _patches(vision)
    inner, outer = vision.size("projector_input_dim"), vision.size("projector_output_dim")
    split, copied = _blocks(layers, hidden, width, gated=False, bias=True, norm_vectors=4)
    split += _patch_elements(vision) * hidden + width * inner + outer * outer
    split += vision.size("vision_output_dim") * text_size
    copied += hidden + (patches + 1) * hidden + 4 * hidden
    tiled = _LLAMA4_TILES * patches
    image_tokens = max(1, int(tiled * vision.number("pixel_shuffle_ratio", default=0.5) ** 2))
    return Tower(hidden, width, layers, heads, tiled, image_tokens, _patch_elements(vision), split, copied)


def qwen2_vl(config: Config, text_size: int) -> Tower:
    vision = _vision(config, **_QWEN, embed_dim=1280, depth=32, patch_size=14)
    hidden = vision.size("embed_dim")
    width = int(hidden * vision.number("mlp_ratio", default=4))
    return _qwen(vision, hidden, width, text_size, gated=False, norm_vectors=2)


def qwen2_5_vl(config: Config, text_size: int) -> Tower:
    vision = _vision(config, **_QWEN, hidden_size=3584, intermediate_size=3420, depth=32, patch_size=14)
    hidden, width, *_ = _dimensions(vision)
    return _qwen(vision, hidden, width, vision.size("out_hidden_size"), gated=True, norm_vectors=1)


def qwen3_vl(config: Config, text_size: int) -> Tower:
    return _qwen3(config, deepstack_visual_indexes=[8, 16, 24])


def qwen3_5(config: Config, text_size: int) -> Tower:
    return _qwen3(config)


def _qwen3(config: Config, **defaults: object) -> Tower:
    vision = _vision(
        config,
        **_QWEN,
        **defaults,
        hidden_size=1152,
        intermediate_size=4304,
        depth=27,
        patch_size=16,
        num_position_embeddings=2304,
    )
    hidden, width, *_ = _dimensions(vision)
    positions_and_bias = (vision.size("num_position_embeddings") + 1) * hidden
    taps = len(vision.items("deepstack_visual_indexes", of=int))
    out = vision.size("out_hidden_size")
    return _qwen(vision, hidden, width, out, gated=False, norm_vectors=2, taps=taps, other_elements=positions_and_bias)


def _qwen(
    vision: Config,
    hidden: int,
    width: int,
    out: int,
    *,
    gated: bool,
    norm_vectors: int,
    taps: int = 0,
    other_elements: int = 0,
) -> Tower:
    """One merger follows the last block, and one more each block that is tapped on the way."""
    layers, merged = vision.size("depth", most=MAX_LAYERS), vision.size("spatial_merge_size") ** 2
    joined = merged * hidden
    split, copied = _blocks(layers, hidden, width, gated=gated, bias=True, norm_vectors=2 * norm_vectors)
    split += (1 + taps) * joined * (joined + 1 + out)
    copied += norm_vectors * (hidden + taps * joined) + (1 + taps) * out + other_elements
    copied += _patch_elements(vision) * hidden
    heads, patches = vision.size("num_heads"), _QWEN_IMAGE_TOKENS * merged
    image = patches, _QWEN_IMAGE_TOKENS, _patch_elements(vision)
    return Tower(hidden, width, layers, heads, *image, split, copied)


def _vision(config: Config, **defaults: object) -> Config:
    return config.section("vision_config").over({"num_attention_heads": 16, "num_channels": 3, **defaults})


def _dimensions(vision: Config) -> tuple[int, int, int, int]:
    layers = vision.size("num_hidden_layers", "depth", most=MAX_LAYERS)
    return vision.hidden_size, vision.size("intermediate_size"), layers, vision.size("num_attention_heads")


def _patches(vision: Config) -> int:
    return (vision.size("image_size") // vision.size("patch_size")) ** 2


def _patch_elements(vision: Config) -> int:
    frames = vision.optional_size("temporal_patch_size") or 1
    return vision.size("in_channels", "num_channels") * frames * vision.size("patch_size") ** 2


def _blocks(layers: int, hidden: int, width: int, *, gated: bool, bias: bool, norm_vectors: int) -> tuple[int, int]:
    """The elements of a transformer's blocks that ranks divide, and those that each holds whole."""
    inputs = 2 if gated else 1
    biases = 3 * hidden + inputs * width if bias else 0
    split = 4 * hidden * hidden + (inputs + 1) * hidden * width + biases
    return layers * split, layers * (norm_vectors + 2 * bias) * hidden
