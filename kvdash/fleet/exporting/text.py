"""Prometheus's text format. `prometheus_client` takes twice a page's time to write a large fleet's 13,000 samples."""

from collections.abc import Iterable
from functools import lru_cache

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"
_ESCAPES = str.maketrans({"\\": r"\\", '"': r"\"", "\n": r"\n"})

Row = tuple[Iterable[str], float | None]


def family(name: str, description: str, labels: Iterable[str], rows: Iterable[Row], *, counts: bool = False) -> str:
    """A row whose value is None is left out."""
    name, kind = (f"kvdash_{name}_total", "counter") if counts else (f"kvdash_{name}", "gauge")
    names = tuple(labels)
    samples = (f"{name}{_labels(names, tuple(values))} {float(value)}\n" for values, value in rows if value is not None)
    return f"# HELP {name} {description}\n# TYPE {name} {kind}\n{''.join(samples)}"


@lru_cache(maxsize=1 << 14)
def _labels(names: tuple[str, ...], values: tuple[str, ...]) -> str:
    pairs = ",".join(f'{name}="{value.translate(_ESCAPES)}"' for name, value in zip(names, values, strict=True))
    return pairs and f"{{{pairs}}}"
