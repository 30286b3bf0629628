"""Only values that are known to be harmless leave a command or a log."""

import json
import shlex
import subprocess

import pytest

from kvdash_inference.advice.check import check
from kvdash_inference.advice.command_lines import check_command, serve_command
from kvdash_inference.advice.diagnosis import diagnose
from kvdash_inference.advice.lookup import Lookup
from kvdash_inference.advice.request import CheckRequest
from kvdash_inference.errors import InputError
from support.pastes import report_of
from support.shell import as_a_shell_reads

SECRET = "zk3"
FLAGS = [
    "--api-key zk3",
    "--api-k zk3",
    "--api-key '$zk3'",
    "--ssl-keyf zk3",
    "--api-key -Zk3",
    "--api-key -zk3",
    "--api-key --zk3",
    "--api-key first -zk3 third",
    "--hf-token=zk3",
    "--redis-pwd zk3",
    "--redis-pwd -zk3",
    "--pin=zk3",
    "--model-loader-extra-config.secretAccessKey zk3",
    """--model-loader-extra-config '{"secretAccessKey": "zk3"}'""",
    """--kv-transfer-config '{"kv_role": "kv_both", "kv_connector_extra_config": {"redis_pwd": "zk3"}}'""",
    """--hf-overrides '{"text_config": {"anything": "zk3"}}'""",
    """--hf-overrides "{'anything': 'zk3'}" """,
    """--speculative-config '{"model": "https://me:a/zk3@example.com/draft"}'""",
    "--speculative-config.login zk3",
    "--tokenizer https://example.com/zk3/tokenizer",
    "--tokenizer me:a/zk3@example.com",
    "--master-addr me:zk3@head",
    "--tokenizer hf_zk3" + "x" * 31,
    "--lora-modules a=/adapters/a b=s3://bucket/b?signature=zk3",
    "--served-model-name 'chat --api-key zk3'",
]


def pasted(command):
    return CheckRequest.from_json({"command": command, "hardware": {"gpu": "L4"}})


@pytest.mark.parametrize("flags", FLAGS)
def test_a_secret_reaches_no_request_warning_or_command(flags):
    request = pasted(f"HF_TOKEN=zk3 vllm serve qwen3-8b {flags} --port 1")
    shown = json.dumps([request.to_json(), check(request).to_json(), check_command(request)])
    assert SECRET not in shown.lower()
    assert "secret_dropped" in shown
    assert serve_command(request).endswith(':?}" --port 1')
    assert CheckRequest.from_json(request.to_json()) == request


@pytest.mark.parametrize(
    "command",
    [
        "vllm serve https://me:a/zk3@example.com/model",
        "vllm serve 'qwen3-8b --api-key zk3'",
        "vllm serve qwen3-8b --dtype 'auto --api-key zk3'",
        "vllm serve qwen3-8b --use-key zk3",
        "vllm serve qwen3-8b --api-key=a -Zk3",
        "command: [vllm, serve, --api-key, zk3",
    ],
)
def test_an_error_quotes_no_secret(command):
    with pytest.raises(InputError) as raised:
        pasted(command)
    assert SECRET not in str(raised.value).lower()


def test_a_model_that_is_an_address_with_a_login_is_refused_unquoted():
    with pytest.raises(InputError, match="may hold credentials") as raised:
        CheckRequest.from_json({"model": "https://me:a/zk3@example.com/m", "hardware": {"gpu": "L4"}})
    assert SECRET not in str(raised.value)


@pytest.mark.parametrize(
    "flags",
    [
        "--host 0.0.0.0 --port 9000 --served-model-name chat 'our model'",
        "--lora-modules sql=/adapters/sql two=s3://bucket/two --ssl-keyfile /etc/tls/key.pem",
        "--speculative-config.prompt_lookup_max 4",
        """--kv-transfer-config '{"kv_connector": "NixlConnector", "kv_role": "kv_both"}'""",
        "--compilation-config.cudagraph_mode FULL --limit-mm-per-prompt.image 0",
    ],
)
def test_harmless_values_are_kept_as_they_are(flags):
    assert pasted(f"vllm serve qwen3-8b {flags}").to_json()["flags"] == flags


@pytest.mark.parametrize(
    "model", ["/mnt/hf_cache_directory/m", "team:chat@eu", "/home/me@corp/m", "C:\\models\\m", "https://hf.co/a/b"]
)
def test_an_unusual_name_or_folder_is_not_taken_for_a_secret(model):
    assert CheckRequest.from_json({"model": model, "hardware": {"gpu": "L4"}}).model == model


def test_a_shell_fills_in_the_key_and_will_not_start_the_server_without_it():
    script = 'vllm() { printf "%s\\n" "$@"; }; ' + serve_command(pasted("vllm serve qwen3-8b --api-key zk3"))
    filled = subprocess.run(["/bin/sh", "-c", script], env={"API_KEY": "a b"}, capture_output=True, text=True)
    assert filled.stdout.splitlines() == ["serve", "Qwen/Qwen3-8B", "--api-key", "a b"]
    unset = subprocess.run(["/bin/sh", "-c", script], env={}, capture_output=True, text=True)
    assert (unset.stdout, "API_KEY" in unset.stderr) == ("", True)


def test_the_line_that_checks_again_needs_no_variable_set():
    request = pasted("vllm serve qwen3-8b --api-key zk3 --port $PORT")
    [words] = as_a_shell_reads([check_command(request)], program="kvdash")
    assert words[-1] == f"--flags={request.to_json()['flags']}"


def test_a_number_in_a_plugins_own_settings_is_kept_only_under_a_known_key():
    line = """vllm serve qwen3-8b --kv-transfer-config '{{"kv_connector_extra_config": {{"{}": 987654}}}}'"""
    assert ["987654" in serve_command(pasted(line.format(key))) for key in ("pin", "num_cpu_blocks")] == [False, True]


def test_variables_expand_and_nothing_else_runs():
    flags = "--api-key $MY_KEY --port $(PORT) --download-dir ~/${SUB}x/$SUB --served-model-name '$(echo no)' 'a b$SUB'"
    line = serve_command(pasted(f"vllm serve qwen3-8b {flags}"))
    names = "--served-model-name '$(echo no)' 'a bs'"
    variables = {"MY_KEY": "k k", "PORT": "1", "SUB": "s", "HOME": "/h"}

    assert as_a_shell_reads([line], variables) == [
        shlex.split("serve Qwen/Qwen3-8B --api-key 'k k' --port 1 --download-dir /h/sx/s " + names)
    ]


@pytest.mark.parametrize(
    "listed",
    [
        {"model_loader_extra_config": {"secretAccessKey": SECRET}},
        {"kv_transfer_config": {"kv_connector_extra_config": {"redis_pwd": SECRET}}},
        {"otlp_traces_endpoint": f"https://me:a/{SECRET}@example.com"},
        {"tokenizer": f"https://me:a/{SECRET}@example.com"},
        {"model": f"https://me:a/{SECRET}@example.com"},
        {"redis_pwd": SECRET},
    ],
    ids=lambda listed: next(iter(listed)),
)
def test_a_logs_secret_is_neither_kept_nor_shown(listed):
    log = report_of(f"non-default args: {listed | {'port': 1}}\nValueError: No available memory for the cache blocks.")
    diagnosis = diagnose(log, Lookup())
    assert SECRET not in json.dumps([log.to_json(), diagnosis.to_json()])
    assert diagnosis.remedies[0].command.endswith("--port 1")
