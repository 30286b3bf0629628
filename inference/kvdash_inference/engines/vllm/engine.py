from kvdash_inference.commands.invocations import Launcher
from kvdash_inference.engines.base import SizedEngine
from kvdash_inference.engines.vllm.config import model_limit
from kvdash_inference.engines.vllm.fit import fit
from kvdash_inference.engines.vllm.logs import LOG_FORMAT
from kvdash_inference.engines.vllm.metrics import METRICS_FORMAT
from kvdash_inference.engines.vllm.syntax import find_syntax
from kvdash_inference.engines.vllm.versions import find_release

VLLM = SizedEngine(
    name="vllm",
    title="vLLM",
    package="vllm",
    syntax=find_syntax,
    launcher=Launcher("vllm", program="vllm", entry_point="vllm.entrypoints."),
    logs=LOG_FORMAT,
    metrics=METRICS_FORMAT,
    fit=fit,
    model_limit=model_limit,
    series=lambda version: find_release(version).number[:2],
    eight_bit_weights="fp8",
)
