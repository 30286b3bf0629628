"""A check as it is asked for: the same JSON on the command line and in the API."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from kvdash_inference.capacity.parallel import Parallelism
from kvdash_inference.capacity.result import CheckResult, Notice
from kvdash_inference.capacity.setting_values import count_up_to
from kvdash_inference.capacity.settings import MAX_PARALLEL_SIZE, Settings, parse_settings
from kvdash_inference.commands.flags import Flag
from kvdash_inference.commands.reading import read_flags
from kvdash_inference.commands.secrets import is_plain_location
from kvdash_inference.commands.syntax import Syntax
from kvdash_inference.engines.base import SizedEngine
from kvdash_inference.engines.registry import OWN_ENGINE, SIZED_ENGINES, USUAL_ENGINE
from kvdash_inference.errors import InputError
from kvdash_inference.hardware.units import parse_gib
from kvdash_inference.manifests.pasted import read_command
from kvdash_inference.speed.load import Load

MAX_REPLICAS = 1_000_000
MAX_NAME_CHARACTERS = 1024
MAX_SHORT_NAME_CHARACTERS = 200

ModelReference = str | Mapping[str, Any]

CHECK_FIELDS = ("model", "command", "engine", "engine_version", "hardware", "settings", "flags", "replicas", "load")
_parse_count = count_up_to(MAX_PARALLEL_SIZE)
NODE_FIELDS = {
    "gpus_per_node": "The cards in one machine.",
    "linked_gpus": "How many of them NVLink or xGMI joins; 1 for none.",
}
HARDWARE_FIELDS = ("gpu", "count", "memory_gib", *NODE_FIELDS)


def read_node(fields: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    return {name: _parse_count(fields[name], field=prefix + name) for name in NODE_FIELDS if name in fields}


@dataclass(frozen=True)
class Hardware:
    gpu: str
    count: int = 1
    memory_gib: float | None = None
    gpus_per_node: int | None = None
    linked_gpus: int | None = None
    """These three replace the catalogue's figures."""

    @classmethod
    def from_json(cls, given: object, *, default_count: int = 1) -> "Hardware":
        example = '{"gpu": "H100-80GB", "count": 1}'
        fields = read_object(given, "hardware", HARDWARE_FIELDS, example)
        gpu = read_name(fields.get("gpu"), "hardware.gpu", "name a GPU, such as H100-80GB, or cpu")
        count = _parse_count(fields.get("count", default_count), field="hardware.count")
        memory_gib = parse_gib(fields["memory_gib"], field="hardware.memory_gib") if "memory_gib" in fields else None
        if memory_gib == 0:
            message = "hardware.memory_gib must be above 0, or left out."
            raise InputError(message, field="hardware.memory_gib")
        return cls(gpu, count, memory_gib, **read_node(fields, "hardware."))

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
    flags: tuple[Flag, ...] = ()
    """The flags of a pasted command that are no settings, without their secrets."""
    replicas: int = 1
    """Copies of the server, each on `hardware` of its own."""
    load: Load | None = None
    """With one, the answer says how fast the replicas serve it together."""
    assumptions: tuple[Notice, ...] = field(default=(), compare=False)
    """What was taken for granted in reading it. The answer warns of each."""

    @classmethod
    def from_json(cls, given: object) -> "CheckRequest":
        example = '{"model": "Qwen/Qwen3-8B", "hardware": {"gpu": "L4"}}'
        fields = read_object(given, "check", CHECK_FIELDS, example)
        if "command" in fields:
            fields = _over_command(fields)
        model = read_model_reference(fields.get("model"))
        engine, version = read_engine(fields)
        implied, flags = _read_flags(fields.get("flags", ""), _flag_engine(engine).syntax(version))
        settings = parse_settings(_over(implied, fields.get("settings")))
        ranks = settings.parallelism().ranks
        hardware = Hardware.from_json(fields.get("hardware"), default_count=ranks)
        replicas = count_up_to(MAX_REPLICAS)(fields.get("replicas", 1), field="replicas")
        load = Load.from_json(fields["load"]) if "load" in fields else None
        return cls(model, hardware, settings, engine, version, flags, replicas, load)

    def to_json(self) -> dict[str, Any]:
        engine = {"engine": self.engine, "engine_version": self.engine_version}
        return {
            "model": self.model,
            **{name: value for name, value in engine.items() if value},
            "hardware": self.hardware.to_json(),
            "settings": self.settings.to_json(),
            **({"flags": self.flag_syntax.line(self.flags)} if self.flags else {}),
            **({"replicas": self.replicas} if self.replicas > 1 else {}),
            **({"load": self.load.to_json()} if self.load else {}),
        }

    @property
    def sized_engine(self) -> SizedEngine:
        """The one that answers."""
        return SIZED_ENGINES[self.engine] if self.engine else OWN_ENGINE

    @property
    def syntax(self) -> Syntax:
        """That of the engine that answers."""
        return self.sized_engine.syntax(self.engine_version)

    @property
    def flag_syntax(self) -> Syntax:
        return _flag_engine(self.engine).syntax(self.engine_version)

    @property
    def engine_flags(self) -> tuple[Flag, ...]:
        """`flags`, unless they are another engine's."""
        return self.flags if self.sized_engine.launcher else ()

    def as_answered(self, result: CheckResult) -> "CheckRequest":
        """A version stays as it was given, since `latest` or a nightly build is not quite a release."""
        version = result.engine_version and (self.engine_version or result.engine_version)
        return replace(self, engine=result.engine, engine_version=version)

    @property
    def parallelism(self) -> Parallelism:
        return self.settings.parallelism(self.hardware.count)

    def with_parallelism(self, parallelism: Parallelism) -> "CheckRequest":
        """On as many devices as it has ranks."""
        hardware = replace(self.hardware, count=parallelism.ranks)
        flags = self.flags if parallelism == self.parallelism else self.flag_syntax.without_placement(self.flags)
        return replace(self.with_settings(**parallelism.to_settings()), hardware=hardware, flags=flags)

    def with_settings(self, **changes: Any) -> "CheckRequest":
        fields: dict[str, Any] = {"settings": Settings(**vars(self.settings) | changes)}
        return CheckRequest(**vars(self) | fields)


