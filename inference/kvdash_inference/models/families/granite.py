"""Granite 4 H: Mamba-2 with a little attention, fused MLP tensors, and several multipliers."""

from dataclasses import replace

from kvdash_inference.capacity import layers
from kvdash_inference.models import feedforward, recurrent
from kvdash_inference.models.decoder import Decoder
from kvdash_inference.models.weights import Weights
from kvdash_kernels import ops
from kvdash_kernels.weights import Feedforward, Norm, Router


class GraniteHybrid(Decoder):
    def embed(self) -> ops.Embed:
        return replace(super().embed(), scale=self.config.number("embedding_multiplier", default=1))

    def logits(self) -> ops.Logits:
        return replace(super().logits(), scale=1 / self.config.number("logits_scaling", default=1))

    def add(self, sublayer: ops.Op, norm: Norm | None = None, scale: float = 1.0) -> list[ops.Op]:
        return super().add(sublayer, norm, scale * self.config.number("residual_multiplier", default=1))

    def mixer(self, weights: Weights, index: int, norm: Norm) -> ops.Op:
        if isinstance(spec := self.shape.layers[index].mixer, layers.Mamba2):
            bias, state = self.config.flag("mamba_proj_bias"), self.stage.states[index]
            return recurrent.mamba2(weights / "mamba", spec, norm, state, bias, self.config)
        rotary = self.rotary if self.config.text("position_embedding_type") == "rope" else None
        scale = self.config.number("attention_multiplier", default=1)
        return self.attention(weights / "self_attn", index, norm, rotary, scale)

    def feed_forward(self, weights: Weights, index: int, norm: Norm) -> ops.Op:
        spec = self.shape.layers[index].feed_forward
        assert spec is not None
        if isinstance(spec, layers.Mlp):
            return ops.FusedMlp(norm, self._fused(weights / "shared_mlp", spec.width))
        routed = weights / "block_sparse_moe"
        logits = feedforward.router_logits(routed, "router.layer", spec, self.shape.hidden_size)
        experts = self._fused(routed, spec.width, spec.count)
        shared = self._fused(weights / "shared_mlp", spec.shared_width) if spec.shared_width else None
        return ops.FusedMoe(norm, Router(logits, spec.active, normalise=True), experts, shared)

    def _fused(self, weights: Weights, width: int, *stack: int) -> Feedforward:
        gate_and_up = weights.projection("input_linear", 2 * width, self.shape.hidden_size, stack=stack)
        down = weights.projection("output_linear", self.shape.hidden_size, width, stack=stack)
        return feedforward.fused(weights, gate_and_up, down, self.activation)
