"""Settings as they were asked for. They carry vLLM's names, and never depend on a device.

A setting is declared once, here. The command line, the forms and the API's description are made
from `SETTINGS`, and an engine that spells one differently says so in its own table of flags.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, fields
from typing import Any, Literal, NamedTuple

from kvdash_inference.capacity import setting_values as types
from kvdash_inference.capacity.parallel import Parallelism
from kvdash_inference.errors import InputError

MAX_PARALLEL_SIZE = 1024
CACHE_SIZES = ("num_gpu_blocks_override", "kv_cache_memory_bytes")
"""The settings that fix the size of the cache. The first wins."""
SPECULATIVE_KEYS = {"method": "spec_method", "model": "spec_model", "num_speculative_tokens": "spec_tokens"}
_DEVICE_SIZES = ("tensor_parallel_size", "pipeline_parallel_size", "data_parallel_size")
SECTIONS = DEVICE, HOST, BATCHING, FEATURES, MORE = (
    "Device memory",
    "Host memory",
    "Parallelism and batching",
    "LoRA, speculation and images",
    "More settings",
)


class Setting(NamedTuple):
    type: types.ValueType
    section: str | None
    """Where a form shows it; None for above the sections."""
    help: str
    left_out: str = "default"
    """What an empty field stands for."""
    short_flag: str | None = None
    default: object = None
    is_rare: bool = False
    """A form shows it only while it has a value, as from a pasted command."""


def _setting(*arguments: Any, **options: Any) -> Any:
    setting = Setting(*arguments, **options)
    return field(default=setting.default, metadata={"setting": setting})


@dataclass(frozen=True)
class Settings:
    """None stands for a setting that was left out: each engine has its own default for it."""

    max_model_len: int | Literal["auto"] | None = _setting(
        types.LENGTH, None, "The longest request: 8192, 32K, or auto for the longest that fits.", "the model's own"
    )
    raised_model_limit: int | None = _setting(
        types.tokens(types.MAX_MODEL_LEN), MORE, "The model's limit, where YaRN raises it.", "the model's own"
    )
    gpu_memory_utilization: float | None = _setting(
        types.FRACTION, DEVICE, "The share of each device that the engine may use."
    )
    kv_cache_memory_bytes: int | None = _setting(
        types.SIZE, DEVICE, "The cache on each device, such as 4GiB.", "what is left"
    )
    tensor_parallel_size: int | None = _setting(
        types.count(MAX_PARALLEL_SIZE), BATCHING, "Devices that share each layer.", "all cards", "-tp"
    )
    pipeline_parallel_size: int | None = _setting(
        types.count(MAX_PARALLEL_SIZE), BATCHING, "Stages that share the layers.", "1", "-pp"
    )
    data_parallel_size: int | None = _setting(
        types.count(MAX_PARALLEL_SIZE), BATCHING, "Copies of the model, each with its own cache.", "1", "-dp"
    )
    enable_expert_parallel: bool | None = _setting(
        types.SWITCH, BATCHING, "Give each device whole experts.", "off", "-ep"
    )
    attention_data_parallel_size: int | None = _setting(
        types.count(MAX_PARALLEL_SIZE), BATCHING, "SGLang: groups of devices, each with its own cache.", "1"
    )
    decode_context_parallel_size: int | None = _setting(
        types.count(MAX_PARALLEL_SIZE), BATCHING, "Devices that share a request's cache.", "1", "-dcp"
    )
    dtype: str | None = _setting(types.choice(types.DTYPES), MORE, "The type of the weights and activations.")
    kv_cache_dtype: str | None = _setting(types.CACHE_DTYPE, DEVICE, "The type of the cached keys and values.")
    quantization: str | None = _setting(
        types.METHOD, DEVICE, "How the weights are stored, such as int8 or fp8.", "as stored"
    )
    block_size: int | None = _setting(types.tokens(2**16), BATCHING, "Tokens in a block of the cache.")
    max_num_seqs: int | None = _setting(types.count(2**20), BATCHING, "Requests that run at once.")
    max_num_batched_tokens: int | None = _setting(types.tokens(2**30), BATCHING, "Tokens in one step.")
    enable_prefix_caching: bool | None = _setting(types.SWITCH, MORE, "Reuse the blocks of a shared prefix.")
    enable_chunked_prefill: bool | None = _setting(types.SWITCH, BATCHING, "Cut a long prefill into steps.")
    enforce_eager: bool | None = _setting(types.SWITCH, MORE, "Capture no CUDA graphs.")
    cpu_offload_gb: float = _setting(types.GIBIBYTES, HOST, "GiB of weights moved off each device.", "0", default=0)
    kv_offloading_size: float = _setting(
        types.GIBIBYTES, HOST, "GiB in all for evicted blocks. It adds no context.", "0", default=0
    )
    enable_lora: bool | None = _setting(types.SWITCH, FEATURES, "Set memory aside for LoRA adapters.", "off")
    max_loras: int | None = _setting(types.count(2**16), FEATURES, "Adapters on the device at once.")
    max_lora_rank: int | None = _setting(types.count(2**12), FEATURES, "The highest rank of an adapter.")
    spec_method: str | None = _setting(types.SPECULATION, FEATURES, "How tokens are drafted; none for no drafts.")
    spec_model: str | None = _setting(types.MODEL, FEATURES, "The draft model or EAGLE head.", "none")
    spec_tokens: int | None = _setting(types.count(2**10), FEATURES, "Tokens drafted in a step.")
    language_model_only: bool | None = _setting(types.SWITCH, FEATURES, "Load no vision tower.", "off")
    async_scheduling: bool | None = _setting(
        types.SWITCH, BATCHING, "Schedule a step while the last one runs.", is_rare=True
    )
    num_gpu_blocks_override: int | None = _setting(
        types.count(2**40), DEVICE, "The cache's blocks, whatever memory is left.", is_rare=True
    )
    disable_hybrid_kv_cache_manager: bool | None = _setting(
        types.SWITCH, DEVICE, "Make sliding-window layers keep every token.", is_rare=True
    )
    mamba_ssm_cache_dtype: str | None = _setting(
        types.choice(types.DTYPES), DEVICE, "The type of a hybrid model's recurrent state.", is_rare=True
    )
    revision: str | None = _setting(types.REVISION, MORE, "A branch, tag or commit on the Hub.", "as pinned")
    trust_remote_code: bool | None = _setting(types.SWITCH, MORE, "Accepted, but kvdash runs no remote code.")

    @property
    def cache_format(self) -> str | None:
        """None for the engine's choice. `fp8` is E4M3, though the spelling can pick vLLM's kernel."""
        return {"auto": None, "fp8_e4m3": "fp8"}.get(self.kv_cache_dtype or "auto", self.kv_cache_dtype)

    def to_json(self) -> dict[str, Any]:
        """Only what was set."""
        return {name: value for name, value in vars(self).items() if value != _DEFAULTS[name]}

    def parallelism(self, count: int | None = None) -> Parallelism:
        """On `count` devices; with no count, on as many as the sizes need."""
        asked = Parallelism.from_settings(vars(self))
        if count and self.tensor_parallel_size is None and self.pipeline_parallel_size is None:
            asked = asked._replace(tensor=max(1, count // asked.data))
        if count is not None and asked.ranks > count:
            sizes = {name: size for name in _DEVICE_SIZES if (size := getattr(self, name) or 1) > 1}
            listed = " and ".join(f"{name} {size}" for name, size in sizes.items())
            raise InputError(
                f"With {listed}, the server needs {asked.ranks} devices, but the hardware has "
                f"{count}. Raise the count or lower the sizes.",
                field=next(iter(sizes)),
            )
        return asked


SETTINGS: dict[str, Setting] = {each.name: each.metadata["setting"] for each in fields(Settings)}
SETTING_NAMES = tuple(SETTINGS)
OTHER_NAMES = {"mem_fraction_static": "gpu_memory_utilization"}
"""Other engines' names for a setting, which a request may use too."""
_DEFAULTS = vars(Settings())


