"""Rotary position frequencies, for each way that a config may scale them."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from kvdash_inference.capacity.config import Config

_LARGEST_THETA = 1e30


def rope_parameters(config: Config, max_positions: int) -> Config:
    """From either spelling: `rope_parameters`, or the older `rope_theta` and `rope_scaling`."""
    defaults = {
        "rope_theta": config.values.get("rope_theta", 10_000),
        "original_max_position_embeddings": max_positions,
    }
    return config.section("rope_scaling", "rope_parameters").over(defaults)


def frequencies(parameters: Config, rotary_dim: int) -> tuple[Tensor, float]:
    """The angle of each rotated pair for one token, and the factor on its cosine and sine."""
    kind = parameters.text("rope_type", "type") or "default"
    if kind not in ROPE_SCALINGS:
        raise parameters.invalid("rope_type", f"one of {', '.join(ROPE_SCALINGS)}")
    plain = 1.0 / _theta(parameters) ** (torch.arange(0, rotary_dim, 2, dtype=torch.float32) / rotary_dim)
    return ROPE_SCALINGS[kind](plain, parameters)


def yarn_gain(parameters: Config, strength: float = 1.0) -> float:
    return 1.0 + 0.1 * strength * math.log(max(_factor(parameters), 1.0)) if strength else 1.0


def yarn_strength(parameters: Config, key: str) -> float:
    """0 where the config has none, which DeepSeek's configs may also write as 0."""
    return parameters.number(key, default=0) if parameters.values.get(key) else 0


def _theta(parameters: Config) -> float:
    if (theta := parameters.number("rope_theta", default=0, most=_LARGEST_THETA)) <= 1:
        raise parameters.invalid("rope_theta", "a number above 1")
    return theta


def _factor(parameters: Config) -> float:
    if not (factor := parameters.number("factor", default=0)):
        raise parameters.invalid("factor", "a positive number")
    return factor


def _llama3(plain: Tensor, parameters: Config) -> tuple[Tensor, float]:
    turns = plain * parameters.size("original_max_position_embeddings") / math.tau
    low = parameters.number("low_freq_factor", default=1)
    high = parameters.number("high_freq_factor", default=4)
    kept = ((turns - low) / max(high - low, 1e-6)).clamp(0, 1)
    return torch.lerp(plain / _factor(parameters), plain, kept), 1.0


def _yarn(plain: Tensor, parameters: Config) -> tuple[Tensor, float]:
    pairs = len(plain)

    def pair_that_makes(turns: float) -> float:
        wavelength = parameters.size("original_max_position_embeddings") / turns
        return pairs * math.log(wavelength / math.tau, _theta(parameters))

    first = pair_that_makes(parameters.number("beta_fast", default=32))
    last = pair_that_makes(parameters.number("beta_slow", default=1))
    if parameters.over({"truncate": True}).flag("truncate"):
        first, last = math.floor(first), math.ceil(last)
    first, last = max(first, 0), min(last, 2 * pairs - 1)
    interpolated = ((torch.arange(pairs) - first) / (last - first or 1e-3)).clamp(0, 1)

    own, overall = yarn_strength(parameters, "mscale"), yarn_strength(parameters, "mscale_all_dim")
    gain = yarn_gain(parameters)
    if own and overall:
        gain = yarn_gain(parameters, own) / yarn_gain(parameters, overall)
    scaled = torch.lerp(plain, plain / _factor(parameters), interpolated)
    return scaled, parameters.number("attention_factor", default=gain)


ROPE_SCALINGS: dict[str, Callable[[Tensor, Config], tuple[Tensor, float]]] = {
    "default": lambda plain, _: (plain, 1.0),
    "linear": lambda plain, parameters: (plain / _factor(parameters), 1.0),
    "llama3": _llama3,
    "yarn": _yarn,
}
