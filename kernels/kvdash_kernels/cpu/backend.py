"""The CPU back end. Activations are always float32. It uses as many threads as torch does."""

from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor

from kvdash_kernels import ops
from kvdash_kernels.backend import Backend, Program, Progress
from kvdash_kernels.cpu.builder import PLAIN, GraphBuilder, matrix, norm_params, pairing, shape
from kvdash_kernels.cpu.compiler import bind
from kvdash_kernels.cpu.graph import Count, TaskGrid
from kvdash_kernels.cpu.grouped_tile import NIBBLE_ORDER
from kvdash_kernels.cpu.kernels import cache, dense
from kvdash_kernels.cpu.kernels.dense import Epilogue
from kvdash_kernels.cpu.memory import Arena, map_pages
from kvdash_kernels.cpu.sublayers import SUBLAYERS
from kvdash_kernels.cpu.target import WIDTH
from kvdash_kernels.paging import Batch, Limits, Pool
from kvdash_kernels.weights import Linear, QuantisedLinear, quantise


class CpuBackend(Backend):
    def __init__(self, device: torch.device, dtype: torch.dtype) -> None:
        super().__init__(device, dtype)
        self.threads = torch.get_num_threads()
        self._arena = Arena()

    def pack(self, weight: Tensor, bias: Tensor | None = None, *, int8: bool = False) -> Linear:
        """As [panels, inputs / pair, WIDTH, pair], each matrix padded to whole panels."""
        weight, scales = quantise(weight) if int8 else (weight, None)
        outputs, inputs = weight.shape[-2:]
        packed = self._in_panels(weight, pairing(self.dtype, weight.dtype, inputs))
        bias = None if bias is None else bias.float().contiguous()
        return Linear(packed, scales, bias, inputs, outputs)

    def repack(self, linear: QuantisedLinear) -> QuantisedLinear:
        """Codes, scales and zero points are all in panels. Eight 4-bit codes share four bytes."""
        if linear.bits == 4:
            codes = self._in_panels(_as_words(linear.unsigned_codes()), 1).view(torch.uint8)
        else:
            codes = self._in_panels(linear.weight, pairing(self.dtype, linear.weight.dtype))
        zeros = None if linear.zeros is None else self._in_panels(linear.zeros, 1)
        return replace(linear, weight=codes, scales=self._in_panels(linear.scales, 1), zeros=zeros)

    def allocate_pool(self, num_blocks: int, block_bytes: int, block_size: int) -> Pool:
        # Attention reads a little past the last block, which `map_pages` allows.
        memory = torch.frombuffer(map_pages(num_blocks * block_bytes), dtype=torch.uint8)
        return Pool(memory.view(num_blocks, block_bytes), block_size)

    def copy_blocks(self, source: Tensor, target: Tensor, pairs: Sequence[tuple[int, int]]) -> None:
        if not all(0 <= start < len(source) and 0 <= end < len(target) for start, end in pairs):
            raise IndexError(f"a block lies outside pools of {len(source)} and {len(target)} blocks")
        listed = torch.tensor(pairs, dtype=torch.int64)
        bind(cache.copy_blocks, source, target, listed, source.shape[1])(0, len(pairs), 0, 0)

    def record(
        self, ops: Sequence[ops.Op], hidden_size: int, pool: Pool, limits: Limits, progress: Progress | None = None
    ) -> Program:
        graph = GraphBuilder(self.threads, self.dtype, hidden_size, pool, limits, ops)
        logits = _record(graph, list(ops))
        calls = graph.finish(progress)
        # So that the first eviction does not wait for the compiler.
        self.copy_blocks(pool.blocks, pool.blocks, [])

        def run(batch: Batch) -> Tensor | None:
            graph.load(batch)
            for call in calls:
                call()
            return None if logits is None else logits[: len(batch.logit_rows)]

        return Program(run, graph.workspace_bytes)

    def _in_panels(self, matrices: Tensor, pair: int) -> Tensor:
        outputs, width = matrices.shape[-2:]
        if outputs % WIDTH:
            matrices = torch.nn.functional.pad(matrices, (0, 0, 0, -outputs % WIDTH))
        panels = matrices.reshape(-1, WIDTH, width // pair, pair).transpose(1, 2)
        return self._arena.zeros(panels.shape, matrices.dtype).copy_(panels)


def _as_words(codes: Tensor) -> Tensor:
    eights = codes.unflatten(-1, (-1, len(NIBBLE_ORDER)))
    words = torch.zeros(eights.shape[:-1], dtype=torch.int32)
    for place, column in enumerate(NIBBLE_ORDER):
        words |= eights[..., column].int().bitwise_left_shift_(4 * place)
    return words


def _record(graph: GraphBuilder, model: list[ops.Op]) -> Tensor | None:
    width = graph.hidden.shape[1]
    while model:
        if graph.token_count == Count.TOKENS and _only_logit_rows_matter(model):
            graph.keep_logit_rows()
        match model.pop(0), model[0] if model else None:
            case ops.Embed(table, scale, first), _:
                embedding = matrix(table), shape(table), first, float(scale)
                graph.add(dense.embed, TaskGrid(), graph.hidden, graph.tokens, *embedding)
            case ops.Add(norm, scale), _:
                residual = Epilogue(scale=float(scale), adds=True)
                params = norm_params(norm, width)
                graph.normalise(graph.hidden, graph.update, params, epilogue=residual)
            case ops.Callback(function), _:
                graph.call(function, graph.hidden, graph.update)
            case ops.Logits() as op, _:
                return _logits(graph, op)
            case sublayer, ops.Add(None, scale):
                residual = Epilogue(scale=float(scale), adds=True)
                SUBLAYERS[type(sublayer)](graph, sublayer, graph.hidden, residual)
                del model[0]
            case sublayer, _:
                SUBLAYERS[type(sublayer)](graph, sublayer, graph.update, PLAIN)
    return None


def _only_logit_rows_matter(model: list[ops.Op]) -> bool:
    """Whether what remains gives logits, and treats each token by itself."""
    is_by_token = all(isinstance(op, ops.FusedMlp | ops.FusedMoe | ops.Add | ops.Logits) for op in model)
    return is_by_token and isinstance(model[-1], ops.Logits) and not isinstance(model[0], ops.Add)


def _logits(graph: GraphBuilder, op: ops.Logits) -> Tensor:
    activation = dense.SOFT_CAP if op.soft_cap else dense.PLAIN
    epilogue = Epilogue(activation, float(op.scale), soft_cap=float(op.soft_cap or 0))
    logits = graph.dense("logits", graph.limits.logit_rows, op.head.outputs)
    return graph.project(logits, graph.normed(graph.hidden, op.norm, op.head), op.head, epilogue)
