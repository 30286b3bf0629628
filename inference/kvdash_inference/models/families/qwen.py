"""Qwen 3 with experts, and Qwen3-Next, which also makes most layers gated delta nets."""

from dataclasses import replace

from kvdash_inference.capacity import layers
from kvdash_inference.models import feedforward, recurrent
from kvdash_inference.models.decoder import Decoder
from kvdash_inference.models.weights import Weights
from kvdash_kernels import ops
from kvdash_kernels.weights import Norm, Router


class Qwen3Moe(Decoder):
    def experts(self, weights: Weights, spec: layers.Experts, norm: Norm) -> ops.FusedMoe:
        hidden_size, normalise = self.shape.hidden_size, self.config.flag("norm_topk_prob")
        logits = feedforward.router_logits(weights, "gate", spec, hidden_size)
        experts = feedforward.experts(weights / "experts", spec, hidden_size, self.activation)
        return ops.FusedMoe(norm, Router(logits, spec.active, normalise=normalise), experts)


class Qwen3Next(Qwen3Moe):
    defaults = {"norm_topk_prob": True}
    norm_offset = 1.0

    def mixer(self, weights: Weights, index: int, norm: Norm) -> ops.Op:
        if isinstance(spec := self.shape.layers[index].mixer, layers.DeltaNet):
            return recurrent.delta_net(weights / "linear_attn", spec, norm, self.stage.states[index])
        return super().mixer(weights, index, norm)

    def experts(self, weights: Weights, spec: layers.Experts, norm: Norm) -> ops.FusedMoe:
        hidden_size, mlp = self.shape.hidden_size, layers.Mlp(spec.shared_width)
        shared = feedforward.mlp(weights / "shared_expert", mlp, hidden_size, self.activation)
        gate = weights.pack_unquantised(weights.matrix("shared_expert_gate", 1, hidden_size))
        return replace(super().experts(weights, spec, norm), shared=shared, shared_gate=gate)
