import json
import re
import signal
import subprocess

import httpx
import pytest

from support.server import KVDASH, run_kvdash
from support.shapes import TINY

TEN_BLOCKS = ["--kv-cache-memory-bytes", str(10 * 8192), "--device", "cpu", "--random-weights"]


@pytest.fixture
def config(tmp_path):
    (tmp_path / "tiny.json").write_text(json.dumps(TINY))
    return str(tmp_path / "tiny.json")


def test_a_clamp_is_printed_and_the_granted_length_is_served(config):
    command = [KVDASH, "serve", config, "--port", "0", "--cpu-offload-gb", "1", *TEN_BLOCKS]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        try:
            assert "Clamped from 4,096 to 144 tokens" in process.stdout.readline()
            url = re.search(r"http://127\.0\.0\.1:\d+/v1", process.stdout.readline())[0]
            body = {"model": config, "prompt": [1] * 140, "max_tokens": 4}
            usage = httpx.post(f"{url}/completions", json=body, timeout=120).json()["usage"]
        finally:
            process.send_signal(signal.SIGINT)

        assert usage["total_tokens"] == 144
        assert "max_model_len_clamped" in process.stderr.read()
        assert process.wait() == 0


def test_a_refused_start_exits_1_with_the_longest_length_and_a_command_that_fits(tmp_path, config):
    done = run_kvdash(tmp_path, "serve", config, "--port", "0", *TEN_BLOCKS)

    assert done.returncode == 1
    assert "at most 144 fit" in done.stdout
    assert "--max-model-len 144" in done.stdout


def test_a_bad_setting_exits_2_with_its_name(tmp_path, config):
    done = run_kvdash(tmp_path, "serve", config, "--max-model-len", "-7")

    assert done.returncode == 2
    assert "max_model_len" in done.stderr
