"""DeepSeek V2 and V3: latent attention, and experts chosen by groups."""

from dataclasses import replace
from functools import cached_property

from kvdash_inference.capacity import layers
from kvdash_inference.models import attention, feedforward, rope
from kvdash_inference.models.decoder import Decoder
from kvdash_inference.models.weights import Weights
from kvdash_kernels import ops
from kvdash_kernels.weights import Norm, Rotary


class DeepseekV2(Decoder):
    defaults = {"rope_interleave": True}

    def mixer(self, weights: Weights, index: int, norm: Norm) -> ops.Op:
        spec = self.shape.layers[index].mixer
        assert isinstance(spec, layers.LatentAttention)
        strength = rope.yarn_strength(self.rope_parameters, "mscale_all_dim")
        gain = rope.yarn_gain(self.rope_parameters, strength)
        scale = gain**2 * (spec.nope_dim + spec.rope_dim) ** -0.5
        cache, bias = self.cache(index), self.config.flag("attention_bias")
        return attention.latent_attention(weights / "self_attn", spec, norm, cache, self.rotary, scale, bias)

    def experts(self, weights: Weights, spec: layers.Experts, norm: Norm) -> ops.FusedMoe:
        op = feedforward.grouped_experts(weights, spec, norm, self.activation, self.config)
        router = replace(op.router, normalise=False)
        if self.config.text("topk_method") != "group_limited_greedy":
            router = replace(router, groups=1, top_groups=1)
        return replace(op, router=router)

    @cached_property
    def rotary(self) -> Rotary:
        return self.rotary_of(self.rope_parameters, interleaved=self.config.flag("rope_interleave"))


class DeepseekV3(DeepseekV2):
    defaults = {
        **DeepseekV2.defaults,
        "routed_scaling_factor": 2.5,
        "n_group": 8,
        "topk_group": 4,
        "norm_topk_prob": True,
    }

    def experts(self, weights: Weights, spec: layers.Experts, norm: Norm) -> ops.FusedMoe:
        return feedforward.grouped_experts(weights, spec, norm, self.activation, self.config)
