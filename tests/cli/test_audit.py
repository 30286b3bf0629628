import json
import subprocess
import sys
from xml.etree import ElementTree

import pytest
from click.testing import CliRunner

from kvdash.cli import main
from support.shapes import TINY

FITS = "  - {name: small, model: tiny.json, gpu: L4}\n"
REFUSED = "  - {name: long <&>, model: Qwen/Qwen3-8B, gpu: L4}\n"
SHORT = "  - {name: short, model: tiny.json, gpu: L4, max_model_len: 16}\n"
UNKNOWN = "  - {name: odd, command: vllm serve qwen3-8b --model-impl transformers, gpu: H200}\n"
NOT_OURS = "  - {name: large, model: gpt-oss-120b, gpu: L40S}\n"
BROKEN = "  - {name: gone, model: ./gone, gpu: L4}\n"


@pytest.fixture
def fleet(tmp_path):
    def write(*pairs):
        (tmp_path / "tiny.json").write_text(json.dumps(TINY))
        (tmp_path / "fleet.yaml").write_text("policy: {least_context: 32}\nservers: prod\npairs:\n" + "".join(pairs))
        return str(tmp_path / "fleet.yaml")

    return write


@pytest.mark.parametrize(
    ("pairs", "options", "code", "said"),
    [
        ([FITS], [], 0, "0 of 1 pairs have findings. Skipped"),
        ([FITS, REFUSED], [], 1, "kvdash serve Qwen/Qwen3-8B"),
        ([SHORT], [], 1, "the policy asks for 32"),
        ([SHORT], ["--fail-on", "critical"], 0, "the policy asks for 32"),
        ([FITS, BROKEN], ["--fail-on", "critical"], 3, "Could not look"),
        ([UNKNOWN], [], 3, "Its verdict is unknown"),
        ([NOT_OURS], [], 1, "vllm serve openai/gpt-oss-120b"),
        ([], [], 2, "no pairs"),
        ([FITS], ["--export"], 2, "Use one of"),
    ],
)
def test_the_exit_code_says_what_was_found(fleet, pairs, options, code, said):
    done = CliRunner().invoke(main, ["audit", fleet(*pairs), *options])
    assert (done.exit_code, said in done.output) == (code, True), done.output


def test_more_replicas_are_a_remedy_with_no_new_command(tmp_path):
    policy = {"tpot_ms": 50, "request_rate": 30, "input_len": 1000, "output_len": 200}
    pair = {"model": "Qwen/Qwen3-8B", "gpu": "L40S", "engine": "vllm"}
    (tmp_path / "fleet.json").write_text(json.dumps({"policy": policy, "pairs": [pair]}))
    said = CliRunner().invoke(main, ["audit", str(tmp_path / "fleet.json")]).output
    assert ("replicas." in said, "more of the same card" in said, "vllm serve" in said) == (True, True, False)


def test_json_and_junit_are_written_without_django(fleet, tmp_path):
    script = "import sys; sys.modules['django'] = None; from kvdash.cli import main; main()"
    arguments = ["audit", fleet(FITS, REFUSED, BROKEN), "--json", "--junit", tmp_path / "report.xml"]
    done = subprocess.run([sys.executable, "-c", script, *arguments], capture_output=True, text=True)
    [audit] = json.loads(done.stdout)["audits"]
    assert [target["verdict"] for target in audit["targets"]] == ["fits", "refused", None]
    suite = ElementTree.parse(tmp_path / "report.xml").find("testsuite")
    assert suite.attrib == {"name": "fleet", "tests": "4", "failures": "1", "errors": "1", "skipped": "1"}
    assert suite.find("testcase[@name='long <&>']/failure").get("type") == "would_not_start"
