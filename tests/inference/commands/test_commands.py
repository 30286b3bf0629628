import shlex

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kvdash_inference.advice.check import check
from kvdash_inference.advice.command_lines import serve_command
from kvdash_inference.advice.request import CheckRequest
from kvdash_inference.commands.judging import moving_memory
from kvdash_inference.engines.registry import ENGINES
from kvdash_inference.errors import InputError
from kvdash_inference.manifests.pasted import read_command
from support.shell import as_a_shell_reads

SYNTAX = ENGINES["vllm"].syntax(None)
MODEL = "Qwen/Qwen3-8B"
SETTINGS = {"max_model_len": 32000, "tensor_parallel_size": 2}
FLAGS = "--max-model-len 32000 --tensor-parallel-size 2"
FORMS = {
    "plain": f"vllm serve {MODEL} {FLAGS}",
    "continued": f"vllm serve {MODEL} \\\n  --max-model-len=32k \\\n  -tp 2",
    "windows": f"\ufeffvllm serve {MODEL} `\r\n  --max_model_len 32000 `\r\n  --tensor_parallel_size=2\r\n",
    "flattened": f"$ vllm serve {MODEL} \\ --max-model-len 32000 \\ -tp=2",
    "model last": f"vllm serve {FLAGS} {MODEL}",
    "fenced": f"```bash\nvllm serve “{MODEL}” —max-model-len 32000 -tp 2 # for now\n```",
    "prefixed": f"CUDA_VISIBLE_DEVICES=0,1 nohup uv run vllm serve {MODEL} {FLAGS} > vllm.log 2>&1 &",
    "script": f'#!/bin/sh\nexport M="{MODEL}"\nexec vllm serve "$M" --max-model-len ${{LEN:-32000}} -tp 2 | tee log',
    "placeholders": f"docker run -e HF_TOKEN=<your token> -v <dir>:/hf vllm/vllm-openai {MODEL} {FLAGS}",
    "array": f'ARGS=(\n  --max-model-len 32000 # ours\n  -tp 2\n)\nvllm serve {MODEL} "${{ARGS[@]}}"',
    "notebook": f"!vllm serve {MODEL} {FLAGS}",
    "root's prompt": f"# vllm serve {MODEL} {FLAGS}",
    "user's prompt": f"[me@gpu-01 ~]$ vllm serve {MODEL} {FLAGS}",
    "module": f"python3 -m vllm.entrypoints.openai.api_server --model {MODEL} {FLAGS}",
    "systemd": f"[Service]\nUser=llm\nExecStart=/opt/venv/bin/vllm serve {MODEL} \\\n  {FLAGS}\nRestart=always",
    "docker": f"sudo docker run --rm -it --gpus all -v ~/hf:/hf -p 80:8000 --ipc=host vllm/vllm-openai {MODEL} {FLAGS}",
    "docker, own image": f"docker run --gpus '\"device=0,1\"' -e A=b llm:1 --model {MODEL} {FLAGS}",
    "dockerfile": f'FROM vllm/vllm-openai\nCMD ["--model", "{MODEL}", "--max-model-len", "32000", "-tp", "2"]',
    "compose": f"services:\n  llm:\n    image: vllm/vllm-openai\n    command: >\n      --model {MODEL}\n      {FLAGS}",
    "kubernetes": "spec:\n  containers:\n  - image: vllm/vllm-openai\n    command: [/bin/sh, -c]\n"
    f"    args: ['vllm serve $(M) {FLAGS}']\n    env:\n    - {{name: M, value: {MODEL}}}\n"
    "    livenessProbe:\n      exec:\n        command: [curl, localhost]",
    "argument list": f'- --model\n    - {MODEL}\n    - --max-model-len\n    - "32000"\n    - --tensor-parallel-size=2',
    "json list": f'["--model", "{MODEL}", "--max-model-len", 32000, "-tp", "2"]',
    "config": f"# ours\nmodel: {MODEL}\nmax-model-len: 32k\ntensor_parallel_size: 2\n",
    "half-mended dashes": f"uvx vllm@latest serve {MODEL} –-max-model-len 32000 -tp 2",
    "substitution": f"docker container run -u $(id -u | head) vllm/vllm-openai {MODEL} {FLAGS}",
    "apptainer": f"apptainer run --nv vllm.sif --model {MODEL} {FLAGS}",
    "defaults": f': ${{M:={MODEL}}}\nsrun vllm serve --headless $M {FLAGS} "$@"',
    "systemd's variables": f'[Service]\nEnvironment="M={MODEL}"\nExecStart=/opt/vllm serve ${{M}} {FLAGS}',
    "compose, through a shell": "services:\n  llm:\n    entrypoint: [bash, -c, 'exec vllm serve $$M \"$$@\"', --]\n"
    f"    command: {FLAGS}\n    environment: [M={MODEL}]",
    "bare flags": f"--model {MODEL}\n--max-model-len 32000\n--tensor-parallel-size 2",
}


@pytest.mark.parametrize("form", FORMS)
def test_every_way_to_write_a_command_reads_alike(form):
    command = read_command(FORMS[form])
    assert (command.model, command.settings, moving_memory(SYNTAX, command.flags)) == (MODEL, SETTINGS, {})
    assert CheckRequest.from_json({"command": FORMS[form], "hardware": {"gpu": "L4"}}).hardware.count == 2


