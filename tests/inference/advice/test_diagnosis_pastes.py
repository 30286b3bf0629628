"""What the doctor is told beside the log: a command, and a card."""

import json

import pytest

from kvdash_inference.errors import InputError
from kvdash_inference.manifests.pasted import read_command
from support.pastes import diagnosed, report_of, sample

ERROR = "(EngineCore pid=7) ValueError: No available memory for the cache blocks.\n"
FLAGS = "Qwen/Qwen3-8B --max-model-len 32768 --port 8001 --api-key zk3"
COMMANDS = [
    f"vllm serve {FLAGS}",
    f"(venv) ada@gpu-1:~/llm$ vllm serve {FLAGS} 2>&1 | tee log",
    f"root@gpu-1:/workspace# vllm serve {FLAGS}",
    f"I ran `vllm serve {FLAGS}` and it doesn't start:",
    f"Here's the command: python -m vllm.entrypoints.openai.api_server --model {FLAGS}",
    f"```bash\nvllm serve {FLAGS}\n```".replace(" --", " \\\n  --"),
    f"export MODEL=Qwen/Qwen3-8B\nvllm serve {FLAGS.replace('Qwen/Qwen3-8B', '$MODEL')}",
    f"docker run --gpus all \\\n  -e HF_TOKEN=zk3 vllm/vllm-openai:v0.19.0 \\\n  --model {FLAGS}",
    f"services:\n  llm:\n    image: vllm/vllm-openai:v0.19.0\n    command: --model {FLAGS}\n",
]


def codes(diagnosis):
    return [warning.code for warning in diagnosis.warnings]


@pytest.mark.parametrize("command", COMMANDS)
def test_a_command_before_or_after_the_log_is_used_without_its_secrets(command):
    for paste in (f"{command}\n{ERROR}", f"{ERROR}\n{command}", f"{command}\n{ERROR}".replace("\n", "\r\n")):
        diagnosis = diagnosed(paste)
        assert (diagnosis.log.model, diagnosis.log.settings) == ("Qwen/Qwen3-8B", {"max_model_len": 32768})
        assert all('--port 8001 --api-key "${API_KEY:?}"' in remedy.command for remedy in diagnosis.remedies)
        assert "zk3" not in json.dumps([diagnosis.to_json(), diagnosis.log.to_json()])


@pytest.mark.parametrize(
    "line",
    [
        "WARNING With `vllm serve`, you should provide the model as a positional argument",
        "usage: vllm serve [model_tag] [options]",
        "When I use vllm serve it crashes",
        "Example: sglang serve --model-path <model> [options]",
    ],
)
def test_a_mention_of_the_program_is_no_command(line):
    assert report_of(f"{line}\n{ERROR}") == report_of(ERROR)


@pytest.mark.parametrize("command", ["vllm serve Qwen/Qwen3-8B-AWQ --max-model-len 4096", "vllm serve Qwen/Qwen3-32B"])
def test_the_command_of_another_start_is_not_used(command):
    alone, diagnosis = diagnosed(sample("vllm-too-small")), diagnosed(f"{sample('vllm-too-small')}\n{command}")
    assert diagnosis.remedies == alone.remedies
    assert "command_differs" in codes(diagnosis)


def test_a_commands_removed_flags_tell_its_release():
    command = "python -m sglang.launch_server --model-path /ours --tp 2 --dp 2 --enable-dp-attention"
    remedy = diagnosed(f"{command}\nCapturing batches (bs=8)\nRuntimeError: CUDA error: out of memory").remedies[-1]
    assert remedy.command.endswith("--tp-size 2 --dp-size 2 --enable-dp-attention --disable-cuda-graph")


def test_no_card_is_inferred_from_a_share_that_the_log_does_not_show():
    diagnosis = diagnosed(sample("vllm-too-small").splitlines()[12], model="Qwen/Qwen3-8B-AWQ")
    assert "gpu_unknown" in codes(diagnosis)
    assert {remedy.basis for remedy in diagnosis.remedies} == {"log", "unchecked"}


@pytest.mark.parametrize(
    ("name", "gpu", "reason"),
    [
        ("vllm-v0-too-small", "rtx 3060", "The log's card has 23.58 GiB"),
        ("vllm-started", "L4", "at least 38.59 GiB"),
        ("vllm-too-small", "H100-80GB", "should leave about"),
    ],
)
def test_a_card_that_contradicts_the_log_is_named_and_not_used(name, gpu, reason):
    diagnosis = diagnosed(sample(name), gpu=gpu)
    [warning] = [each for each in diagnosis.warnings if each.code == "gpu_contradicts_log"]
    assert reason in warning.message
    assert diagnosis.log.gpu is None
    assert [each.command for each in diagnosis.remedies] == [each.command for each in diagnosed(sample(name)).remedies]


def test_real_logs_do_not_contradict_their_own_card(shared_data):
    paths = [*(shared_data / "h100" / "logs").glob("*.log"), *(shared_data / "logs").glob("[cdglpq]*.log")]
    for path in paths:
        assert not {"gpu_contradicts_log", "command_differs"} & {*codes(diagnosed(path.read_text(), gpu="H100-80GB"))}


BRANCHES = "if nvidia-smi topo -m | grep -q NV; then\n  vllm serve a/b -tp 2\nelse\n  vllm serve a/b -tp 2 %s\nfi\n"


def test_branches_that_differ_in_a_harmless_flag_are_one_server():
    assert read_command(BRANCHES % "--disable-custom-all-reduce").settings == {"tensor_parallel_size": 2}
    assert report_of(BRANCHES % "--disable-log-stats" + ERROR).settings == {"tensor_parallel_size": 2}


@pytest.mark.parametrize("flag", ["--max-model-len 64", "--enable-dbo", "--port 8001"])
def test_branches_that_differ_in_more_are_not(flag):
    with pytest.raises(InputError, match="2 times"):
        read_command(BRANCHES % flag)


def test_a_relative_folder_is_taken_for_the_model_it_is_named_for():
    diagnosis = diagnosed(f"vllm serve models/Llama-3.1-8B-Instruct\n{ERROR}", gpu="L4")
    assert diagnosis.checked_model == "meta-llama/Llama-3.1-8B-Instruct"
    assert all("serve models/Llama-3.1-8B-Instruct" in remedy.command for remedy in diagnosis.remedies)


@pytest.mark.parametrize(
    "sentence",
    [
        "I start my vllm server with `vllm serve Qwen/Qwen3-8B -tp 2` and get",
        "I ran :python -m sglang.launch_server --model-path Qwen/Qwen3-8B --tp 2    and it says:",
        "命令：vllm serve Qwen/Qwen3-8B -tp 2，然后报错",
    ],
)
def test_a_command_is_cut_out_of_its_sentence(sentence):
    report = report_of(f"{sentence}\nRuntimeError: CUDA error: out of memory")
    assert (report.model, report.settings) == ("Qwen/Qwen3-8B", {"tensor_parallel_size": 2})
