"""MLPs and experts. Ranks divide the inner width, so every rank has a part of every expert."""

from collections.abc import Iterable
from operator import itemgetter

import torch
from torch import Tensor

from kvdash_inference.capacity import layers
from kvdash_inference.capacity.config import Config
from kvdash_inference.errors import InputError
from kvdash_inference.models.quantised import StoredMatrix
from kvdash_inference.models.shard import Shard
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
    return _feedforward(map(weights.pack, _read_share(weights, spec, hidden_size)), activation)


def experts(weights: Weights, spec: layers.Experts, hidden_size: int, activation: Activation) -> Feedforward:
    """From one set of tensors for each expert, as published, or from transformers' stacks."""
    if weights.has_matrix("gate_up_proj"):
        gate_and_up = weights.projection("gate_up_proj", 2 * spec.width, hidden_size, stack=(spec.count,))
        down = weights.projection("down_proj", hidden_size, spec.width, stack=(spec.count,))
        return fused(weights, gate_and_up, down, activation)
    each = layers.Mlp(spec.width, spec.gated)
    shares = (_read_share(weights / expert, each, hidden_size) for expert in range(spec.count))
    return _stacked(weights, shares, activation)


def fused(weights: Weights, gate_and_up: Projection, down: Projection, activation: Activation) -> Feedforward:
    """From a gate stored above its up projection, for one MLP or a stack of experts."""

    def share(gate_and_up: Projection, down: Projection) -> list[Projection]:
        width = down.shape[1]
        gate, up = (gate_and_up.pick(itemgetter(half)) for half in (slice(width), slice(width, None)))
        return _share(weights.shard, down, up, gate)

    if len(down.shape) == 2:
        return _feedforward(map(weights.pack, share(gate_and_up, down)), activation)
    picks = map(itemgetter, range(down.shape[0]))
    return _stacked(weights, (share(gate_and_up.pick(expert), down.pick(expert)) for expert in picks), activation)


def router_logits(weights: Weights, module: str, spec: layers.Experts, hidden_size: int) -> Linear:
    weight = weights.matrix(module, spec.count, hidden_size)
    return weights.pack_unquantised(weight, torch.float32 if spec.float32_router else None)


def grouped_experts(
    weights: Weights, spec: layers.Experts, norm: Norm, activation: Activation, config: Config
) -> ops.FusedMoe:
    """DeepSeek's arrangement, which others have taken over with its names."""
    hidden_size, gate = len(norm.weight), weights / "gate"
    groups, top_groups = _expert_groups(spec, config)
    router = Router(
        router_logits(weights, "gate", spec, hidden_size),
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


def _read_share(weights: Weights, spec: layers.Mlp, hidden_size: int) -> list[Projection]:
    names = ("up_proj", "gate_proj") if spec.gated else ("up_proj",)
    widening = [weights.projection(name, spec.width, hidden_size, spec.bias) for name in names]
    return _share(weights.shard, weights.projection("down_proj", hidden_size, spec.width, spec.bias), *widening)


def _share(shard: Shard, down: Projection, *widening: Projection) -> list[Projection]:
    """This rank's channels of each. With act-order they are sorted into the groups of `down`, once and for all."""
    channels: slice | Tensor = shard.span(down.shape[1])
    if isinstance(down.weight, StoredMatrix) and (down.weight.groups.diff() < 0).any():
        channels = down.weight.groups.argsort(stable=True)[channels]
    return [down.share_of_inputs(shard, channels), *(each.pick(itemgetter(channels)) for each in widening)]


def _stacked(weights: Weights, shares: Iterable[list[Projection]], activation: Activation) -> Feedforward:
    # Each share is copied at once, which lets go of the rest of its expert.
    copies = [list(map(weights.copy, share)) for share in shares]
    return _feedforward(map(weights.pack_stack, zip(*copies, strict=True)), activation)


def _feedforward(matrices: Iterable[Linear], activation: Activation) -> Feedforward:
    down, up, *gate = matrices
    return Feedforward(up, down, gate[0] if gate else None, activation)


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
