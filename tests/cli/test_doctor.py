import json
import re

from click.testing import CliRunner

from kvdash.cli.doctor import command
from support.pastes import LOGS, sample


def test_doctor_prints_a_command_on_one_line():
    done = CliRunner().invoke(command, [str(LOGS / "vllm-too-small.log"), "--gpu", "rtx 3060"])
    assert done.exit_code == 0
    assert re.search(
        r" vllm serve Qwen/Qwen3-8B-AWQ --max-model-len 26608 --port 8001 .* --hf-token \S+\n", done.output
    )


def test_doctor_reads_standard_input_and_prints_json():
    answer = json.loads(CliRunner().invoke(command, ["-", "--json"], input=sample("sglang-started")).output)
    assert (answer["engine"], answer["outcome"], answer["cause"]) == ("sglang", "started", None)
    assert answer["reported"] == {"weights_gib": 13.9, "kv_available_gib": 5.72, "kv_tokens": 75000}
