"""A check as it is asked for: the same JSON on the command line and in the API."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from kvdash_inference.capacity.parallel import Parallelism
from kvdash_inference.capacity.setting_values import count_up_to
from kvdash_inference.capacity.settings import MAX_PARALLEL_SIZE, Settings, parse_settings
from kvdash_inference.engines.vllm.versions import find_release
from kvdash_inference.errors import InputError
from kvdash_inference.hardware.units import parse_gib

ENGINES = ("kvdash", "vllm")
MAX_NAME_CHARACTERS = 1024

ModelReference = str | Mapping[str, Any]

_parse_count = count_up_to(MAX_PARALLEL_SIZE)


@dataclass(frozen=True)
class Hardware:
    gpu: str
    count: int = 1
    memory_gib: float | None = None

    @classmethod
    def from_json(cls, given: object, *, default_count: int = 1) -> "Hardware":
        fields = read_object(given, "hardware", ("gpu", "count", "memory_gib"), '{"gpu": "H100-80GB", "count": 1}')
        gpu = read_name(fields.get("gpu"), "hardware.gpu", "name a GPU, such as H100-80GB, or cpu")
        count = _parse_count(fields.get("count", default_count), field="hardware.count")
        if "memory_gib" not in fields:
            return cls(gpu, count)
        if not (memory_gib := parse_gib(fields["memory_gib"], field="hardware.memory_gib")):
            raise InputError("hardware.memory_gib must be above 0, or left out.", field="hardware.memory_gib")
        return cls(gpu, count, memory_gib)

    def to_json(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if value is not None}


@dataclass(frozen=True)
class CheckRequest:
    model: ModelReference
    hardware: Hardware
    settings: Settings = Settings()  # noqa: RUF009 (frozen)
    engine: str | None = None
    """None where no engine was named."""
    engine_version: str | None = None

    @classmethod
    def from_json(cls, given: object) -> "CheckRequest":
        names = ("model", "engine", "engine_version", "hardware", "settings")
        fields = read_object(given, "check", names, '{"model": "Qwen/Qwen3-8B", "hardware": {"gpu": "L4"}}')
        model = read_model_reference(fields.get("model"))
        settings = parse_settings(fields.get("settings"))
        hardware = Hardware.from_json(fields.get("hardware"), default_count=settings.parallelism().ranks)
        return cls(model, hardware, settings, *read_engine(fields))

    def to_json(self) -> dict[str, Any]:
        engine = {"engine": self.engine, "engine_version": self.engine_version}
        return {
            "model": self.model,
            **{name: value for name, value in engine.items() if value},
            "hardware": self.hardware.to_json(),
            "settings": self.settings.to_json(),
        }

    @property
    def parallelism(self) -> Parallelism:
        return self.settings.parallelism(self.hardware.count)

    def with_parallelism(self, parallelism: Parallelism) -> "CheckRequest":
        """On as many devices as it has ranks."""
        hardware = Hardware(self.hardware.gpu, parallelism.ranks, self.hardware.memory_gib)
        return replace(self.with_settings(**parallelism.to_settings()), hardware=hardware)

    def with_settings(self, **changes: Any) -> "CheckRequest":
        settings = Settings(**vars(self.settings) | changes)
        return CheckRequest(self.model, self.hardware, settings, self.engine, self.engine_version)


def read_object(given: object, noun: str, names: Sequence[str], example: str) -> dict[str, Any]:
    """The fields that are neither null nor blank. One that we do not know is refused, since it may be a misspelling."""
    if not isinstance(given, Mapping):
        raise InputError(f"The {noun} must be an object, such as {example}.", field=noun)
    for name in given:
        if name not in names:
            raise InputError(f"The {noun} has no field {name!r:.64}. Its fields are {', '.join(names)}.", field=noun)
    return {name: value for name, value in given.items() if value is not None and value != ""}


def read_name(given: object, field: str, expected: str) -> str:
    if isinstance(given, str) and 0 < len(name := given.strip()) <= MAX_NAME_CHARACTERS:
        # Emoji, Persian and the scripts of India are written with the two joiners.
        if (shown := name.replace("\N{ZWJ}", "").replace("\N{ZWNJ}", "")) and shown.isprintable():
            return name
        hidden = next((char for char in shown if not char.isprintable()), name[0])
        message = f"{field} must {expected}, not {given!r:.64}, which has the hidden character U+{ord(hidden):04X}."
        raise InputError(message, field=field)
    raise InputError(f"{field} must {expected}" + ("." if given is None else f", not {given!r:.64}."), field=field)


def read_model_reference(given: object) -> ModelReference:
    if isinstance(given, Mapping):
        return given
    return read_name(given, "model", "be a name such as Qwen/Qwen3-8B, a folder, or the content of a config.json")


def read_engine(fields: Mapping[str, Any]) -> tuple[str | None, str | None]:
    """The engine and its version, each None if it is not named."""
    engine = version = None
    if "engine" in fields and (engine := str(fields["engine"]).strip().lower()) not in ENGINES:
        raise InputError(f"engine must be {' or '.join(ENGINES)}, not {fields['engine']!r:.64}.", field="engine")
    if "engine_version" in fields and engine != "kvdash":
        # As a JSON number, 0.20 would arrive as 0.2, which is another release.
        version = read_name(fields["engine_version"], "engine_version", 'be text, such as "0.20.0"')
        find_release(version)
    return engine, version
