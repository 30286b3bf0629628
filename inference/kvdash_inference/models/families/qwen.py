"""Qwen 3 with experts, and Qwen3-Next, which also makes most layers gated delta nets."""

from dataclasses import replace

from kvdash_inference.capacity import layers
from kvdash_inference.models import feedforward, recurrent
from kvdash_inference.models.decoder import Decoder
from kvdash_inference.models.weights import Weights
from kvdash_kernels import ops
from kvdash_kernels.weights import Norm, Router


class Qwen3Moe(Decoder):
    def experts(self, weights: Weights, spec: layers.Experts, norm: Norm) -> ops.Experts:
        logits = feedforward.router_logits(weights / "gate", spec, self.shape.hidden_size)
        experts = feedforward.experts(weights / "experts", spec, self.shape.hidden_size, self.activation)
        return ops.Experts(norm, Router(logits, spec.active, normalise=self.config.flag("norm_topk_prob")), experts)


class Qwen3Next(Qwen3Moe):
    defaults = {"norm_topk_prob": True}
    norm_offset = 1.0

    def mixer(self, weights: Weights, index: int, norm: Norm) -> ops.Op:
        if isinstance(spec := self.shape.layers[index].mixer, layers.DeltaNet):
            return recurrent.delta_net(weights / "linear_attn", spec, norm, self.stage.states[index])
        return super().mixer(weights, index, norm)

    def experts(self, weights: Weights, spec: layers.Experts, norm: Norm) -> ops.Experts:
        hidden_size = self.shape.hidden_size
        return replace(
            super().experts(weights, spec, norm),
            shared=feedforward.mlp(
                weights / "shared_expert", layers.Mlp(spec.shared_width), hidden_size, self.activation
            ),
            shared_gate=weights.pack_unquantised(weights.read("shared_expert_gate.weight", 1, hidden_size)),
        )
