"""Every command that kvdash prints parses in its version, and asks for the cards that it names."""

import re
from contextlib import suppress
from itertools import product
from math import prod
from random import Random

import pytest

from kvdash.audits.rules.evaluation import audit_target
from kvdash.audits.rules.policy import Policy
from kvdash.audits.rules.target import AuditedSetup, Target
from kvdash_inference.advice.check import check
from kvdash_inference.advice.command_lines import serve_command
from kvdash_inference.advice.diagnosis import diagnose
from kvdash_inference.advice.lookup import Lookup
from kvdash_inference.advice.request import CheckRequest
from kvdash_inference.advice.search.demand import Demand
from kvdash_inference.advice.search.plan import search
from kvdash_inference.commands.arguments import read_arguments
from kvdash_inference.commands.judging import rejections
from kvdash_inference.engines.registry import ENGINES
from kvdash_inference.errors import InputError
from support.pastes import report_of, sample
from support.shell import as_a_shell_reads
from tools.releases import source
from tools.releases.probe import probe

VLLM = ENGINES["vllm"]
TABLE = VLLM.syntax(None).release.table
NEWEST = TABLE.versions[-1]
SIZES = ("tensor_parallel_size", "pipeline_parallel_size", "data_parallel_size")
VARIABLES = {"API_KEY": "key", "HF_TOKEN": "token", "PORT": "9000", "HOME": "/home/a b"}
MODELS = ("qwen3-8b", "qwen3-32b", "qwen3-30b-a3b", "deepseek-v3", "gemma-3-27b", "qwen3.5-27b", "gpt-oss-120b")
FLAGS = (
    "-tp 2",
    "-pp 2",
    "-dp 2",
    "-dp 4 -ep -dpl 4",
    "-tp 4 --nnodes 2",
    "--max-model-len auto",
    "--max-model-len 32k",
    "--kv-cache-dtype fp8_e5m2",
    "--kv-cache-memory-bytes 2G",
    "--gpu-memory-utilization 0.5",
    "--no-enable-prefix-caching --enforce-eager",
    "--enable-lora --max-loras 4 --max-lora-rank 64",
    """--speculative-config '{"method": "ngram", "num_speculative_tokens": 3, "prompt_lookup_max": 4}'""",
    """-cc '{"cudagraph_mode": "PIECEWISE"}' -O2""",
    "--api-key secret --port $PORT --download-dir ~/models",
    "--swap-space 4 --disable-log-requests",
    "--dtype bf16",
    "--quantization bitsandbytes",
    "--cpu-offload-gb 2.5 --kv-offloading-size 8",
)


def of_remedies(remedies, version):
    for remedy in (each for each in remedies if each.request["engine_version"] == version):
        request = CheckRequest.from_json(remedy.request)
        named = re.findall(r"[Uu]se (\d+) devices", remedy.summary) or re.findall(r"(\d+) \S+ in place of", remedy.cost)
        yield serve_command(request), int(named[-1]) if named else request.parallelism.ranks


def of_checks(version):
    random, policy = Random(version), Policy(least_users=200)
    for _ in range(120):
        command = " ".join(["vllm serve", random.choice(MODELS), *random.sample(FLAGS, 2)])
        hardware = {"gpu": random.choice(("L4", "H100-80GB", "H200")), "count": random.choice((None, None, 8))}
        with suppress(InputError):
            request = CheckRequest.from_json({"command": command, "engine_version": version, "hardware": hardware})
            result = check(request)
            if result.verdict != "refused":
                yield serve_command(request), result.parallelism.ranks
            yield from of_remedies(result.remedies, version)
            target = Target("pair", "a", read_setup=lambda: AuditedSetup.of_pair(request, Lookup()))  # noqa: B023
            for finding in audit_target(target, policy).findings:
                yield from of_remedies(finding.remedies, version)


def of_searches(version):
    demand = {"model": "qwen3-32b", "context": 8192, "users": 50, "engine": "vllm", "engine_version": version}
    for setup in search(Demand.from_json(demand), Lookup()).setups[::10]:
        yield setup.command, setup.gpu_count // setup.replicas


def of_the_doctor(version):
    for name in ("vllm-too-small", "vllm-v0-too-small"):
        text = sample(name)
        log = report_of(text.replace(report_of(text).engine_version, version))
        for remedy in diagnose(log, Lookup(), gpu="L4").remedies:
            yield remedy.command, remedy.request["hardware"]["count"] if remedy.request else None


def printed(version):
    """The words of each command, with the count of cards that kvdash names for it."""
    found = dict.fromkeys([*of_checks(version), *of_searches(version), *of_the_doctor(version)])
    lines, counts = zip(*found, strict=True)
    assert len(lines) > 100
    return as_a_shell_reads(lines, VARIABLES), counts


def faults(version, words):
    syntax = VLLM.syntax(version)
    return [each.message for each in rejections(syntax, {}, read_arguments(words[1:], syntax)[1:])]


@pytest.mark.parametrize("version", ["0.10.0", "0.19.0", "0.26.0", NEWEST])
def test_every_printed_command_is_right_by_the_table(version):
    for words, count in zip(*printed(version), strict=True):
        given = {flag.name: flag.values for flag in read_arguments(words[1:], VLLM.syntax(version))}
        sizes = {name: int(given.get(name, [1])[0]) for name in (*SIZES, "data_parallel_size_local", "nnodes")}
        ranks = prod(sizes[name] for name in SIZES)

        assert faults(version, words) == [], words
        assert count in (ranks, None), words
        assert sizes["data_parallel_size_local"] <= sizes["data_parallel_size"], words
        assert ranks % sizes["nnodes"] == 0, words
        assert "$" not in "".join(words)


def trial_lines(version):
    """Every flag of every release, bare and with values of each type."""
    spellings = VLLM.syntax(version).release.spellings
    values = ([], ["1"], ["1.5"], ["x"], ["{}"])
    names = (name for name in spellings if name not in ("model", "config"))
    return [["serve", "m", VLLM.syntax(version).spelled(name), *value] for name, value in product(names, values)]


@pytest.mark.skipif(not source.folder_of("vllm", NEWEST).exists(), reason="run `python -m tools.releases vllm --fetch`")
def test_the_newest_parser_itself_agrees():
    lines, counts = printed(NEWEST)
    trials = trial_lines(NEWEST)
    facts, parsed = probe(VLLM, NEWEST, lines + trials)

    assert facts == TABLE.facts(NEWEST)
    for words, count, values in zip(lines, counts, parsed, strict=False):
        assert "error" not in values, (words, values)
        assert count in (prod(values[name] for name in SIZES), None), words
    checked_later = {"--quantization", "-q", "--kv-cache-dtype", "--moe-backend", "--attention-backend"}
    for words, values in zip(trials, parsed[len(lines) :], strict=True):
        with suppress(InputError):
            assert "error" in values or words[2] in checked_later or not faults(NEWEST, words), words
