"""SGLang's command line. It has its own names for the settings, and some take several flags."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property, lru_cache
from math import ceil
from typing import Any

from kvdash_inference.capacity.parallel import Parallelism
from kvdash_inference.capacity.setting_values import MAX_MODEL_LEN
from kvdash_inference.commands.flags import Flag, Spelling
from kvdash_inference.commands.overrides import ConfigOverrides
from kvdash_inference.commands.release_flags import ReleaseFlags
from kvdash_inference.commands.release_table import read_table
from kvdash_inference.commands.syntax import Syntax, is_switch
from kvdash_inference.engines.sglang import options
from kvdash_inference.engines.sglang.flags import CLASSES, JSON_KEYS, VLLM_FLAGS
from kvdash_inference.engines.sglang.versions import numbered
from kvdash_inference.hardware.units import GIB

ALLOW_LONG = "SGLANG_ALLOW_OVERWRITE_LONGER_CONTEXT_LEN"

_OVERRIDES = ConfigOverrides(("json_model_override_args",))
_GROUPS = "attention_data_parallel_size"
_METHODS = {"draft_model": "STANDALONE", "mtp": "EAGLE"}
METHODS_BY_ALGORITHM = {"STANDALONE": "draft_model"}
_SPELLINGS = {
    "max_model_len": Spelling("context_length", words={"auto": None}),
    "mem_fraction_static": Spelling("mem_fraction_static"),  # as the doctor names it
    "gpu_memory_utilization": Spelling("mem_fraction_static"),
    "tensor_parallel_size": Spelling("tp_size"),
    "pipeline_parallel_size": Spelling("pp_size"),
    "data_parallel_size": Spelling("dp_size"),
    _GROUPS: Spelling("attn_dp_size"),
    "decode_context_parallel_size": Spelling("dcp_size"),
    "dtype": Spelling("dtype"),
    "kv_cache_dtype": Spelling("kv_cache_dtype", words={"fp8": "fp8_e4m3"}),
    "quantization": Spelling("quantization"),
    "block_size": Spelling("page_size"),
    "max_num_seqs": Spelling("max_running_requests"),
    "max_num_batched_tokens": Spelling("chunked_prefill_size"),
    "enable_prefix_caching": Spelling(None, off="disable_radix_cache"),
    "enable_chunked_prefill": Spelling(None, off="no_chunked_prefill"),  # stands for a size of -1
    "enforce_eager": Spelling("disable_cuda_graph"),
    "cpu_offload_gb": Spelling("cpu_offload_gb"),
    "enable_lora": Spelling("enable_lora"),
    "max_lora_rank": Spelling("max_lora_rank"),
    "spec_method": Spelling("speculative_algorithm"),
    "spec_model": Spelling("speculative_draft_model_path"),
    "spec_tokens": Spelling("speculative_num_steps"),
    "language_model_only": Spelling("language_model_only"),
    "async_scheduling": Spelling(None, off="disable_overlap_schedule"),
    "disable_hybrid_kv_cache_manager": Spelling("disable_hybrid_swa_memory"),
    "mamba_ssm_cache_dtype": Spelling("mamba_ssm_dtype", words={"auto": None}),
    "revision": Spelling("revision"),
    "trust_remote_code": Spelling("trust_remote_code"),
}
_ALIASES = {
    "model_path": "model",
    # Older releases list these under their long names.
    "tensor_parallel_size": "tp_size",
    "pipeline_parallel_size": "pp_size",
    "data_parallel_size": "dp_size",
    "expert_parallel_size": "ep_size",
    # Where these are removed, they still stop the launch, and are no prefix of another flag.
    **{name: name for name in ("disable_cuda_graph", "enable_dp_attention")},
}
_NO_GRAPHS = (Flag("disable_decode_cuda_graph"), Flag("disable_prefill_cuda_graph"))
_NO_CHUNKS = Flag("chunked_prefill_size", ("-1",))
_OLD_GROUPS = Flag("enable_dp_attention")


class SglangSyntax(Syntax):
    @cached_property
    def settings_by_flag(self) -> dict[str, tuple[str, bool]]:
        return super().settings_by_flag | {name: (name, True) for name in VLLM_FLAGS}

    def unpacked(self, flags: Sequence[Flag]) -> Sequence[Flag]:
        """Before 1.0, `--enable-dp-attention` gave `--dp-size` another meaning."""
        if _OLD_GROUPS in flags:
            renamed = (flag._replace(name="attn_dp_size") if flag.name == "dp_size" else flag for flag in flags)
            # Where the version no longer has it, it stays, to be rejected.
            flags = [flag for flag in renamed if flag != _OLD_GROUPS or flag.name not in self.flag_names]
        return [Flag("no_chunked_prefill") if flag == _NO_CHUNKS else flag for flag in flags]

    def setting_of(self, flag: Flag) -> str | None:
        return _GROUPS if flag == _OLD_GROUPS else super().setting_of(flag)

    def is_counted(self, flag: Flag) -> bool:
        return options.is_counted(flag) or _OVERRIDES.changes_only_length(flag)

    def implied_settings(self, flags: Sequence[Flag], settings: Mapping[str, Any]) -> dict[str, Any]:
        implied: dict[str, Any] = {}
        if method := settings.get("spec_method"):
            implied["spec_method"] = METHODS_BY_ALGORITHM.get(method.upper(), method)
        if any(flag.name == "lora_paths" for flag in flags):
            implied["enable_lora"] = True
        if all(flag in flags for flag in _NO_GRAPHS):
            implied["enforce_eager"] = True
        if (tp := settings.get("tensor_parallel_size", 1)) > 1 and Flag("ep_size", (str(tp),)) in flags:
            implied["enable_expert_parallel"] = True
        if limit := _raised_limit(flags, settings.get("max_model_len")):
            implied["raised_model_limit"] = limit
        return implied

    def setting_flags(self, name: str, value: object) -> Iterator[Flag]:
        if name == "raised_model_limit" and value:
            yield Flag(ALLOW_LONG, ("1",))
        elif name == _GROUPS and value and "attn_dp_size" not in self.flag_names:
            yield from (Flag("dp_size", (str(value),)), _OLD_GROUPS)
        elif name == "enforce_eager" and value and _NO_GRAPHS[0].name in self.flag_names:
            yield from _NO_GRAPHS
        elif name == "enable_chunked_prefill" and value is False:
            yield _NO_CHUNKS
        elif name == "spec_method" and isinstance(value, str):
            yield Flag("speculative_algorithm", (_METHODS.get(value, value.upper()),))
        elif name == "cpu_offload_gb" and isinstance(value, float):
            yield Flag(name, (str(ceil(value)),))
        else:
            yield from super().setting_flags(name, value)

    def in_own_terms(self, text: str) -> str:
        def own(match: re.Match[str]) -> str:
            name, flag = match[0], self.spellings[match[0]].flag
            switches = list(self.setting_flags(name, True)) if is_switch(name) else []
            return self.line(switches) or (self.spelled(flag) if flag else name)

        return re.sub(rf"(?<![\w-])(?:{'|'.join(name for name in self.spellings if '_' in name)})\b", own, text)

    def command(self, model: str, settings: Mapping[str, object], other_flags: Iterable[Flag] = ()) -> str:
        given = [flag for flag in other_flags if settings.get("spec_method") or "speculative" not in flag.name]
        names = {flag.name for flag in given}
        further = [flag for flag in _companions(settings, names) if flag.name not in names]
        if settings.get("enable_chunked_prefill") is False:
            settings = {**settings, "max_num_batched_tokens": None}
        written = self.flags_of(settings)
        return super().command(model, settings, [*further, *(flag for flag in given if flag not in written)])


@lru_cache(maxsize=64)
def find_syntax(version: str | None) -> Syntax:
    release = ReleaseFlags(read_table(__file__), numbered(version), CLASSES)
    slots = Spelling("max_device_loras" if "max_device_loras" in release.taken else "max_loras_per_batch")
    return SglangSyntax(
        program=("python", "-m", "sglang.launch_server", "--model-path"),
        spellings=_SPELLINGS | {"max_loras": slots},
        release=release,
        aliases=_ALIASES,
        json_keys=JSON_KEYS,
    )


def _companions(settings: Mapping[str, Any], given: set[str]) -> Iterator[Flag]:
    """The flags that a setting needs beside its own, or that depend on two settings."""
    parallelism = Parallelism.from_settings(settings)
    if parallelism.expert and parallelism.tensor > 1:
        yield Flag("ep_size", (str(parallelism.tensor),))
    if settings.get("spec_tokens") and settings.get("spec_method"):
        yield Flag("speculative_eagle_topk", ("1",))
        yield Flag("speculative_num_draft_tokens", (str(settings["spec_tokens"] + 1),))
    if settings.get("enable_lora") and "lora_paths" not in given:
        yield Flag("lora_target_modules", ("all",))
        if not settings.get("max_lora_rank"):
            yield Flag("max_lora_rank", (str(options.LORA_RANK),))
    if size_gib := settings.get("kv_offloading_size"):
        yield Flag("enable_hierarchical_cache")
        yield Flag("hicache_size", (str(ceil(size_gib * GIB / 1e9 / parallelism.ranks)),))


def _raised_limit(flags: Sequence[Flag], length: object) -> int:
    """0 if the model keeps its own. YaRN's factor never raises it."""
    is_allowed = any(flag.name == ALLOW_LONG and options.is_on(flag.values[0]) for flag in flags)
    allowed = length if is_allowed and isinstance(length, int) else 0
    return min(max(allowed, int(_OVERRIDES.number("max_position_embeddings", flags))), MAX_MODEL_LEN)
