"""Remedies: changes that were checked to reach a goal, even at the low end of an estimate."""

from kvdash_inference.advice.remedies.generator import find_remedies
from kvdash_inference.advice.remedies.goal import Goal

__all__ = ["Goal", "find_remedies"]
