from dataclasses import dataclass


@dataclass(frozen=True)
class Row:
    line: int
    typed: dict[str, str]
    """The fields that `read_hardware` takes."""


@dataclass(frozen=True)
class Rows:
    rows: list[Row]
    ignored_columns: tuple[str, ...] = ()
