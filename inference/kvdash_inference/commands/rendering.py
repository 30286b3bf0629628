"""Writes a model and its settings as one line that a shell takes literally."""

import shlex
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from kvdash_inference.commands.flags import LONG_LENGTH_VARIABLE, spelled


@dataclass(frozen=True)
class Syntax:
    """How an engine is started. A setting that it has no flag for is left out."""

    program: tuple[str, ...]
    flags: Mapping[str, str]
    switches: Mapping[tuple[str, bool], str] = field(default_factory=dict)
    values: Mapping[tuple[str, object], str | None] = field(default_factory=dict)

    def words(self, name: str, value: object) -> Iterator[str]:
        if isinstance(value, bool):
            if (name, value) in self.switches:
                yield self.switches[name, value]
        elif name in self.flags and (spelling := self.values.get((name, value), _text(value))) is not None:
            yield from (self.flags[name], spelling)


SGLANG = Syntax(
    program=("python", "-m", "sglang.launch_server", "--model-path"),
    flags={
        "max_model_len": "--context-length",
        "mem_fraction_static": "--mem-fraction-static",
        "tensor_parallel_size": "--tp-size",
        "pipeline_parallel_size": "--pp-size",
        "dtype": "--dtype",
        "kv_cache_dtype": "--kv-cache-dtype",
        "quantization": "--quantization",
        "block_size": "--page-size",
        "max_num_seqs": "--max-running-requests",
        "max_num_batched_tokens": "--chunked-prefill-size",
        "cpu_offload_gb": "--cpu-offload-gb",
        "revision": "--revision",
    },
    switches={
        ("enforce_eager", True): "--disable-cuda-graph",
        ("enable_prefix_caching", False): "--disable-radix-cache",
        ("trust_remote_code", True): "--trust-remote-code",
    },
    values={("max_model_len", "auto"): None, ("kv_cache_dtype", "fp8"): "fp8_e4m3"},
)
TRTLLM = Syntax(
    program=("trtllm-serve",),
    flags={
        "max_model_len": "--max_seq_len",
        "kv_cache_free_gpu_mem_fraction": "--kv_cache_free_gpu_memory_fraction",
        "tensor_parallel_size": "--tp_size",
        "pipeline_parallel_size": "--pp_size",
        "max_num_seqs": "--max_batch_size",
        "max_num_batched_tokens": "--max_num_tokens",
    },
    switches={("trust_remote_code", True): "--trust_remote_code"},
    values={("max_model_len", "auto"): None},
)


def _vllm_words(name: str, value: object) -> Iterator[str]:
    if not isinstance(value, bool):
        yield from (spelled(name), _text(value))
    elif value:
        yield spelled(name)
    elif name.startswith("enable_"):
        yield spelled(f"no_{name}")


_ENGINES: dict[str, tuple[tuple[str, ...], Callable[[str, object], Iterator[str]]]] = {
    "vllm": (("vllm", "serve"), _vllm_words),
    "kvdash": (("kvdash", "serve"), _vllm_words),
    "sglang": (SGLANG.program, SGLANG.words),
    "trtllm": (TRTLLM.program, TRTLLM.words),
}


def render_command(engine: str, model: str, settings: Mapping[str, object], other_flags: Sequence[str] = ()) -> str:
    """`settings` carry the names of a check; `other_flags` are that engine's own words, and are passed on."""
    program, words_of = _ENGINES[engine]
    if engine == "vllm" and settings.get("raised_model_limit"):
        program, settings = (f"{LONG_LENGTH_VARIABLE}=1", *program), {**settings, "raised_model_limit": None}
    chosen = [word for name, value in settings.items() if value is not None for word in words_of(name, value)]
    # A folder named like a flag must not become one.
    words = [*program, f"./{model}" if model.startswith("-") else model, *chosen, *other_flags]
    return shlex.join("".join(char if char.isprintable() else " " for char in word) for word in words)


def _text(value: object) -> str:
    return str(int(value)) if isinstance(value, float) and value.is_integer() else str(value)
