"""The names of a checkpoint's linear modules, and which of them it stores quantised."""

from collections.abc import Iterable

QUANTISED_TENSORS = ("qweight", "weight_packed", "weight_scale", "weight_scale_inv")
"""A module is quantised if it has one of these."""

_ROUTED = {"experts", "block_sparse_moe"}
_KINDS = {
    **dict.fromkeys(("gate_proj", "gate_up_proj", "input_linear"), "up_proj"),
    "output_linear": "down_proj",
}
_STACKS = ("experts.gate_up_proj", "experts.down_proj")


def module_kind(path: str) -> str:
    """What a module is within its layer, such as `o_proj` or `experts.down_proj`. A gate is an `up_proj`."""
    *parents, name = path.split(".")
    return ("" if _ROUTED.isdisjoint(parents) else "experts.") + _KINDS.get(name, name)


def as_module_tensor(name: str) -> str:
    """transformers' stacks of experts are tensors, not modules. This names them as modules' tensors."""
    stack = name.removesuffix("_scale_inv")
    return f"{stack}.weight{name.removeprefix(stack)}" if stack.endswith(_STACKS) else name


def quantised_kinds(tensor_names: Iterable[str]) -> tuple[str, ...]:
    """The kinds of which every module is quantised."""
    quantised, weighted = set(), set()
    for name in tensor_names:
        path, _, tensor = as_module_tensor(name).rpartition(".")
        if tensor in QUANTISED_TENSORS:
            quantised.add(path)
        elif tensor == "weight":
            weighted.add(path)
    return tuple(sorted(set(map(module_kind, quantised)) - set(map(module_kind, weighted - quantised))))
