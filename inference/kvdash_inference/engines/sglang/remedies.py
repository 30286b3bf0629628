"""Changes of SGLang's own flags that give its main pool more tokens, or let it start. Mildest first."""

from collections.abc import Iterator

from kvdash_inference.capacity.shape import ModelShape
from kvdash_inference.commands.flags import Flag, FlagChange
from kvdash_inference.engines.sglang.options import read_options
from kvdash_inference.engines.sglang.windows import WINDOW_RATIO

_WINDOW_RATIOS = (0.2, 0.1, 0.05)
_STATE_RATIOS = (0.3, 0.1, 2, 4)


def flag_changes(shape: ModelShape, flags: tuple[Flag, ...]) -> Iterator[FlagChange]:
    options = read_options(flags)
    if options.max_total_tokens:
        summary = "Leave out --max-total-tokens, so that the pool takes what is left"
        yield FlagChange(summary, "Less of the device is left for other processes.", "max_total_tokens")
    if options.has_host_tier:
        cost = "A prefix that the pool has evicted is computed again."
        yield FlagChange("Leave out --enable-hierarchical-cache", cost, "enable_hierarchical_cache")
    if shape.window_tokens:
        cost = "The window layers' pool shrinks, so fewer short requests run at once."
        for ratio in (each for each in _WINDOW_RATIOS if each < (options.window_ratio or WINDOW_RATIO)):
            yield FlagChange(f"Lower --swa-full-tokens-ratio to {ratio}", cost, "swa_full_tokens_ratio", str(ratio))
    if shape.has_state and not options.state_slots:
        for ratio in _STATE_RATIOS:
            is_lower = ratio < options.state_ratio
            summary = f"{'Lower' if is_lower else 'Raise'} --mamba-full-memory-ratio to {ratio}"
            cost = "Fewer slots of state, so fewer requests at once." if is_lower else "Fewer tokens in the pool."
            yield FlagChange(summary, cost, "mamba_full_memory_ratio", str(ratio))
