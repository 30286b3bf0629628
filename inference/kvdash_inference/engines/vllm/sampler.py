"""What sampling takes in vLLM. It is mostly copies of the logits, a row for each sequence."""

from kvdash_inference.capacity.dtypes import DTYPE_BYTES
from kvdash_inference.engines.vllm.profiling import ProfilingRun
from kvdash_inference.hardware.units import GIB

_FLOAT32 = DTYPE_BYTES["float32"]
# The top-k kernel keeps one row of scratch for each multiprocessor; an H100 has this many.
_MULTIPROCESSORS = 132
# Sorted values, their int64 order, sums and masks.
# From the 5.64 GiB that the llm-d study logged for Qwen3-14B on 0.16.
_SORTING_BYTES_PER_LOGIT = 24
_PROMPT_LOGPROB_ROWS = 1024
_VERIFIED_CHUNK_BYTES = GIB


def profiled_sampler_bytes(run: ProfilingRun) -> int:
    if not run.second_runner:
        return _first_runner_bytes(run)
    if run.release.profiles_sampling_options:
        return _second_runner_bytes(run, run.sequences)
    logit_bytes = _gathered_bytes(run) + run.release.copies_logits * _FLOAT32
    return run.sequences * run.shape.vocab_size * logit_bytes


def warm_sampler_bytes(run: ProfilingRun) -> int:
    """In the warm-up, which turns every option on and verifies every drafted token."""
    if not run.second_runner:
        return _first_runner_bytes(run)
    rows = min(run.sequences * (1 + run.drafted_tokens), run.step_tokens)
    prompt_rows = min(_PROMPT_LOGPROB_ROWS, run.step_tokens) * run.is_extensible
    return max(_second_runner_bytes(run, rows), prompt_rows * run.shape.vocab_size * _gathered_bytes(run))


def penalty_bytes(run: ProfilingRun) -> int:
    """The second runner always holds a count and a bit for each sequence and token."""
    return run.second_runner * run.sequences * run.shape.vocab_size * 33 // 8


def _first_runner_bytes(run: ProfilingRun) -> int:
    shape, element_bytes = run.shape, run.element_bytes
    # The model's logits, and three float32 tensors: a copy, the probabilities and the noise.
    logit_bytes = element_bytes + 3 * _FLOAT32 + run.release.sorts_logits * _SORTING_BYTES_PER_LOGIT
    if run.drafted_tokens:
        # It verifies one drafted token, and the bonus logprobs, two copies of the drafted logits,
        # their probabilities, the noise and its inverse are all alive at once.
        logit_bytes = 3 * element_bytes + 6 * _FLOAT32
    sequence_bytes = shape.vocab_size * logit_bytes + 2 * shape.hidden_size * element_bytes
    return run.sequences * sequence_bytes + _scratch_bytes(run)


def _second_runner_bytes(run: ProfilingRun, rows: int) -> int:
    """The logits, with a float32 copy and probabilities. Drafted rows are verified in chunks."""
    row_bytes = run.shape.vocab_size * _FLOAT32
    float_bytes = min(rows * row_bytes, max(run.sequences * row_bytes, _VERIFIED_CHUNK_BYTES))
    return rows * run.shape.vocab_size * run.element_bytes + 2 * float_bytes + _scratch_bytes(run)


def _gathered_bytes(run: ProfilingRun) -> int:
    """For a logit. Gathering them from several ranks takes a second copy."""
    return run.element_bytes * min(2, run.parallelism.tensor)


def _scratch_bytes(run: ProfilingRun) -> int:
    return min(run.sequences, _MULTIPROCESSORS) * run.shape.vocab_size * _FLOAT32
