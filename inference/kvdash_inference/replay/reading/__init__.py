"""Trace files, as people save them."""

from kvdash_inference.replay.reading.traces import MAX_TRACE_BYTES as MAX_TRACE_BYTES
from kvdash_inference.replay.reading.traces import read_trace as read_trace
