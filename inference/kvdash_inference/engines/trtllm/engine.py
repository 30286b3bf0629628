from kvdash_inference.commands.invocations import Launcher
from kvdash_inference.engines.base import EngineSpec
from kvdash_inference.engines.trtllm.logs import LOG_FORMAT
from kvdash_inference.engines.trtllm.syntax import find_syntax

TRTLLM = EngineSpec(
    name="trtllm",
    title="TensorRT-LLM",
    package="tensorrt-llm",
    syntax=find_syntax,
    launcher=Launcher("trtllm", program="trtllm", entry_point="trtllm-serve"),
    logs=LOG_FORMAT,
)
