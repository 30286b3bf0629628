"""Admission, chunked prefill and preemption."""
