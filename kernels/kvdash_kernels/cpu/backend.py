"""The CPU back end. Activations are float32 whatever the weights are; it uses as many threads as torch does."""

from collections.abc import Sequence

import torch
from torch import Tensor

from kvdash_kernels import ops
from kvdash_kernels.backend import Backend, Program, Progress
from kvdash_kernels.cpu.branches import BRANCHES
from kvdash_kernels.cpu.compiler import bind
from kvdash_kernels.cpu.drawing import draw
from kvdash_kernels.cpu.kernels import cache, dense
from kvdash_kernels.cpu.kernels.dense import Ending
from kvdash_kernels.cpu.memory import Arena, map_pages
from kvdash_kernels.cpu.recorder import PLAIN, Recorder, matrix, pairing, scaling, shape
from kvdash_kernels.cpu.tape import Count, Work
from kvdash_kernels.cpu.target import WIDTH
from kvdash_kernels.ops import state_blocks
from kvdash_kernels.paging import Batch, Limits, Pool
from kvdash_kernels.weights import Linear, quantise


class CpuBackend(Backend):
    def __init__(self, device: torch.device, dtype: torch.dtype) -> None:
        super().__init__(device, dtype)
        self.threads = torch.get_num_threads()
        self._arena = Arena()

    def pack(self, weight: Tensor, bias: Tensor | None = None, *, int8: bool = False) -> Linear:
        """As panels [panels, inputs / pair, WIDTH, pair], each matrix of a stack padded to whole panels."""
        weight, scales = quantise(weight) if int8 else (weight, None)
        outputs, inputs = weight.shape[-2:]
        pair = pairing(self.dtype, weight.dtype, inputs)
        if outputs % WIDTH:
            weight = torch.nn.functional.pad(weight, (0, 0, 0, -outputs % WIDTH))
        panels = weight.reshape(-1, WIDTH, inputs // pair, pair).transpose(1, 2)
        packed = self._arena.zeros(panels.shape, weight.dtype).copy_(panels)
        return Linear(packed, scales, None if bias is None else bias.float().contiguous(), inputs, outputs)

    def allocate_pool(self, num_blocks: int, block_bytes: int, block_size: int) -> Pool:
        # Attention reads whole strips, and so a little past the last block, which `map_pages` allows.
        memory = torch.frombuffer(map_pages(num_blocks * block_bytes), dtype=torch.uint8)
        return Pool(memory.view(num_blocks, block_bytes), block_size)

    def copy_blocks(self, source: Tensor, target: Tensor, pairs: Sequence[tuple[int, int]]) -> None:
        if not all(0 <= origin < len(source) and 0 <= place < len(target) for origin, place in pairs):
            raise IndexError(
                f"a block to copy lies outside the {len(source)} of the source or {len(target)} of the target"
            )
        listed = torch.tensor(pairs, dtype=torch.int64)
        bind(cache.copy_blocks, source, target, listed, source.shape[1])(0, len(pairs), 0, 0)

    def record(
        self, ops: Sequence[ops.Op], hidden_size: int, pool: Pool, limits: Limits, progress: Progress | None = None
    ) -> Program:
        tape = Recorder(self.threads, self.dtype, hidden_size, pool, limits)
        tape.state_blocks = state_blocks(ops, pool)
        logits = _record(tape, list(ops))
        calls = tape.finish(progress)
        # So that neither the first eviction nor the first draw waits for the compiler.
        self.copy_blocks(pool.blocks, pool.blocks, [])
        draw(tape.hidden, [], [], [])

        def run(batch: Batch) -> Tensor | None:
            tape.load(batch)
            for call in calls:
                call()
            return None if logits is None else logits[: len(batch.logit_rows)]

        return Program(run, tape.workspace_bytes)


def _record(tape: Recorder, model: list[ops.Op]) -> Tensor | None:
    width = tape.hidden.shape[1]
    while model:
        if tape.token_count == Count.TOKENS and _is_last_stretch(model):
            tape.keep_logit_rows()
        match model.pop(0), model[0] if model else None:
            case ops.Embed(table, scale, first), _:
                tape.add(
                    dense.embed, Work(), tape.hidden, tape.tokens, matrix(table), shape(table), first, float(scale)
                )
            case ops.Add(norm, scale), _:
                tape.normalise(
                    tape.hidden, tape.update, scaling(norm, width), ending=Ending(scale=float(scale), adds=True)
                )
            case ops.Call(function), _:
                tape.call(function, tape.hidden, tape.update)
            case ops.Logits() as op, _:
                return _logits(tape, op)
            case branch, ops.Add(None, scale):
                BRANCHES[type(branch)](tape, branch, tape.hidden, Ending(scale=float(scale), adds=True))
                del model[0]
            case branch, _:
                BRANCHES[type(branch)](tape, branch, tape.update, PLAIN)
    return None


def _is_last_stretch(model: list[ops.Op]) -> bool:
    """Whether what remains gives logits, and treats each token by itself."""
    is_by_token = all(isinstance(op, ops.Mlp | ops.Experts | ops.Add | ops.Logits) for op in model)
    return is_by_token and isinstance(model[-1], ops.Logits) and not isinstance(model[0], ops.Add)


def _logits(tape: Recorder, op: ops.Logits) -> Tensor:
    ending = Ending(dense.SOFT_CAP if op.soft_cap else dense.PLAIN, float(op.scale), soft_cap=float(op.soft_cap or 0))
    logits = tape.dense("logits", tape.limits.logit_rows, op.head.outputs)
    return tape.project(logits, tape.normed(tape.hidden, op.norm, op.head), op.head, ending)