def given_cache(settings: Mapping[str, Any]) -> str | None:
    """The setting that fixes the cache's size, if one does."""
    return next(filter(settings.get, CACHE_SIZES), None)


def parse_settings(given: Mapping[str, Any] | None) -> Settings:
    """Settings from JSON values or typed text. A null or a blank is a setting left out."""
    if given is None:
        return Settings()
    if not isinstance(given, Mapping):
        message = 'settings must be an object, such as {"max_model_len": 8192}.'
        raise InputError(message, field="settings")
    parsed = {}
    for key, value in _unpacked(given):
        name = key if key in SETTINGS else _known_name(str(key))
        if value is not None and not (isinstance(value, str) and not value.strip()):
            parsed[name] = SETTINGS[name].type.parse(value, field=name)
    return Settings(**parsed)


def _unpacked(given: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    """vLLM's `speculative_config`, as an object or as JSON, stands for the settings of its keys."""
    for name, value in given.items():
        if name != "speculative_config":
            yield name, value
        elif value is not None:
            config = types.parse_object(value, field=name)
            if not config.keys() <= SPECULATIVE_KEYS.keys():
                message = f"As a setting, {name} takes {', '.join(SPECULATIVE_KEYS)}."
                raise InputError(f"{message} Give one with other keys under flags.", field=name)
            yield from ((SPECULATIVE_KEYS[key], item) for key, item in config.items())


def _known_name(key: str) -> str:
    name = key[:64].strip().lstrip("-").replace("-", "_").lower()
    if (name := OTHER_NAMES.get(name, name)) in SETTINGS:
        return name
    from difflib import get_close_matches

    close = get_close_matches(name, SETTING_NAMES, n=1)
    known = ", ".join(SETTING_NAMES)
    way_out = f"Did you mean {close[0]}?" if close else f"The settings are {known}."
    raise InputError(f"There is no setting named {key[:64]!r}. {way_out}", field="settings")
