"""Llama, Mistral and dense Qwen."""

from kvdash_inference.models.decoder import Decoder


class Llama(Decoder):
    """They differ only in what their shapes say: biases, windows, and norms on queries and keys."""
