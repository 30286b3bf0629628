"""A model's shape: all that memory depends on, and nothing else."""

from dataclasses import dataclass, fields
from functools import cached_property

from kvdash_inference.capacity.layers import (
    Attention,
    CompressedAttention,
    Experts,
    LatentAttention,
    Layer,
    Mixer,
    StateMixer,
    TokenMixer,
)


@dataclass(frozen=True)
class Rope:
    dim: int
    """The rotated part of a head."""
    kind: str = "default"
    factor: float = 1.0
    original_positions: int = 0
    stretches: bool = False
    """Whether `factor` multiplies the config's positions. Most kinds have it counted in already."""
    multimodal: bool = False
    """Whether positions have an image's axes too (M-RoPE)."""
    tables: int = 1
    """Two where local layers rotate at another base; the second is never scaled."""


@dataclass(frozen=True)
class Quantization:
    """How matrices are stored. A scale covers `group_rows` by `group_columns` weights; 0 is all."""

    method: str
    bits: int
    group_rows: int = 1
    group_columns: int = 0
    scale_bits: int = 32
    """For each group, its zero point included."""
    index_bytes: int = 0
    """For each input column, where the order of columns is stored."""
    skipped: tuple[str, ...] = ("head", "router")
    """The roles of matrices that stay unquantised: see `capacity.tensors.Role`."""
    skipped_in_layers: tuple[tuple[int, str], ...] = ()
    skipped_in_mtp: tuple[str, ...] = ()
    in_eight_bits: tuple[str, ...] = ()
    """In a checkpoint of mixed precision, the roles that are kept in FP8."""
    is_asymmetric: bool = False
    """Whether the config asks for zero points. AWQ always has them."""
    has_act_order: bool = False
    """Whether a group's inputs may be scattered over the row."""
    variants: tuple[tuple[str, str], ...] = ()
    """See `capacity.quantization_variants`."""


@dataclass(frozen=True)
class Tower:
    """The vision encoder and its projector. It holds weights, and no cache."""

    hidden_size: int
    mlp_width: int
    layers: int
    heads: int
    patches: int
    image_tokens: int
    """The patches of the largest image, and the tokens that it becomes."""
    patch_elements: int
    split_elements: int
    copied_elements: int
    """Elements that tensor parallelism divides among the ranks, and those that every rank holds."""


@dataclass(frozen=True)
class Stored:
    """Tensors as safetensors headers list them. Only floats are converted at load."""

    float_elements: int
    packed_bytes: int
    quantised_kinds: tuple[str, ...] | None = None
    """Of a quantised checkpoint: see `capacity.modules`."""


@dataclass(frozen=True, eq=False)
class ModelShape:
    family: str
    hidden_size: int
    vocab_size: int
    layers: tuple[Layer, ...]
    max_positions: int
    rope: Rope | None = None
    stated_max_len: int = 0
    """The config's `model_max_length`, which vLLM takes over `max_positions`."""
    tied_embeddings: bool = False
    final_norm_vectors: int = 1
    learned_positions: bool = False
    head_bias: bool = False
    side_vocab_size: int = 0
    """Of the layers' own embeddings: see `Layer.side_width`."""
    tower: Tower | None = None
    dtype: str | None = None
    quantization: Quantization | None = None
    kv_cache_dtype: str | None = None
    """`fp8` where the checkpoint asks for such a cache."""
    sidecar_kv_cache_dtype: str | None = None
    """The same where only `hf_quant_config.json` asks, and the config has a scheme of its own."""
    state_dtype: str | None = None
    """What the config asks recurrent state to be kept in."""
    stored_layers: tuple[Stored, ...] = ()
    stored_rest: Stored | None = None
    """Each layer's tensors and all the others, where the checkpoint's headers were read."""
    assumed: tuple[str, ...] = ()
    """Main dimensions that were left to the family's defaults, which real configs never do."""
    architecture: str | None = None
    """The first of the config's `architectures`, by which engines pick their model class."""
    mtp_layers: tuple[Layer, ...] = ()
    """Of the checkpoint's heads for multi-token prediction, which only speculation loads."""
    draft_vocab_size: int = 0
    """Of an EAGLE-3 head that has an output layer of its own."""

    def __hash__(self) -> int:
        return hash(self._fingerprint)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, ModelShape) and self._fingerprint == other._fingerprint

    @cached_property
    def _fingerprint(self) -> str:
        """Shapes are the keys of hot caches, so comparing them must not walk the layers."""
        others = [getattr(self, field.name) for field in fields(self) if field.name != "layers"]
        return repr((others, self.distinct_layers, self.layer_order))

    @cached_property
    def max_model_len(self) -> int:
        """The model's own limit."""
        stretch = self.rope.factor if self.rope and self.rope.stretches else 1
        return int(self.max_positions * stretch)

    @cached_property
    def distinct_layers(self) -> tuple[Layer, ...]:
        return tuple(dict.fromkeys(self.layers))

    @cached_property
    def layer_order(self) -> tuple[int, ...]:
        """Each layer's place among the distinct ones."""
        places = {layer: place for place, layer in enumerate(self.distinct_layers)}
        return tuple(places[layer] for layer in self.layers)

    @cached_property
    def mixers(self) -> tuple[Mixer, ...]:
        """The distinct mixers, in order of first use."""
        return tuple(dict.fromkeys(layer.mixer for layer in self.distinct_layers if layer.mixer))

    @cached_property
    def most_kv_heads(self) -> int:
        """In any layer. Latent attention has one."""
        return max((mixer.kv_heads for mixer in self.mixers if isinstance(mixer, Attention)), default=1)

    @cached_property
    def has_state(self) -> bool:
        return any(isinstance(mixer, StateMixer) for mixer in self.mixers)

    @cached_property
    def has_narrow_values(self) -> bool:
        """Whether some layer's values are narrower than its keys."""
        return any(isinstance(mixer, Attention) and mixer.value_dim for mixer in self.mixers)

    @cached_property
    def has_latent(self) -> bool:
        return any(isinstance(mixer, LatentAttention) for mixer in self.mixers)

    @cached_property
    def has_compression(self) -> bool:
        return any(isinstance(mixer, CompressedAttention) for mixer in self.mixers)

    @cached_property
    def is_sparse(self) -> bool:
        """Whether attention reads only the tokens that an indexer picks."""
        return any(isinstance(mixer, TokenMixer) and mixer.top_tokens for mixer in self.mixers)

    @cached_property
    def has_experts(self) -> bool:
        return any(isinstance(layer.feed_forward, Experts) for layer in self.distinct_layers)

    @property
    def window_tokens(self) -> int:
        """The widest attention window; 0 if no layer has one."""
        windows = (mixer.window_tokens for mixer in self.mixers if isinstance(mixer, TokenMixer))
        return max(windows, default=0)
