"""MLPs and experts. Ranks divide the inner width, so every rank has a part of every expert."""

from functools import partial

import torch
from torch import Tensor

from kvdash_inference.capacity import layers
from kvdash_inference.capacity.config import Config
from kvdash_inference.errors import InputError
from kvdash_inference.models.weights import Projection, Weights
from kvdash_kernels import ops
from kvdash_kernels.weights import Activation, Feedforward, Linear, Norm, Router

_ACTIVATIONS: dict[str, Activation] = {
    "silu": "silu",
    "swish": "silu",
    "gelu_pytorch_tanh": "gelu_tanh",
    "gelu_new": "gelu_tanh",
    "relu2": "relu2",
}


def activation_named(name: str) -> Activation:
    if name not in _ACTIVATIONS:
        known = ", ".join(_ACTIVATIONS)
        raise InputError(f"The engine cannot run the activation {name!r}; it runs {known}.", field="model")
    return _ACTIVATIONS[name]


def mlp(weights: Weights, spec: layers.Mlp, hidden_size: int, activation: Activation) -> Feedforward:
    def widening(name: str) -> Linear:
        projection = weights.projection(name, spec.width, hidden_size, spec.bias)
        return weights.pack(projection.pick(weights.shard.of))

    down = weights.projection("down_proj", hidden_size, spec.width, spec.bias)
    gate = widening("gate_proj") if spec.gated else None
    return Feedforward(widening("up_proj"), weights.pack_by_inputs(down), gate, activation)


def experts(weights: Weights, spec: layers.Experts, hidden_size: int, activation: Activation) -> Feedforward:
    """From one set of tensors for each expert, as published, or from transformers' stacks."""
    if weights.has("gate_up_proj"):
        gate_and_up = weights.read("gate_up_proj", spec.count, 2 * spec.width, hidden_size)
        downs = weights.read("down_proj", spec.count, hidden_size, spec.width)
        return fused(weights, gate_and_up, downs, activation)

    def stack(name: str, shape: tuple[int, int], divided_dim: int) -> Linear:
        each = (weights.read(f"{expert}.{name}.weight", *shape) for expert in range(spec.count))
        shares = [weights.shard.of(weight, divided_dim) for weight in each]
        return weights.pack(Projection(torch.stack(shares)))

    widening = partial(stack, shape=(spec.width, hidden_size), divided_dim=0)
    down = stack("down_proj", (hidden_size, spec.width), 1)
    gate = widening("gate_proj") if spec.gated else None
    return Feedforward(widening("up_proj"), down, gate, activation)


def fused(weights: Weights, gate_and_up: Tensor, down: Tensor, activation: Activation) -> Feedforward:
    """From a gate stored above its up projection, for one MLP or a stack of experts."""
    gate, up = (weights.pack(Projection(weights.shard.of(half, -2))) for half in gate_and_up.chunk(2, -2))
    return Feedforward(up, weights.pack_by_inputs(Projection(down)), gate, activation)


def router_logits(weights: Weights, spec: layers.Experts, hidden_size: int) -> Linear:
    weight = weights.read("weight", spec.count, hidden_size)
    return weights.pack_unquantised(weight, torch.float32 if spec.float32_router else None)


def grouped_experts(
    weights: Weights, spec: layers.Experts, norm: Norm, activation: Activation, config: Config
) -> ops.FusedMoe:
    """DeepSeek's arrangement, which others have taken over with its names."""
    hidden_size, gate = len(norm.weight), weights / "gate"
    groups, top_groups = _expert_groups(spec, config)
    router = Router(
        router_logits(gate, spec, hidden_size),
        spec.active,
        scoring="sigmoid" if spec.score_bias else "softmax",
        normalise=config.flag("norm_topk_prob"),
        scale=config.number("routed_scaling_factor", default=1),
        bias=gate.vector(gate.read("e_score_correction_bias", spec.count)) if spec.score_bias else None,
        groups=groups,
        top_groups=top_groups,
    )
    shared_spec = layers.Mlp(spec.shared_width, spec.gated, config.flag("mlp_bias"))
    shared = mlp(weights / "shared_experts", shared_spec, hidden_size, activation) if spec.shared_width else None
    return ops.FusedMoe(norm, router, experts(weights / "experts", spec, hidden_size, activation), shared)


def _expert_groups(spec: layers.Experts, config: Config) -> tuple[int, int]:
    """How many groups the experts form, and from how many of them a token picks."""
    groups = config.optional_size("n_group") or 1
    top_groups = min(groups, config.optional_size("topk_group") or groups)
    if top_groups == groups:
        return 1, 1
    # Under sigmoid scoring a group is worth its best two experts.
    if spec.count % groups or (spec.score_bias and groups == spec.count):
        raise config.invalid("n_group", f"a number of equal groups of the {spec.count} experts")
    if top_groups * spec.count // groups < spec.active:
        raise config.invalid("topk_group", f"enough groups for a token's {spec.active} experts")
    return groups, top_groups
