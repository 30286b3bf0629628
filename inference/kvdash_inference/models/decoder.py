"""The pre-norm decoder that every family is a variation on.

Sizes, biases, windows and the kind of each layer come from the `ModelShape` that the check used. A
family adds what memory does not depend on: tensor names, constants, and how its parts are wired.
"""

from collections.abc import Mapping
from functools import cached_property
from typing import Any, ClassVar

import torch

from kvdash_inference.capacity import layers
from kvdash_inference.capacity.config import Config
from kvdash_inference.capacity.shape import ModelShape
from kvdash_inference.engines.kvdash.layout import Stage
from kvdash_inference.models import attention, feedforward, rope
from kvdash_inference.models.weights import Weights
from kvdash_kernels import ops
from kvdash_kernels.paging import Region
from kvdash_kernels.weights import Activation, Linear, Norm, Rotary


class Decoder:
    defaults: ClassVar[Mapping[str, Any]] = {}
    """For what a config leaves out."""
    embedding_name = "embed_tokens"
    final_norm_name = "norm"
    activation_key = "hidden_act"
    eps_key = "rms_norm_eps"
    norm_offset = 0.0
    """1 where a norm scales by `1 + weight`."""

    def __init__(
        self, config: Mapping[str, Any], shape: ModelShape, weights: Weights, stage: Stage, cache_dtype: torch.dtype
    ) -> None:
        self.config = Config(config, {"hidden_act": "silu", **self.defaults})
        self.shape = shape
        self.weights = weights
        self.stage = stage
        self.cache_dtype = cache_dtype

    def embed(self) -> ops.Embed:
        first_token = self.weights.shard.first_of(self.shape.vocab_size)
        return ops.Embed(self._embedding, first_token=first_token)

    def layer(self, weights: Weights, index: int) -> list[ops.Op]:
        mixer = self.mixer(weights, index, self.norm(weights, "input_layernorm"))
        mlp = self.feed_forward(weights, index, self.norm(weights, "post_attention_layernorm"))
        return [*self.add(mixer), *self.add(mlp)]

    def logits(self) -> ops.Logits:
        head = self._embedding if self._is_tied() else self._table("lm_head")
        norm = self.norm(self.weights, self.final_norm_name)
        for part in (self.final_norm_name, "lm_head.bias"):
            self.weights.checkpoint.require_all_read(part)
        return ops.Logits(norm, head)

    def mixer(self, weights: Weights, index: int, norm: Norm) -> ops.Op:
        return self.attention(weights / "self_attn", index, norm, self.rotary)

    def feed_forward(self, weights: Weights, index: int, norm: Norm) -> ops.Op:
        return self.mlp_or_experts(weights / "mlp", index, norm)

    def attention(
        self,
        weights: Weights,
        index: int,
        norm: Norm,
        rotary: Rotary | None,
        scale: float | None = None,
        soft_cap: float | None = None,
    ) -> ops.PagedAttention:
        spec = self.shape.layers[index].mixer
        assert isinstance(spec, layers.Attention)
        scale = scale or spec.head_dim**-0.5
        return attention.attention(weights, spec, norm, self.cache(index), rotary, scale, soft_cap, self.norm_offset)

    def mlp_or_experts(self, weights: Weights, index: int, norm: Norm) -> ops.Op:
        spec = self.shape.layers[index].feed_forward
        assert spec is not None
        if isinstance(spec, layers.Experts):
            return self.experts(weights, spec, norm)
        return ops.FusedMlp(norm, feedforward.mlp(weights, spec, self.shape.hidden_size, self.activation))

    def experts(self, weights: Weights, spec: layers.Experts, norm: Norm) -> ops.FusedMoe:
        raise NotImplementedError(f"{type(self).__name__} has no experts")

    def add(self, sublayer: ops.Op, norm: Norm | None = None, scale: float = 1.0) -> list[ops.Op]:
        """A sublayer, summed over the ranks and added to the hidden state."""
        return [sublayer, *self.weights.shard.sum_update(), ops.Add(norm, scale)]

    def norm(self, weights: Weights, name: str) -> Norm:
        eps = self.config.number(self.eps_key, default=1e-6)
        return weights.norm(name, self.shape.hidden_size, eps, self.norm_offset)

    def cache(self, index: int) -> Region:
        page = self.stage.pages[index]
        return Region(page.group, page.slot * self.stage.page_bytes, self.cache_dtype)

    @cached_property
    def rotary(self) -> Rotary:
        return self.rotary_of(self.rope_parameters)

    @property
    def rope_parameters(self) -> Config:
        return rope.rope_parameters(self.config, self.shape.max_positions)

    def rotary_of(self, parameters: Config, interleaved: bool = False) -> Rotary:
        assert self.shape.rope is not None
        frequencies, gain = rope.frequencies(parameters, self.shape.rope.dim)
        return Rotary(self.weights.vector(frequencies), gain, interleaved)

    @property
    def activation(self) -> Activation:
        return feedforward.activation_named(self.config.text(self.activation_key))

    @cached_property
    def _embedding(self) -> Linear:
        # Of two tied tables, a checkpoint may keep either.
        has, name = self.weights.has_matrix, self.embedding_name
        only_head = has("lm_head") and not has(name)
        return self._table("lm_head" if only_head and self.shape.tied_embeddings else name)

    def _is_tied(self) -> bool:
        """As in transformers, a stored output layer of its own wins over a config that ties it."""
        names = "lm_head", self.embedding_name
        are_plain = all(self.weights.has_matrix(name) and not self.weights.is_quantised(name) for name in names)
        if self.shape.tied_embeddings and are_plain:
            return torch.equal(
                *(self.weights.matrix(name, self.shape.vocab_size, self.shape.hidden_size) for name in names)
            )
        return self.shape.tied_embeddings

    def _table(self, name: str) -> Linear:
        table = self.weights.projection(name, self.shape.vocab_size, self.shape.hidden_size)
        return self.weights.pack(table.pick(self.weights.shard.of))
