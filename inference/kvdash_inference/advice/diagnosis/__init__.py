"""What a start-up log means, and what to run instead."""

from kvdash_inference.advice.diagnosis.diagnose import diagnose
from kvdash_inference.advice.diagnosis.paste import read_log
from kvdash_inference.advice.diagnosis.result import Diagnosis

__all__ = ["Diagnosis", "diagnose", "read_log"]
