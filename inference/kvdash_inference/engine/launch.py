"""What a supervisor tells an engine process to run. Importing this needs no torch."""

import json
from dataclasses import asdict, dataclass, field
from typing import Any, Literal, Self


@dataclass(frozen=True)
class Launch:
    model: str
    """A Hub id or a folder."""
    name: str
    """What clients call the model."""
    device: Literal["cpu", "cuda"]
    settings: dict[str, Any] = field(default_factory=dict)
    revision: str | None = None
    hub_token: str | None = field(default=None, repr=False)
    config: dict[str, Any] | None = None
    """A config.json's content, to run with random weights and no tokenizer instead of `model`."""
    host: str = "127.0.0.1"
    port: int = 0
    api_key: str | None = field(default=None, repr=False)
    """If set, every HTTP call must carry it as a bearer token."""
    trace_path: str | None = None
    """Where to record the requests' lengths and salted block hashes, for replay."""

    def to_json(self) -> str:
        return json.dumps(asdict(self))

    @classmethod
    def from_json(cls, line: str | bytes) -> Self:
        return cls(**json.loads(line))
