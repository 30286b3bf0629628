"""Checks of SGLang's commands, as they are pasted."""

from kvdash_inference.advice.check import check
from kvdash_inference.advice.command_lines import serve_command
from kvdash_inference.advice.request import CheckRequest

LAUNCH = "python -m sglang.launch_server --model-path"
QWEN, DEEPSEEK = "Qwen/Qwen3-8B", "deepseek-ai/DeepSeek-V3"
V4_FLASH, V4_PRO = "deepseek-ai/DeepSeek-V4-Flash", "deepseek-ai/DeepSeek-V4-Pro"


def request(line, gpu="H200", version=None, program=LAUNCH):
    return CheckRequest.from_json({"command": f"{program} {line}", "engine_version": version, "hardware": {"gpu": gpu}})


def asked(line, gpu="H200", version=None):
    return check(request(line, gpu, version))


def commands(result):
    return [serve_command(CheckRequest.from_json(each.request)) for each in result.remedies]
