"""Nemotron-H. A layer is one sublayer: Mamba-2, attention without rotation, an MLP or experts."""

from kvdash_inference.capacity import layers
from kvdash_inference.models import feedforward, recurrent
from kvdash_inference.models.decoder import Decoder
from kvdash_inference.models.weights import Weights
from kvdash_kernels import ops
from kvdash_kernels.weights import Norm


class NemotronH(Decoder):
    defaults = {"mlp_hidden_act": "relu2", "layer_norm_epsilon": 1e-5, "norm_topk_prob": True}
    embedding_name = "embeddings"
    final_norm_name = "norm_f"
    activation_key = "mlp_hidden_act"
    eps_key = "layer_norm_epsilon"

    def layer(self, weights: Weights, index: int) -> list[ops.Op]:
        sublayer = self.mixer if self.shape.layers[index].mixer else self.mlp_or_experts
        return self.add(sublayer(weights / "mixer", index, self.norm(weights, "norm")))

    def mixer(self, weights: Weights, index: int, norm: Norm) -> ops.Op:
        if isinstance(spec := self.shape.layers[index].mixer, layers.Mamba2):
            bias, state = self.config.flag("use_bias"), self.stage.states[index]
            return recurrent.mamba2(weights, spec, norm, state, bias, self.config)
        return self.attention(weights, index, norm, rotary=None)

    def experts(self, weights: Weights, spec: layers.Experts, norm: Norm) -> ops.FusedMoe:
        return feedforward.grouped_experts(weights, spec, norm, self.activation, self.config)
