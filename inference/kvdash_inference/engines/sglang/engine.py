from kvdash_inference.commands.invocations import Launcher
from kvdash_inference.engines.base import EngineSpec
from kvdash_inference.engines.sglang.logs import LOG_FORMAT
from kvdash_inference.engines.sglang.metrics import METRICS_FORMAT
from kvdash_inference.engines.sglang.syntax import find_syntax

SGLANG = EngineSpec(
    name="sglang",
    title="SGLang",
    package="sglang",
    syntax=find_syntax,
    launcher=Launcher("sglang", program="sglang", entry_point="sglang.launch_server"),
    logs=LOG_FORMAT,
    metrics=METRICS_FORMAT,
)
