"""Rotary position frequencies, for each way that a config may stretch them."""

import math
from collections.abc import Callable, Mapping
from typing import Any

import torch

from kvdash_inference.errors import InputError

Parameters = Mapping[str, Any]


def rope_parameters(config: Parameters, max_positions: int) -> dict[str, Any]:
    """One dictionary from either spelling: `rope_parameters`, or the older `rope_theta` and `rope_scaling`."""
    given = config.get("rope_scaling") or config.get("rope_parameters") or {}
    return {
        "rope_type": given.get("type", "default"),
        "rope_theta": config.get("rope_theta", 10_000.0),
        "original_max_position_embeddings": max_positions,
        **{name: value for name, value in given.items() if value is not None},
    }


def frequencies(parameters: Parameters, rotary_dim: int) -> tuple[torch.Tensor, float]:
    """The angle that each rotated pair turns by for a token, and the factor on its cosine and sine."""
    kind = parameters["rope_type"]
    if kind not in _STRETCHES:
        raise InputError(f"The engine cannot run rope type {kind!r}; it runs {', '.join(_STRETCHES)}.", field="model")
    try:
        plain = 1.0 / parameters["rope_theta"] ** (torch.arange(0, rotary_dim, 2, dtype=torch.float32) / rotary_dim)
        return _STRETCHES[kind](plain, parameters)
    except KeyError as missing:
        raise InputError(f"The config's {kind} rope scaling lacks {missing}.", field="model") from None
    except (TypeError, ValueError, ZeroDivisionError):
        raise InputError(
            f"The config's rope parameters must be positive numbers: {parameters}.", field="model"
        ) from None


def yarn_gain(factor: float, strength: float = 1.0) -> float:
    return 1.0 + 0.1 * strength * math.log(max(factor, 1.0))


def _llama3(plain: torch.Tensor, parameters: Parameters) -> tuple[torch.Tensor, float]:
    turns = plain * parameters["original_max_position_embeddings"] / math.tau
    low, high = parameters["low_freq_factor"], parameters["high_freq_factor"]
    kept = ((turns - low) / max(high - low, 1e-6)).clamp(0, 1)
    return torch.lerp(plain / parameters["factor"], plain, kept), 1.0


def _yarn(plain: torch.Tensor, parameters: Parameters) -> tuple[torch.Tensor, float]:
    pairs, factor = len(plain), parameters["factor"]

    def pair_that_makes(turns: float) -> float:
        wavelength = parameters["original_max_position_embeddings"] / turns
        return pairs * math.log(wavelength / math.tau, parameters["rope_theta"])

    first, last = pair_that_makes(parameters.get("beta_fast", 32)), pair_that_makes(parameters.get("beta_slow", 1))
    if parameters.get("truncate", True):
        first, last = math.floor(first), math.ceil(last)
    first, last = max(first, 0), min(last, 2 * pairs - 1)
    stretched = ((torch.arange(pairs) - first) / (last - first or 1e-3)).clamp(0, 1)

    gain = yarn_gain(factor)
    if parameters.get("mscale") and parameters.get("mscale_all_dim"):
        gain = yarn_gain(factor, parameters["mscale"]) / yarn_gain(factor, parameters["mscale_all_dim"])
    return torch.lerp(plain, plain / factor, stretched), parameters.get("attention_factor", gain)


_STRETCHES: dict[str, Callable[[torch.Tensor, Parameters], tuple[torch.Tensor, float]]] = {
    "default": lambda plain, _: (plain, 1.0),
    "linear": lambda plain, parameters: (plain / parameters["factor"], 1.0),
    "llama3": _llama3,
    "yarn": _yarn,
}
