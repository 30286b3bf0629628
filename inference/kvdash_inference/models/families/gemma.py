"""Gemma 2 and 3, which normalise a sublayer's output as well as its input."""

from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any

from kvdash_inference.capacity.config import Config
from kvdash_inference.models.decoder import Decoder
from kvdash_inference.models.weights import Weights
from kvdash_kernels import ops
from kvdash_kernels.weights import Norm, Rotary


class Gemma2(Decoder):
    defaults = {
        "hidden_activation": "gelu_pytorch_tanh",
        "attn_logit_softcapping": 50.0,
        "final_logit_softcapping": 30.0,
    }
    activation_key = "hidden_activation"
    norm_offset = 1.0

    def embed(self) -> ops.Embed:
        return replace(super().embed(), scale=self.shape.hidden_size**0.5)

    def layer(self, weights: Weights, index: int) -> list[ops.Op]:
        attention = self.mixer(weights, index, self.norm(weights, "input_layernorm"))
        mlp = self.feed_forward(weights, index, self.norm(weights, "pre_feedforward_layernorm"))
        return [
            *self.add(attention, self.norm(weights, "post_attention_layernorm")),
            *self.add(mlp, self.norm(weights, "post_feedforward_layernorm")),
        ]

    def mixer(self, weights: Weights, index: int, norm: Norm) -> ops.PagedAttention:
        if self.config.flag("use_bidirectional_attention"):
            raise self.config.invalid("use_bidirectional_attention", "false in a model that generates text")
        scale = self.config.number("query_pre_attn_scalar", default=256) ** -0.5
        soft_cap = self.config.number("attn_logit_softcapping", default=0) or None
        return self.attention(weights / "self_attn", index, norm, self.rotary, scale, soft_cap)

    def logits(self) -> ops.Logits:
        soft_cap = self.config.number("final_logit_softcapping", default=0) or None
        return replace(super().logits(), soft_cap=soft_cap)


class Gemma3(Gemma2):
    """Window layers have a rotation of their own, and attention is not capped."""

    defaults = {**Gemma2.defaults, "final_logit_softcapping": None}

    def mixer(self, weights: Weights, index: int, norm: Norm) -> ops.PagedAttention:
        op = super().mixer(weights, index, norm)
        return replace(op, rotary=self.window_rotary if op.window_tokens else op.rotary, soft_cap=None)

    @cached_property
    def rotary(self) -> Rotary:
        scaling = self.config.section("rope_scaling").values
        return self._rotary_for("full_attention", self.config.values.get("rope_theta", 1e6), scaling)

    @cached_property
    def window_rotary(self) -> Rotary:
        theta = self.config.values.get("rope_local_base_freq", 1e4)
        return self._rotary_for("sliding_attention", theta, {})

    def _rotary_for(self, layer_type: str, theta: object, scaling: Mapping[str, Any]) -> Rotary:
        own = self.config.section("rope_parameters").section(layer_type)
        defaults = {**self.rope_parameters.defaults, "rope_theta": theta}
        return self.rotary_of(Config({**own.values, **scaling}, defaults, own.path))
