"""Remedies: changes that were checked again, and reach a goal even at the low end of an estimated budget."""

from kvdash_inference.advice.remedies.generator import find_remedies
from kvdash_inference.advice.remedies.goal import Goal

__all__ = ["Goal", "find_remedies"]
