"""Ahead-of-time compiles. A machine with a GPU has the time for every layer and card; any other does a core set."""

import json
import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from kvdash_kernels.gpu import kernels as package
from support.compiling import CARDS
from support.gpu import IS_INTERPRETED

CORE_LAYERS = ["fp8 attention", "int8 experts", "int4 mlp", "delta net"]
TESTED_CARDS = ["sm_80", "sm_90"] if IS_INTERPRETED else list(CARDS)


@pytest.fixture(scope="module")
def compilers():
    environment = os.environ | {"TRITON_INTERPRET": "0", "PYTHONPATH": os.pathsep.join(sys.path)}
    # Line numbers take the compiler time, and nothing here reads them.
    environment["TRITON_DISABLE_LINE_INFO"] = "1"

    def start(card):
        command = [sys.executable, "-m", "support.compiling", card, *CORE_LAYERS * IS_INTERPRETED]
        return subprocess.run(command, env=environment, stdout=subprocess.PIPE, check=True).stdout

    with ThreadPoolExecutor(len(CARDS)) as threads:
        yield {card: threads.submit(start, card) for card in TESTED_CARDS}


@pytest.fixture(scope="module", params=TESTED_CARDS)
def card(request):
    return request.param


@pytest.fixture(scope="module")
def kernels(compilers, card):
    return [json.loads(line) for line in compilers[card].result().splitlines()]


def test_every_kernel_compiles(kernels, card):
    source = "".join(path.read_text() for path in Path(package.__file__).parent.glob("*.py"))
    assert {kernel["name"] for kernel in kernels} == set(re.findall(r"^ +(_\w+)\[", source, re.MULTILINE))
    assert all(f".target {card}" in kernel["ptx"] for kernel in kernels)


def test_shared_memory_is_within_the_cards_limit(kernels, card):
    assert 0 < max(kernel["shared_bytes"] for kernel in kernels) <= CARDS[card].shared_bytes


def test_nothing_is_left_to_compile_while_serving(kernels):
    assert [(kernel["layer"], kernel["name"]) for kernel in kernels if kernel["is_late"]] == []


def test_attention_reads_the_cache_ahead_in_wide_loads(kernels):
    attention = [kernel for kernel in kernels if kernel["name"] == "_attend" and "attention" in kernel["layer"]]
    assert attention
    assert all("cp.async.cg" in kernel["ptx"] for kernel in attention)


def test_quantised_weights_are_read_ahead_and_reach_the_tensor_cores_in_registers(kernels):
    products = [kernel["ptx"] for kernel in kernels if kernel["name"] == "_multiply"]
    assert products
    for ptx in products:
        loop = ptx[ptx.index("Inner Loop Header") : ptx.rindex("mma")]
        assert "cp.async.c" in ptx
        # One store may pass a tile's scales through shared memory. Its weights would take several.
        assert "mma" in loop and loop.count("st.shared") <= 1 and "stmatrix" not in loop


def test_angles_are_exact_because_they_grow_with_the_context(kernels):
    assert not any("sin.approx" in kernel["ptx"] for kernel in kernels)
