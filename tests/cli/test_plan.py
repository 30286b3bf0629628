import json
import shlex

from click.testing import CliRunner

from kvdash.cli import main
from support.traces import as_jsonl, chat_rows


def run(flags):
    line = f"plan llama-3.3-70b --context 8K --users 200 {flags}"
    return CliRunner().invoke(main, shlex.split(line), catch_exceptions=False)


def test_text_ranks_by_the_given_prices_and_ends_in_a_command_that_fits():
    done = run("--engine vllm --price H200=3.6 --price l40s=0,5")
    rows = [line.split() for line in done.stdout.splitlines() if " × " in line]
    assert (done.exit_code, rows[0][2], rows[1][2]) == (0, "L40S", "H200")
    assert "Ceiling" in done.stdout
    command = next(line for line in done.stdout.splitlines() if "vllm serve" in line)
    assert CliRunner().invoke(main, ["check", "--command", command, "--gpu", "L40S"]).exit_code == 0


def test_a_spreadsheet_gives_prices_and_counts(tmp_path):
    (tmp_path / "cards.csv").write_bytes("GPU;Price;Count\r\nh100;2,50;8\r\nL4;0,10;2\r\n".encode("utf-8-sig"))
    plan = json.loads(run(f"--hardware {tmp_path / 'cards.csv'} --only-owned --json").stdout)
    best = plan["setups"][0]
    assert (plan["engine"], best["gpu"], best["owned"]) == ("kvdash", "H100-80GB", True)
    assert best["cost_per_hour"] == 2.5 * best["gpu_count"]


def test_where_nothing_serves_both_engines_say_so_and_the_exit_code_is_1():
    done = run("--own T4=2 --only-owned")
    assert (done.exit_code, done.stdout.count("Nothing serves this")) == (1, 2)


def test_a_load_and_a_trace_are_held_within_both_limits(tmp_path):
    (tmp_path / "chat.jsonl").write_bytes(as_jsonl(chat_rows()))
    for load in ("--input-len 1K --output-len 200 --request-rate 20", f"--trace {tmp_path / 'chat.jsonl'}"):
        line = f"plan qwen3-8b {load} --ttft-ms 300 --tpot-ms 20ms --own h100=8 --price h100=2 --only-owned"
        best = json.loads(CliRunner().invoke(main, [*line.split(), "--json"]).stdout)["setups"][0]
        assert best["speed"]["ttft_ms"]["p90"] <= 300
        assert best["speed"]["tpot_ms"]["p90"] <= 20
        text = CliRunner().invoke(main, line.split()).stdout
        assert "p90 TTFT within 300 ms and TPOT within 20 ms" in text
        assert f" {best['cost_per_million_tokens']:.3g}\n" in text


def test_bad_input_exits_with_2():
    done = run("--price L40S=cheap")
    assert done.exit_code == 2
    assert "prices must be a number" in done.stderr
