"""What a diff is told beside its files: the same JSON on the command line and in the API."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from kvdash_inference.advice.request import read_engine, read_model_reference, read_name
from kvdash_inference.advice.search.demand import read_prices
from kvdash_inference.errors import InputError
from kvdash_inference.speed.load import Load

OPTION_FIELDS = ("gpu", "engine_version", "models", "ignore", "prices", "load")
MAX_NAMES = 1000


@dataclass(frozen=True)
class DiffOptions:
    gpu: str | None = None
    """The card, where the file names none."""
    engine_version: str | None = None
    """Of the usual engine, where an image's tag is no version."""
    models: Mapping[str, str] = field(default_factory=dict)
    """Which model it is, by the server's name or by the model as the file writes it."""
    ignore: tuple[str, ...] = ()
    """The names of servers to leave out."""
    prices: Mapping[str, float] = field(default_factory=dict)
    load: Load | None = None

    @classmethod
    def from_json(cls, fields: Mapping[str, Any]) -> "DiffOptions":
        """Other fields are the caller's."""
        given = {name: fields[name] for name in OPTION_FIELDS if fields.get(name) not in (None, "", {})}
        return cls(
            gpu=read_name(given["gpu"], "gpu", "name a GPU, such as H100-80GB") if "gpu" in given else None,
            engine_version=read_engine(given)[1],
            models=_read_models(given.get("models", {})),
            ignore=tuple(
                read_name(each, "ignore", "hold names") for each in _listed(given.get("ignore", []), "ignore")
            ),
            prices=read_prices(given.get("prices", {})),
            load=Load.from_json(given["load"]) if "load" in given else None,
        )

    def to_json(self) -> dict[str, Any]:
        fields = vars(self) | {"ignore": list(self.ignore), "load": self.load and self.load.to_json()}
        return {name: value for name, value in fields.items() if value}


def _read_models(given: object) -> dict[str, str]:
    """An object, or lines such as `/mnt/models=Qwen/Qwen3-8B`."""
    pairs = list(given.items()) if isinstance(given, Mapping) else []
    for line in () if isinstance(given, Mapping) else _listed(given, "models"):
        name, equals, model = str(line).rpartition("=")
        if not equals:
            raise InputError("models takes a server's name or its folder, then = and the model.", field="models")
        pairs.append((name, model))
    if len(pairs) > MAX_NAMES or not all(isinstance(model, str) for _, model in pairs):
        raise InputError(f"models must give the names of at most {MAX_NAMES:,} models.", field="models")
    try:
        return {
            read_name(name, "models", "name each server"): str(read_model_reference(model)) for name, model in pairs
        }
    except InputError as error:
        raise InputError(str(error), field="models") from error


def _listed(given: object, field: str) -> list[Any]:
    items = given.replace(",", "\n").splitlines() if isinstance(given, str) else given
    if not isinstance(items, list | tuple) or len(items) > MAX_NAMES:
        raise InputError(f"{field} must be a list of at most {MAX_NAMES:,} items.", field=field)
    return [item for item in items if str(item).strip()]