def test_switches_and_sizes_mean_what_they_mean_to_vllm():
    command = read_command("vllm serve --enforce-eager m --no-enable-prefix-caching --max-model-len 32K -q awq")
    expected = {"enforce_eager": True, "enable_prefix_caching": False, "max_model_len": 32768, "quantization": "awq"}
    assert (command.model, command.settings) == ("m", expected)


@pytest.mark.parametrize(
    "text",
    [
        "docker run vllm/vllm-openai:v0.19.1 --model m",
        "base: &base\n  image: vllm/vllm-openai:${TAG:-v0.19.1}\nllm:\n  <<: *base\n  command: m",
    ],
)
def test_an_images_tag_gives_the_version(text):
    assert read_command(text).engine_version == "0.19.1"


@pytest.mark.parametrize(
    "line",
    [
        "VLLM_ALLOW_LONG_MAX_MODEL_LEN=1 vllm serve m",
        "vllm serve m --hf-overrides.max_position_embeddings 131072",
        """docker run vllm/vllm-openai:v0.11.0 m"""
        """ --rope-scaling '{"rope_type":"yarn","factor":4.0,"original_max_position_embeddings":32768}'""",
    ],
)
def test_a_command_may_raise_the_models_limit(line):
    settings = read_command(f"{line} --max-model-len 128K").settings
    assert settings == {"max_model_len": 131072, "raised_model_limit": 131072}
    assert read_command(SYNTAX.command("m", settings)).settings == settings


def test_a_placeholder_hides_no_flag_after_it():
    assert read_command("vllm serve m --api-key <your-key> --max-model-len 4096").settings == {"max_model_len": 4096}


def test_a_variable_that_moves_memory_travels_with_the_check():
    pasted = {"command": "VLLM_USE_DEEP_GEMM=0 PATH=/x vllm serve qwen3-8b -O3", "hardware": {"gpu": "L4"}}
    stored = CheckRequest.from_json(CheckRequest.from_json(pasted).to_json())
    assert serve_command(stored) == "VLLM_USE_DEEP_GEMM=0 vllm serve Qwen/Qwen3-8B --optimization-level 3"
    assert "(VLLM_USE_DEEP_GEMM)" in str(check(stored).warnings)


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("ls -l", "No vLLM or SGLang command"),
        ("vllm serve --port 1", "names no model"),
        ("vllm serve $MODEL", r"\$MODEL, which the paste does not define"),
        ("vllm serve m $EXTRA", r"does not define \$EXTRA"),
        ("vllm serve 'm", "never closes"),
        ("vllm serve m --max-model-len", "has no value"),
        ("vllm serve m --gpu-memory-utilization 90", "gpu_memory_utilization"),
        ("vllm serve a\nvllm serve b", "2 times"),
        ("a: " + "[" * 5000, "YAML"),
        ("vllm serve m" + " --x" * 200, "201 flags"),
        ("x" * 70_000, "the limit is"),
    ],
    ids=lambda value: value[:20],
)
def test_a_bad_command_is_refused_with_its_reason(text, reason):
    with pytest.raises(InputError, match=reason):
        read_command(text)


def test_a_printed_command_keeps_a_name_as_one_word():
    model = "/models/it's; echo $(id)"
    assert shlex.split(SYNTAX.command(model, SETTINGS)) == ["vllm", "serve", model, *FLAGS.split()]


@settings(max_examples=300, derandomize=True, deadline=None)
@given(st.sampled_from(list(FORMS.values())), st.integers(0, 200), st.integers(0, 9), st.text("-=:'\"\\$[]{}&*\n a0²"))
def test_a_mangled_command_is_refused_or_survives_being_printed(text, start, cut, inserted):
    try:
        command = read_command(text[:start] + inserted + text[start + cut :])
    except InputError:
        return
    again = read_command(SYNTAX.command(MODEL, command.settings, command.flags))
    assert (again.settings, again.flags) == (command.settings, command.flags)


@pytest.mark.parametrize(
    "script",
    [
        "{serve} --port ${{PORT:-8000}}",
        '{serve} --port="${{PORT-8000}}"',
        'P="${{PORT:-8000}}"\n{serve} --port $P',
        ": ${{PORT:=8000}}\n{serve} --port $PORT",
    ],
)
def test_a_harmless_flags_variable_keeps_its_default_and_stays_expandable(script):
    serve = f"vllm serve {MODEL} --max-model-len ${{LENGTH:-4096}} --api-key ${{API_KEY:-hunter2}}"
    fields = {"command": script.format(serve=serve), "hardware": {"gpu": "L4"}}
    printed = serve_command(CheckRequest.from_json(CheckRequest.from_json(fields).to_json()))
    assert "--max-model-len 4096" in printed
    assert "hunter2" not in printed
    for variables, port in (({}, "8000"), ({"PORT": "9000"}, "9000")):
        [words] = as_a_shell_reads([printed], {"API_KEY": "key", **variables})
        assert words[words.index("--port") + 1] == port


def test_a_default_that_may_be_a_secret_or_a_command_is_not_printed_in_its_variable():
    flags = f"--served-model-name ${{NAME:-hf_{'a' * 20}}} --host '${{HOST:-$(id)}}'"
    printed = SYNTAX.line(read_command(f"vllm serve {MODEL} {flags}").flags)
    assert "hf_a" not in printed
    assert "HOST:-" not in printed
