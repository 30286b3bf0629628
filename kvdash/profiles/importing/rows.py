from dataclasses import dataclass


@dataclass(frozen=True)
class HardwareRow:
    line: int
    typed: dict[str, str]
    """The fields that `read_hardware` takes."""


@dataclass(frozen=True)
class HardwareTable:
    rows: list[HardwareRow]
    ignored_columns: tuple[str, ...] = ()
