"""Gemma 2 and 3, which normalise a branch's output as well as its input."""

from dataclasses import replace
from functools import cached_property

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

    def mixer(self, weights: Weights, index: int, norm: Norm) -> ops.Attention:
        scale = self.config.number("query_pre_attn_scalar", default=256) ** -0.5
        soft_cap = self.config.number("attn_logit_softcapping", default=0) or None
        return self.attention(weights / "self_attn", index, norm, self.rotary, scale, soft_cap)

    def logits(self) -> ops.Logits:
        return replace(super().logits(), soft_cap=self.config.number("final_logit_softcapping", default=0) or None)


class Gemma3(Gemma2):
    """Window layers have a rotation of their own, and attention is not capped."""

    defaults = {**Gemma2.defaults, "final_logit_softcapping": None}

    def mixer(self, weights: Weights, index: int, norm: Norm) -> ops.Attention:
        op = super().mixer(weights, index, norm)
        return replace(op, rotary=self.window_rotary if op.window_tokens else op.rotary, soft_cap=None)

    @cached_property
    def rotary(self) -> Rotary:
        given = self.config.section("rope_parameters").section("full_attention").values
        scaled = {**given, **self.config.section("rope_scaling").values}
        return self.rotary_of({"rope_theta": self.config.values.get("rope_theta", 1e6), "rope_parameters": scaled})

    @cached_property
    def window_rotary(self) -> Rotary:
        given = self.config.section("rope_parameters").section("sliding_attention").values
        theta = self.config.number("rope_local_base_freq", default=1e4)
        return self.rotary_of({"rope_theta": theta, "rope_parameters": given})
