"""Start-up logs of other engines. A dialect is one file here and one line in `reading.DIALECTS`."""

from kvdash_inference.logs.reading import read_log
from kvdash_inference.logs.report import Report

__all__ = ["Report", "read_log"]
