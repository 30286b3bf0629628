"""The outputs of `nvidia-smi` that have no header: its table, `-L`, and a query with `noheader`."""

import re
from collections.abc import Iterator
from itertools import pairwise

from kvdash.profiles.importing.rows import HardwareRow, HardwareTable
from kvdash_inference.errors import InputError
from kvdash_inference.hardware.cards import CARDS

QUERY = "nvidia-smi --query-gpu=name,memory.total,compute_cap --format=csv"

_LISTED = re.compile(r"GPU \d+: (?P<gpu>.+) \(UUID: GPU-.*")
_QUERIED = re.compile(r"(?P<gpu>[^,]+), ?(?P<memory>\d{4,7})( ?MiB)?(, ?(?P<capability>\d+\.\d))?")
_TABLE_NAME = re.compile(r"\| +\d+ +(\S.*?) +(?:On|Off|WDDM|TCC|MCDM) +\|")
_TABLE_TOTAL = re.compile(r"MiB */ *(\d+)MiB")
_LONGEST_LINE = 200


def read_nvidia_smi(lines: list[str]) -> HardwareTable:
    return HardwareTable([HardwareRow(line, {**typed, "owned": "1"}) for line, typed in _cards(lines)])


def _cards(lines: list[str]) -> Iterator[tuple[int, dict[str, str]]]:
    texts = [line.strip()[:_LONGEST_LINE] for line in lines]
    is_query = any(map(_QUERIED.fullmatch, texts))
    for number, (text, below) in enumerate(pairwise([*texts, ""]), start=1):
        if match := _LISTED.fullmatch(text):
            yield number, match.groupdict()
        elif match := _QUERIED.fullmatch(text):
            yield number, match.groupdict("") | {"memory": f"{match['memory']} MiB"}
        elif match := _TABLE_NAME.match(text):
            if not (total := _TABLE_TOTAL.search(below)):
                raise InputError(f"Line {number + 1} should give the memory of {match[1]}. Paste the whole table.")
            yield number, {"gpu": _whole_name(match[1], int(total[1]), number), "memory": f"{total[1]} MiB"}
        elif is_query and text:
            raise InputError(f"Line {number} is not a name and a size in MiB, as the other lines are: {text!r:.60}.")


def _whole_name(name: str, total_mib: int, line: int) -> str:
    """The table cuts long names short."""
    if not name.endswith("..."):
        return name
    start = name.removesuffix("...")
    of_size = (card for card in CARDS if card.driver_total_mib == total_mib)
    cards = [card for card in of_size if card.driver_name.startswith(start)]
    # The editions of one card differ only at the end of their names.
    names = [card.driver_name for card in cards if card.is_common or len(cards) == 1]
    if len(names) != 1:
        raise InputError(f"Line {line} cuts the name {name!r} short. Import the output of `{QUERY}` instead.")
    return names[0]
