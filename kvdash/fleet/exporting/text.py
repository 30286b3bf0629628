"""Prometheus's text format. `prometheus_client` is too slow for a large fleet's 13,000 samples."""

from collections.abc import Iterable
from functools import lru_cache

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"
_ESCAPES = str.maketrans({"\\": r"\\", '"': r"\"", "\n": r"\n"})

Row = tuple[Iterable[str], float | None]


def family(name: str, description: str, labels: Iterable[str], rows: Iterable[Row], *, counts: bool = False) -> str:
    """A row whose value is None is left out."""
    name, kind = (f"kvdash_{name}_total", "counter") if counts else (f"kvdash_{name}", "gauge")
    names = tuple(labels)
    known = ((tuple(values), value) for values, value in rows if value is not None)
    samples = (f"{name}{_labels(names, values)} {float(value)}\n" for values, value in known)
    return f"# HELP {name} {description}\n# TYPE {name} {kind}\n{''.join(samples)}"


@lru_cache(maxsize=1 << 14)
def _labels(names: tuple[str, ...], values: tuple[str, ...]) -> str:
    escaped = (value.translate(_ESCAPES) for value in values)
    pairs = ",".join(f'{name}="{value}"' for name, value in zip(names, escaped, strict=True))
    return pairs and f"{{{pairs}}}"
