"""The least time that a workload can take, given this machine's memory and arithmetic."""

import json
from dataclasses import dataclass
from pathlib import Path
from timeit import repeat
from typing import Any

import torch

from benchmarks.cpu.workloads import SpeedTest
from kvdash_kernels.cpu.builder import operand_dtype, pairing
from kvdash_kernels.cpu.compiler import Task, kernel
from kvdash_kernels.cpu.graph import KernelGraph, TaskGrid
from kvdash_kernels.cpu.memory import Arena
from kvdash_kernels.cpu.target import LANES, TILE_ROWS, WIDTH
from kvdash_kernels.cpu.tile import Panel, multiply
from kvdash_kernels.cpu.views import View, at, strided

TASKS = 4096
TASK_BYTES = 128 << 10
AHEAD_BYTES = 4096
STEPS, PRODUCTS = 128, 25
CACHE_BYTES_A_NUMBER = 2


@kernel
def _read(task: Task, out: View, left: View, memory: View) -> None:
    """One row times a long panel, which does little but read."""
    right = strided(at(memory, task.first, 0), WIDTH)
    panel = Panel(right, at(right, AHEAD_BYTES // 4 // WIDTH, 0), LANES, LANES)
    multiply(at(out, task.thread * TILE_ROWS, 0), left, 1, panel, memory.stride // WIDTH)


@kernel
def _compute(task: Task, out: View, left: View, right: View) -> None:
    """Products whose operands never leave the first-level cache."""
    for _ in range(PRODUCTS):
        panel = Panel(right, strided(right, 0), right.stride // 2, LANES)
        multiply(at(out, task.thread * TILE_ROWS, 0), left, TILE_ROWS, panel, STEPS)


def _best_s(graph: KernelGraph, function: Any, *arguments: Any) -> float:
    graph.counts[0] = TASKS
    graph.add(function, TaskGrid(rows=1), graph.scratch("out", WIDTH, rows=TILE_ROWS), *arguments)
    [run] = graph.finish(None)
    return min(repeat(run, number=1, repeat=40))


def bytes_a_second(threads: int) -> float:
    """The faster of torch's sum and ours, over more memory than a cache holds."""
    memory = Arena().zeros((TASKS, TASK_BYTES // 4), torch.float32).fill_(1)
    ours_s = _best_s(KernelGraph(threads), _read, torch.ones(memory.shape[1] // WIDTH), memory)
    return memory.nbytes / min(ours_s, *repeat(memory.sum, number=1, repeat=5))


def operations_a_second(threads: int, stored: torch.dtype) -> float:
    """With the instruction that multiplies weights of this type, and nothing to convert."""
    pair = pairing(torch.bfloat16, stored)
    dtype = torch.int16 if pair == 2 and stored == torch.int8 else operand_dtype(pair)
    graph = KernelGraph(threads)
    left = graph.buffer("left", TILE_ROWS, STEPS * pair, dtype).fill_(1)
    right = graph.dense("right", STEPS, WIDTH * pair, dtype).fill_(1)
    return 2 * TILE_ROWS * right.numel() * PRODUCTS * TASKS / _best_s(graph, _compute, left, right)


@dataclass(frozen=True)
class Roofline:
    """Of a Llama model. The weights, then attention, are each bound by bytes or by operations."""

    bytes_a_second: float
    product_operations_a_second: float
    attention_operations_a_second: float
    weight_bytes: int
    config: dict[str, Any]

    @classmethod
    def measure(cls, folder: Path, stored: torch.dtype, weight_bytes: int, threads: int) -> "Roofline":
        peaks = (operations_a_second(threads, dtype) for dtype in (stored, torch.bfloat16))
        config = json.loads((folder / "config.json").read_text())
        return cls(bytes_a_second(threads), *peaks, weight_bytes, config)

    def rate(self, work: SpeedTest) -> float:
        prompt_s = self._step_s(work.requests, work.prompt_tokens, work.prompt_tokens)
        decode_step_s = self._step_s(work.requests, 1, work.prompt_tokens + work.new_tokens / 2)
        if work.timed == "prompt":
            return work.requests * work.prompt_tokens / prompt_s
        if work.timed == "decode":
            return work.requests / decode_step_s
        return work.requests * work.new_tokens / (prompt_s + (work.new_tokens - 1) * decode_step_s)

    def _step_s(self, requests: int, new_tokens: int, context_tokens: float) -> float:
        config = self.config
        hidden, layers = config["hidden_size"], config["num_hidden_layers"]
        kv_width = hidden * config["num_key_value_heads"] // config["num_attention_heads"]
        body = layers * hidden * (2 * hidden + 2 * kv_width + 3 * config["intermediate_size"])
        head = hidden * config["vocab_size"]
        products_s = max(
            self.weight_bytes / self.bytes_a_second,
            2 * requests * (new_tokens * body + head) / self.product_operations_a_second,
        )
        attention_s = max(
            2 * kv_width * context_tokens * CACHE_BYTES_A_NUMBER / self.bytes_a_second,
            4 * hidden * new_tokens * (context_tokens - new_tokens / 2) / self.attention_operations_a_second,
        )
        return products_s + requests * layers * attention_s