def read_object(given: object, noun: str, names: Sequence[str], example: str) -> dict[str, Any]:
    """The fields that are neither null nor blank. An unknown one may be a typo, and is refused."""
    if not isinstance(given, Mapping):
        raise InputError(f"The {noun} must be an object, such as {example}.", field=noun)
    for name in given:
        if name not in names:
            message = f"The {noun} has no field {name!r:.64}. Its fields are {', '.join(names)}."
            raise InputError(message, field=noun)
    return {name: value for name, value in given.items() if value is not None and value != ""}


def read_name(given: object, field: str, expected: str) -> str:
    if isinstance(given, str) and 0 < len(name := given.strip()) <= MAX_NAME_CHARACTERS:
        # Emoji, Persian and the scripts of India are written with the two joiners.
        if (shown := name.replace("\N{ZWJ}", "").replace("\N{ZWNJ}", "")) and shown.isprintable():
            return name
        hidden = next((char for char in shown if not char.isprintable()), name[0])
        fault = f"which has the hidden character U+{ord(hidden):04X}"
        raise InputError(f"{field} must {expected}, not {given!r:.64}, {fault}.", field=field)
    instead = "" if given is None else f", not {given!r:.64}"
    raise InputError(f"{field} must {expected}{instead}.", field=field)


def read_short_name(given: object) -> str:
    name = read_name(given, "name", "be one line of text")
    if len(name) > MAX_SHORT_NAME_CHARACTERS:
        message = f"name has {len(name):,} characters; the limit is {MAX_SHORT_NAME_CHARACTERS}."
        raise InputError(message, field="name")
    return name


def read_model_reference(given: object) -> ModelReference:
    if isinstance(given, Mapping):
        return given
    if isinstance(given, str) and not is_plain_location(given[: 4 * MAX_NAME_CHARACTERS]):
        message = "model must be a name or a folder, not an address or a command, which may hold credentials."
        raise InputError(message, field="model")
    expected = "be a name such as Qwen/Qwen3-8B, a folder, or the content of a config.json"
    return read_name(given, "model", expected)


def read_engine(fields: Mapping[str, Any]) -> tuple[str | None, str | None]:
    """The engine and its version, each None if it is not named."""
    engine = str(fields["engine"]).strip().lower() if "engine" in fields else None
    version = None
    if engine is not None and engine not in SIZED_ENGINES:
        message = f"engine must be {' or '.join(SIZED_ENGINES)}, not {fields['engine']!r:.64}."
        raise InputError(message, field="engine")
    series = (SIZED_ENGINES[engine] if engine else USUAL_ENGINE).series
    if "engine_version" in fields and series:
        # As a JSON number, 0.20 would arrive as 0.2, which is another release.
        version = read_name(fields["engine_version"], "engine_version", 'be text, such as "0.20.0"')
        series(version)
    return engine, version


def _flag_engine(name: str | None) -> SizedEngine:
    """An engine whose commands are never pasted leaves a request's flags to the usual one."""
    return SIZED_ENGINES[name] if name and SIZED_ENGINES[name].launcher else USUAL_ENGINE


def _over_command(fields: Mapping[str, Any]) -> dict[str, Any]:
    """What the command gives, under every other field."""
    if not isinstance(fields["command"], str):
        raise InputError("command must be a server's command line, as text.", field="command")
    command = read_command(fields["command"], str(fields.get("engine_version", "")) or None)
    engine, _ = read_engine({"engine": command.engine, **fields})
    # A server uses one device unless its line says otherwise, however many there are.
    settings = _over({"tensor_parallel_size": 1, **command.settings}, fields.get("settings"))
    pasted = {"model": command.model, "engine": command.engine}
    if _flag_engine(engine).name == command.engine:
        syntax = _flag_engine(engine).syntax(command.engine_version)
        replaced = parse_settings(fields.get("settings")).to_json()
        kept = [flag for flag in command.flags if syntax.setting_of(flag) not in replaced]
        pasted["flags"] = syntax.line(kept)
        pasted |= {"engine_version": command.engine_version} if command.engine_version else {}
    return {**pasted, **fields, "settings": settings}


def _over(implied: Mapping[str, Any], settings: Any) -> Any:
    """What is no object is passed on, to be refused."""
    return {**implied, **(settings or {})} if isinstance(settings, Mapping | None) else settings


def _read_flags(given: object, syntax: Syntax) -> tuple[dict[str, Any], tuple[Flag, ...]]:
    if not isinstance(given, str):
        raise InputError('flags must be text, such as "--port 9000".', field="flags")
    try:
        return read_flags(given, syntax) if given else ({}, ())
    except InputError as error:
        raise InputError(str(error), field="flags") from error
