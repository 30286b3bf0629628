"""The outputs of `rocm-smi --showproductname --showmeminfo vram` and of `amd-smi static`."""

import re
from collections.abc import Iterator

from kvdash.profiles.importing.rows import HardwareRow, HardwareTable

ROCM_QUERY = "rocm-smi --showproductname --showmeminfo vram"

# rocm-smi prints one section after another, each with a line for every card.
_ROCM_LINE = re.compile(r"GPU\[(?P<index>\d+)\]\s*: (?P<key>[^:]+):\s*(?P<value>\S.*)")
_ROCM_KEYS = {"card series": "gpu", "gfx version": "capability", "vram total memory (b)": "memory"}
# amd-smi prints one card after another. Its sizes are in MiB, which it writes as MB.
_AMD_HEADING = re.compile(r"GPU: \d+")
_AMD_LINE = re.compile(r"(?P<key>[A-Z_]+): (?P<value>\S.*)")
_AMD_KEYS = {"MARKET_NAME": "gpu", "TARGET_GRAPHICS_VERSION": "capability", "SIZE": "memory"}
_TARGET = re.compile(r"gfx(9[\da-f]{2}|1\d{3})")
_LONGEST_LINE = 200


def read_amd_smi(lines: list[str]) -> HardwareTable | None:
    """None if the lines are of neither tool."""
    texts = list(enumerate((line.strip()[:_LONGEST_LINE] for line in lines), start=1))
    rows = [row for row in (*_rocm_smi(texts), *_amd_smi(texts)) if "gpu" in row.typed]
    for row in rows:
        # Some versions print gfx90a as gfx9010, and some print N/A.
        if not _TARGET.fullmatch(row.typed.get("capability", "")):
            row.typed.pop("capability", None)
    return HardwareTable(rows) if rows else None


def _rocm_smi(texts: list[tuple[int, str]]) -> Iterator[HardwareRow]:
    latest: dict[str, HardwareRow] = {}
    for number, text in texts:
        match = _ROCM_LINE.fullmatch(text)
        if match and (field := _ROCM_KEYS.get(match["key"].lower())):
            row = latest.get(match["index"])
            # A figure that comes again is of the next host's card.
            if row is None or field in row.typed:
                row = latest[match["index"]] = HardwareRow(number, {"owned": "1"})
                yield row
            row.typed[field] = f"{match['value']} B" if field == "memory" else match["value"]


def _amd_smi(texts: list[tuple[int, str]]) -> Iterator[HardwareRow]:
    row, section = None, ""
    for number, text in texts:
        if _AMD_HEADING.fullmatch(text):
            row = HardwareRow(number, {"owned": "1"})
            yield row
        elif text.endswith(":"):
            section = text
        elif row and section in ("ASIC:", "VRAM:"):
            match = _AMD_LINE.fullmatch(text)
            if match and (field := _AMD_KEYS.get(match["key"])):
                row.typed[field] = match["value"]
