import json

from click.testing import CliRunner

from kvdash.cli import main
from support.traces import as_jsonl, chat_rows, row


def run(rows, *flags):
    return CliRunner().invoke(main, ["replay", "-", *flags], input=as_jsonl(rows))


def test_json_has_the_hit_rate_of_each_tier():
    rows = [row(time, ids) for time, ids in enumerate([[1, 2], [1, 3], [4, 5], [1, 3]])]

    report = json.loads(run(rows, "--device-blocks", "2", "--host-blocks", "2", "--serial", "--json").stdout)

    assert (report["hit_rate"], report["device_hit_rate"], report["host_hit_rate"]) == (3 / 8, 1 / 8, 2 / 8)


def test_a_model_and_a_card_are_told_how_much_host_memory_to_buy():
    done = run(chat_rows(), "--model", "Qwen/Qwen3-8B", "--gpu", "rtx 4090", "--kv-cache-memory-bytes", "1.5GiB")

    text = " ".join(done.stdout.split())
    assert done.exit_code == 0
    assert "iB lifts the hit rate from" in text
    assert "predicted for the RTX-4090" in text


def test_bad_input_exits_with_2():
    no_pool, broken = run(chat_rows()), run([{"timestamp": 0}], "--device-blocks", "9")

    assert (no_pool.exit_code, broken.exit_code) == (2, 2)
    assert "--device-blocks" in no_pool.stderr
    assert "Line 1 of the trace: it has no input_length" in broken.stderr
