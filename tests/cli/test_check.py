import json
import shlex
import subprocess
import sys

import pytest
from click.testing import CliRunner

from kvdash.cli import main
from support.shapes import WIDE


def run(line, **options):
    return CliRunner().invoke(main, ["check", *shlex.split(line)], catch_exceptions=False, **options)


@pytest.fixture
def wide(tmp_path):
    (tmp_path / "wide").mkdir()
    (tmp_path / "wide" / "config.json").write_text(json.dumps(WIDE))
    return tmp_path / "wide"


@pytest.mark.parametrize(
    ("flags", "exit_code", "granted"),
    [("--max-model-len 1616", 0, 1616), ("--max-model-len 4096", 1, None), ("--cpu-offload-gb 2", 3, 1616)],
)
def test_the_exit_code_is_the_verdict_and_json_answers_for_our_engine(wide, flags, exit_code, granted):
    done = run(f"{wide} --gpu h100 --kv-cache-memory-bytes 1GiB --json {flags}")
    result = json.loads(done.stdout)
    assert (done.exit_code, result["engine"], result["max_model_len"]) == (exit_code, "kvdash", granted)


def test_an_unknown_verdict_exits_with_4_and_stands_out_from_a_note():
    done = run("--command 'vllm serve qwen3-8b --model-impl transformers --api-key zk3' --gpu h100")

    assert done.exit_code == 4
    assert "  ? kvdash does not count another way to run the model (--model-impl)" in done.stdout
    assert "  Note: The value of --api-key" in done.stdout
    assert "vllm serve" not in done.stdout


def test_the_exit_code_is_never_that_of_an_engine_that_cannot_run_the_model():
    assert json.loads(run("gpt-oss-20b --gpu h100 --json").stdout)["engine"] == "vllm"
    assert [run(f"gpt-oss-20b --gpu h100 {flags}").exit_code for flags in ("", "--engine kvdash")] == [0, 1]


def test_text_shows_both_engines_side_by_side_with_their_users_and_commands():
    lines = run("Qwen/Qwen3-32B --gpu L40S --gpus 2 --max-model-len 32k").stdout.splitlines()
    assert [line.split(":")[0] for line in lines if "Fits 32,000 tokens" in line] == ["kvdash", "vLLM 0.36.0"]
    assert ["Users", "at", "32,000", "1", "2"] in [line.split() for line in lines]
    assert "  vllm serve Qwen/Qwen3-32B --max-model-len 32000 --tensor-parallel-size 2" in lines


def test_where_one_engine_rejects_the_settings_the_other_answers():
    done = run("qwen3-8b --gpu h100 --block-size 8")
    assert done.exit_code == 0
    assert "No answer for vllm" in done.stdout


def test_a_pasted_command_is_checked_for_vllm_and_its_remedies_keep_its_other_flags():
    pasted = "vllm serve Qwen/Qwen3-8B-AWQ --port 9000 --max-model-len=32K --enable-lora"
    done = run(f"--command {shlex.quote(pasted)} --gpu 'rtx 3060'")
    assert done.exit_code == 1
    first = next(line.strip() for line in done.stdout.splitlines() if "vllm serve" in line)
    assert "--enable-lora --port 9000" in first
    assert run(f"--command {shlex.quote(first)} --gpu 'rtx 3060'").exit_code == 0


def test_model_and_flags_win_over_a_pasted_command():
    done = run("qwen3-8b --command 'vllm serve /models/q --max-model-len 99' --max-model-len 50 --gpu h100 --json")
    assert json.loads(done.stdout)["max_model_len"] == 50


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("--gpu L4", "Give MODEL"),
        ("qwen3-8b", "--gpu"),
        ("qwen3-8b --gpu a100", "A100-40GB, A100-80GB"),
        ("qwen3-8b --gpu L4 --gpus 3", "does not divide"),
        ("qwen3-8b --gpu L4 --cpu-offload-gb -1", "negative"),
        ("qwen3-8b --gpu L4 --engine tgi", "kvdash or vllm"),
        ("./nowhere --gpu L4", "no file or folder"),
        ("qwen3-8b --batch -", "Give no others"),
    ],
)
def test_bad_input_exits_with_2_and_names_the_cause(line, words):
    done = run(line)
    assert (done.exit_code, done.stdout) == (2, "")
    assert words in done.stderr


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_batch_reads_paths_from_beside_its_file_and_exits_with_0(wide, encoding):
    rows = [{"id": name, "request": {"model": f"./{name}", "hardware": {"gpu": "h100"}}} for name in ("wide", "gone")]
    batch = wide.parent / "checks.jsonl"
    batch.write_bytes("".join(json.dumps(row) + "\r\n" for row in rows).encode(encoding))
    done = run(f"--batch {batch}")
    found, missing = map(json.loads, done.stdout.splitlines())
    assert (done.exit_code, found["result"]["verdict"], missing["id"]) == (0, "fits", "gone")
    assert "no file or folder" in missing["error"]


def test_check_and_plan_load_nothing_heavy():
    script = "import sys, kvdash.cli.check, kvdash.cli.plan; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout.split()
    assert not {"django", "torch", "numpy", "huggingface_hub"} & set(loaded)


def test_a_pasted_folder_of_another_machine_is_taken_for_the_model_of_its_name():
    result = json.loads(run("--command 'vllm serve $HOME/models/Qwen3-8B' --gpu h100 --json").stdout)
    assert (result["max_model_len"], result["warnings"][0]["code"]) == (40960, "model_assumed")
