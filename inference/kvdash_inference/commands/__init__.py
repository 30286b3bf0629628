"""Command lines: a pasted `vllm serve` in, and a line to copy out."""

from kvdash_inference.commands.reading import Command, read_command
from kvdash_inference.commands.rendering import render_command

__all__ = ["Command", "read_command", "render_command"]
