import json
import shlex
import subprocess
import sys
from xml.etree import ElementTree

import pytest
from click.testing import CliRunner
from markdown_it import MarkdownIt

from kvdash.cli import main
from support.manifests import deployment, with_script

REFUSED = deployment("--tensor-parallel-size=4", name="big", gpus=2)
UNKNOWN = deployment(name="open", card=None)


def run(line, text=None):
    return CliRunner().invoke(main, ["diff", *shlex.split(line)], input=text, catch_exceptions=False)


@pytest.mark.parametrize(
    ("text", "exit_code"),
    [
        (deployment(), 0),
        ("kind: Service", 0),
        (UNKNOWN + REFUSED, 1),
        (deployment() + UNKNOWN, 4),
        ("", 2),
        ("a: [", 2),
    ],
)
def test_the_exit_code_is_the_worst_verdict(text, exit_code):
    assert run("-", text).exit_code == exit_code


def test_json_has_the_fixed_fields(tmp_path):
    (tmp_path / "old.yaml").write_text(deployment())
    done = run(f"- --from {tmp_path} --json", deployment("--max-model-len=8192", replicas=3) + UNKNOWN)
    chat, unknown = json.loads(done.stdout)["servers"]

    fixed = [chat[name] for name in ("name", "engine", "model", "replicas", "gpus", "gpu", "settings")]
    assert fixed == ["chat", "vllm", "Qwen/Qwen3-8B", 3, 1, "L40S", {"max_model_len": 8192}]
    assert (chat["before"]["max_model_len"], chat["result"]["max_model_len"]) == (40960, 8192)
    assert (unknown["before"], unknown["gpu"], "result" in unknown) == (None, None, False)


def test_text_gives_the_remedy_with_its_line():
    assert "line 18: change the GPUs from 2 to 4" in run("-", REFUSED).stdout


def test_a_given_load_is_timed():
    done = run("- --json --input-len 500 --output-len 50 --request-rate 2", deployment())
    assert json.loads(done.stdout)["servers"][0]["result"]["speed"]["ttft_ms"]["p90"] > 0


def test_a_name_stays_text_and_a_secret_stays_out_in_every_report(tmp_path):
    name = "<b>|*x* [a](b) @team www.example.org \x1b[31m &amp; `"
    secret = with_script("vllm serve Qwen/Qwen3-8B --api-key zk3 --max-model-len 40960")
    done = run(
        f"- --gpu L4 --junit {tmp_path}/x --markdown {tmp_path}/m",
        deployment(name=name) + secret + UNKNOWN.replace("Qwen/", "/").replace("Qwen3", "m"),
    )
    junit, markdown = (tmp_path / "x").read_text(), (tmp_path / "m").read_text()
    suites, page = ElementTree.fromstring(junit), MarkdownIt("commonmark").enable("table").render(markdown)

    assert [suites.get(count) for count in ("tests", "failures", "errors")] == ["3", "1", "1"]
    assert suites.find(".//testcase").get("name") == name.replace("\x1b", " ")
    assert "<td>&lt;b&gt;|*x* [a](b) @\u200bteam www.example.org [31m &amp;amp; `</td>" in page
    assert "change max_model_len from 40960" in done.stdout
    assert not any(text in report for text in ("zk3", "\x1b") for report in (done.stdout, junit, markdown))


def test_a_long_markdown_report_fits_a_comment_and_keeps_the_failures():
    text = "".join(deployment(name=f"{number} {'_' * 140}") for number in range(120)) + REFUSED
    markdown = run("- --markdown -", text).stdout
    assert len(markdown) < 65_536
    assert "#### big" in markdown
    assert "more are left out" in markdown


def test_it_loads_neither_django_nor_torch():
    code = "import sys; from kvdash.cli import main; main(['diff', '-', '--junit', '-'], standalone_mode=False)"
    command = [sys.executable, "-X", "importtime", "-c", code]
    done = subprocess.run(command, input=REFUSED, capture_output=True, text=True, check=False)
    imported = {line.split("|")[-1].strip() for line in done.stderr.splitlines()}

    assert (done.returncode, "yaml" in imported) == (1, True)
    assert not imported & {"django", "torch", "httpx"}
