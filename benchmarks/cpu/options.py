"""What a run was asked to measure, and the engines that it starts for that."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path

import torch

from benchmarks.cpu.engines import Kvdash, LlamaCpp
from benchmarks.cpu.models import checkpoint_folder, gguf_file
from kvdash_inference.capacity.settings import Settings
from kvdash_inference.capacity.source import read_path
from kvdash_inference.engines.kvdash.defaults import resolve
from kvdash_inference.engines.kvdash.layout import plan_layout
from kvdash_inference.engines.kvdash.weights import held_weights
from kvdash_inference.hardware.cpu import cpu_device


@dataclass(frozen=True)
class Options:
    model: str
    precision: str
    threads: int
    repeats: int
    store: Path
    peer: Path | None
    converter: Path | None
    flash_attention: Sequence[str]
    transformers: Sequence[torch.dtype]

    @property
    def folder(self) -> Path:
        return checkpoint_folder(self.model, self.precision, self.store)

    @property
    def quantization(self) -> str | None:
        """Of a quantised checkpoint it takes the embedding, which llama.cpp's files quantise too."""
        return None if self.precision == "bf16" else "int8"

    @property
    def weight_bytes(self) -> int:
        shape = read_path(self.folder).shape
        [stage] = held_weights(shape, resolve(Settings(quantization=self.quantization), shape, cpu_device()))
        return stage.total_bytes

    def cache_bytes(self, requests: int, length: int) -> int:
        shape = read_path(self.folder).shape
        layout = plan_layout(shape, resolve(Settings(), shape, cpu_device()))
        return (requests * layout.blocks_for_request(length) + 1) * layout.block_bytes

    def kvdash(self, **settings: object) -> AbstractContextManager[Kvdash]:
        return Kvdash.start(self.folder, self.threads, quantization=self.quantization, **settings)

    def llama_cpp(
        self, slots: int, slot_tokens: int, *options: str, host_bytes: int = 0
    ) -> AbstractContextManager[LlamaCpp]:
        model = gguf_file(self.model, self.precision, self.store, self.peer, self.converter)
        command = [self.peer, "--model", model, *options]
        return LlamaCpp.start(command, self.threads, slots, slot_tokens, host_bytes)
