"""The parts of a layer: a mixer, which needs cache, and a feed-forward part, which does not.

Sizes are of the whole model. Methods that take `tp` answer for one of that many tensor-parallel
ranks.
"""

from dataclasses import dataclass
from typing import ClassVar, Literal


@dataclass(frozen=True)
class Indexer:
    """Scores the context for sparse attention, against a cache of its own with one key a token."""

    heads: int
    head_dim: int


@dataclass(frozen=True)
class Attention:
    heads: int
    kv_heads: int
    head_dim: int
    kind: Literal["full", "sliding", "chunked"] = "full"
    window_tokens: int = 0
    qkv_bias: bool = False
    out_bias: bool = False
    qk_norm: Literal["none", "head", "width"] = "none"
    """Whether queries and keys are normalised: by one weight for all heads, or over their width."""
    gated: bool = False
    sinks: bool = False
    keys_are_values: bool = False
    """One matrix makes both. They are still cached apart."""
    borrows_cache: bool = False
    """It reads an earlier layer's keys and values, and has none of its own."""
    value_dim: int = 0
    """0 where values are as wide as keys."""
    top_tokens: int = 0
    """Under sparse attention, how many tokens a query reads. All of them are still cached."""
    indexer: Indexer | None = None

    def rank_kv_heads(self, tp: int) -> int:
        """Past one head a rank, heads are copied."""
        return max(1, self.kv_heads // tp)

    def token_elements(self, tp: int) -> int:
        return self.rank_kv_heads(tp) * (self.head_dim + (self.value_dim or self.head_dim))


@dataclass(frozen=True)
class LatentAttention:
    """Multi-head latent attention (MLA). Every rank caches the whole latent."""

    kind: ClassVar[Literal["latent"]] = "latent"
    window_tokens: ClassVar[int] = 0
    heads: int
    kv_rank: int
    rope_dim: int
    nope_dim: int
    value_dim: int
    q_rank: int = 0
    gated: bool = False
    top_tokens: int = 0
    """As for `Attention`. A sparse layer with no indexer reads what an earlier layer has picked."""
    indexer: Indexer | None = None

    def token_elements(self, tp: int) -> int:
        return self.kv_rank + self.rope_dim


@dataclass(frozen=True)
class CompressedAttention:
    """DeepSeek V4's. One entry is both key and value for all heads, and every rank caches it.

    It keeps an entry for each token of the window, and one for every `ratio` tokens of the whole
    context. `top_tokens` counts these compressed entries, and the indexer has a key for each.
    """

    kind: ClassVar[Literal["compressed"]] = "compressed"
    heads: int
    head_dim: int
    rope_dim: int
    q_rank: int
    out_groups: int
    out_rank: int
    window_tokens: int
    ratio: int = 0
    """0 for a layer that has only the window."""
    top_tokens: int = 0
    indexer: Indexer | None = None

    @property
    def overlap(self) -> int:
        """How many entries a token goes into. The finer, indexed compression overlaps."""
        return 2 if self.indexer else 1

    @property
    def compressed_dims(self) -> tuple[int, ...]:
        """The width of the entries that each of its compressors makes."""
        if self.indexer:
            return self.head_dim, self.indexer.head_dim
        return (self.head_dim,) if self.ratio else ()

    def token_elements(self, tp: int) -> int:
        return self.head_dim

    def conv_elements(self, tp: int) -> int:
        return 0

    def recurrent_elements(self, tp: int) -> int:
        """A compressor keeps the values and weights of the tokens that still wait for their entry."""
        return self.overlap * self.ratio * 2 * self.overlap * sum(self.compressed_dims)


@dataclass(frozen=True)
class Mamba2:
    kind: ClassVar[str] = "mamba2"
    heads: int
    head_dim: int
    groups: int
    state_dim: int
    conv_kernel: int
    conv_bias: bool = True
    chunk_tokens: int = 256

    def conv_channels(self, tp: int) -> int:
        """A lone group is copied to every rank."""
        return self.heads // tp * self.head_dim + 2 * max(1, self.groups // tp) * self.state_dim

    def conv_elements(self, tp: int) -> int:
        return (self.conv_kernel - 1) * self.conv_channels(tp)

    def recurrent_elements(self, tp: int) -> int:
        return self.heads // tp * self.head_dim * self.state_dim


@dataclass(frozen=True)
class Mamba1:
    kind: ClassVar[str] = "mamba1"
    width: int
    state_dim: int
    step_rank: int
    conv_kernel: int
    conv_bias: bool = True

    def conv_elements(self, tp: int) -> int:
        return (self.conv_kernel - 1) * (self.width // tp)

    def recurrent_elements(self, tp: int) -> int:
        return self.width // tp * self.state_dim


@dataclass(frozen=True)
class DeltaNet:
    """A gated delta net, or Kimi's delta attention (KDA), whose state is of the same shape."""

    kind: ClassVar[str] = "delta_net"
    key_heads: int
    value_heads: int
    key_dim: int
    value_dim: int
    conv_kernel: int
    decay_rank: int = 0
    """KDA decays each channel apart, by a projection of this rank. 0 is one decay a head."""
    gate_rank: int = 0
    """Of the projection to the output's gate; 0 for full rank."""

    def conv_channels(self, tp: int) -> int:
        return (2 * self.key_heads * self.key_dim + self.value_heads * self.value_dim) // tp

    def conv_elements(self, tp: int) -> int:
        return (self.conv_kernel - 1) * self.conv_channels(tp)

    def recurrent_elements(self, tp: int) -> int:
        return self.value_heads // tp * self.value_dim * self.key_dim


@dataclass(frozen=True)
class ShortConv:
    kind: ClassVar[str] = "short_conv"
    width: int
    conv_kernel: int
    bias: bool = False

    def conv_elements(self, tp: int) -> int:
        return (self.conv_kernel - 1) * (self.width // tp)

    def recurrent_elements(self, tp: int) -> int:
        return 0


@dataclass(frozen=True)
class Mlp:
    width: int
    gated: bool = True
    bias: bool = False


@dataclass(frozen=True)
class Experts:
    count: int
    active: int
    width: int
    shared_width: int = 0
    """The width of the MLP that every token also goes through."""
    latent_width: int = 0
    """Where experts work on a projection of the hidden state, its size."""
    gated: bool = True
    bias: bool = False
    shared_gate: bool = False
    score_bias: bool = False
    """A float32 bias on each expert's routing score."""
    float32_router: bool = False


TokenMixer = Attention | LatentAttention | CompressedAttention
StateMixer = Mamba2 | Mamba1 | DeltaNet | ShortConv
Mixer = TokenMixer | StateMixer


@dataclass(frozen=True)
class Layer:
    mixer: Mixer | None
    feed_forward: Mlp | Experts | None
    norm_vectors: int = 2
    """Vectors of the hidden size that the layer's norms hold, biases included."""
    side_width: int = 0
    """Where each layer looks the token up in an embedding of its own, that embedding's size."""
    other_float32: int = 0
    """Elements of further small tensors, which every rank holds."""
    starts_mtp_head: bool = False
    """It first joins the last hidden state with the next token's embedding."""

    @property
    def caching_mixer(self) -> Mixer | None:
        return None if isinstance(self.mixer, Attention) and self.mixer.borrows_cache else self.mixer
