"""Hardware lists as people save them."""

from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kvdash.profiles.hardware import as_device
from kvdash.profiles.importing.inventory import read_inventory
from kvdash_inference.errors import InputError

CLEAN = "name,gpu,memory,price,count\nBüro,h100,80GB,2.49,16\nEdge,L4,24 GiB,0.8,1200\n"
EXPECTED = [("Büro", "H100-80GB", 81559, 2.49, 16), ("Edge", "L4", 23034, 0.8, 1200)]
TABLE = """\
+-----------------------------------------------------------------------------------------+
| NVIDIA-SMI 550.54.15              Driver Version: 550.54.15      CUDA Version: 12.4     |
| GPU  Name                 Persistence-M | Bus-Id          Disp.A | Volatile Uncorr. ECC |
|=========================================+========================+======================|
|   0  NVIDIA H100 80GB HBM3          On  |   00000000:18:00.0 Off |                    0 |
| N/A   31C    P0             70W /  700W |       0MiB /  81559MiB |      0%      Default |
|   1  NVIDIA H100 80G...             On  |   00000000:2A:00.0 Off |                    0 |
| N/A   33C    P0             71W /  700W |    1024MiB /  81559MiB |      0%      Default |
"""


def read(content):
    stated = read_inventory(content.encode() if isinstance(content, str) else content).by_line.values()
    kinds = [each.over() for each in stated]
    return [(kind.name, kind.gpu, kind.total_bytes >> 20, kind.price_per_hour, kind.owned) for kind in kinds]


SAVED = {
    "clean": CLEAN,
    "byte-order mark and CRLF": CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
    "UTF-16 with tabs": CLEAN.replace(",", "\t").encode("utf-16"),
    "Windows code page": CLEAN.replace("2.49", "€2.49").encode("cp1252"),
    "semicolons and decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "title and empty rows": "Our GPUs, May\n,,,,\n" + CLEAN.replace("\n", "\n\n"),
    "header case and units": CLEAN.replace("memory,price,count", "VRAM (GB),Price ($/h),QTY").replace("80GB", "80"),
    "names as the driver has them": CLEAN.replace("h100,80GB", "NVIDIA H100 80GB HBM3,81559 MiB"),
    "currency and thousands": CLEAN.replace("2.49", "$2.49/hr").replace("1200", '"1,200"'),
    "a total": CLEAN + "Total,,104 GB,,1216\n",
    "a terminal's colours": CLEAN.replace("h100", "\x1b[32mh100\x1b[0m"),
    "a price in one row of several": CLEAN.replace("2.49,16", ",4\nBüro,h100,80GB,2.49,8\nBüro,h100,80GB,,4"),
    "a code fence": f"```csv\n{CLEAN}```\n",
}


@pytest.mark.parametrize("form", SAVED)
def test_a_spreadsheet_reads_the_same_however_it_was_saved(form):
    assert read(SAVED[form]) == EXPECTED


@pytest.mark.parametrize(
    "output",
    [
        TABLE,
        "name, memory.total [MiB], compute_cap\nNVIDIA H100 80GB HBM3, 81559 MiB, 9.0\n" * 2,
        "index, name, memory.total [MiB]\n0, NVIDIA H100 80GB HBM3, 81559\n1, NVIDIA H100 80GB HBM3, 81559\n",
        "$ nvidia-smi --query-gpu=name,memory.total --format=csv,noheader\n" + "NVIDIA H100 80GB HBM3, 81559 MiB\n" * 2,
        "GPU 0: NVIDIA H100 80GB HBM3 (UUID: GPU-1a)\nGPU 1: NVIDIA H100 80GB HBM3 (UUID: GPU-2b)\n",
        "NVIDIA H100 80GB HBM3, 81559\n" * 2,
        "name\n" + "NVIDIA H100 80GB HBM3\n" * 2,
        "Name,Memory.Total [Mi B]\n" + "NVIDIA H100 80GB HBM3, 81559\n" * 2,
    ],
    ids=["table", "csv of two hosts", "no units", "no header", "list", "neither", "names only", "retyped"],
)
def test_each_output_of_nvidia_smi_counts_its_cards(output):
    assert [kind[1:] for kind in read(output)] == [("H100-80GB", 81559, None, 2)]


@pytest.mark.parametrize(
    "prompt",
    ["ada@gpu-1:~$", "(base) ada@gpu-1:~/my work$", "[root@gpu1 ~]#", "PS C:\\Users\\ada>", "$", "#", "bash-5.1$", "❯"],
)
@pytest.mark.parametrize("header", ["", "name, memory.total [MiB]\n"])
def test_prompts_and_commands_in_a_paste_are_no_cards(prompt, header):
    host = f"{prompt} nvidia-smi --query-gpu=index,name,memory.total --format=csv\n{header}NVIDIA L4, 23034 MiB\n"
    pasted = f"{host}{prompt} ssh gpu-2\nLast login: Mon Mar  2\n{host}Connection to gpu-2 closed.\n{prompt} "
    assert read(pasted) == [("L4", "L4", 23034, None, 2)]


@pytest.mark.parametrize("name", ["Lab №2", "€ pool", "Büro", "机房", "ada@lab", "# 1", "$ saver", "my nvidia-smi"])
def test_valid_utf_8_is_never_read_as_another_encoding_nor_a_name_as_a_prompt(name):
    assert read(f"name,gpu,price,count\n{name},h100,€2.49,16\n") == [(name, "H100-80GB", 81559, 2.49, 16)]


def test_a_retyped_heading_still_gives_the_memory():
    assert read("Name,Memory.Total [Mi B]\nNVIDIA L40S, 49140\n") == [("L40S", "L40S", 49140, None, 1)]


def test_a_size_settles_a_shared_name_or_makes_a_card_of_ones_own():
    assert read('gpu,memory\nV100,32GB\n"Quadro\nP6000",24576 MiB\n') == [
        ("V100-32GB", "V100-32GB", 32768, None, 0),
        ("Quadro P6000", "", 24576, None, 0),
    ]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "No card was found"),
        ("gpu\nL4\nV100\n", "Line 3: .* could mean V100-16GB, V100-32GB"),
        ("gpu;price\nL4;1,250\n", "Line 2: .* could be 1.250 or 1250"),
        ("gpu,price\nL4,0,80\n", "Line 2: it has 3 values under 2 headings"),
        ("gpu,count\nL4,-1\n", "Line 2: owned cannot be negative"),
        ("gpu,memory\nL4,24576\n", "Line 2: .* no card has"),
        ("gpu,price\nL4,1\nL4,2\n", "Lines 2 and 3 give L4 different prices"),
        ("gpu,memory\nL4,23034 MiB\nL4,12000 MiB\n", "Lines 2 and 3 give L4 different sizes"),
        ("gpu,price,cost\nL4,1,2\n", "price and cost both"),
        ("gpu\n" + "L4\n" * 20_000, "limit is 20,000"),
    ],
    ids=lambda value: value[:24],
)
def test_a_bad_or_ambiguous_list_names_its_line(content, cause):
    with pytest.raises(InputError, match=cause):
        read(content)


@settings(max_examples=300, derandomize=True, deadline=None, database=None)
@given(st.sampled_from([CLEAN, TABLE]), st.integers(0, 600), st.integers(0, 40), st.text(max_size=8))
def test_a_damaged_list_is_read_or_refused(sample, place, cut, inserted):
    place %= len(sample)
    with suppress(InputError):
        kinds = read(sample[:place] + inserted + sample[place + cut :])
        assert all(total_mib >= 1024 for _, _, total_mib, _, _ in kinds)


def test_a_hosts_cards_in_one_cell_are_not_taken_for_one_huge_card():
    with pytest.raises(InputError, match="Line 2: 8x H100 is 8 cards"):
        read("gpu,memory\n8x H100,640GB\n")


ROCM_SMI = """\
================ Memory Usage (Bytes) ================
GPU[0]\t\t: VRAM Total Memory (B): 206141652992
GPU[0]\t\t: VRAM Total Used Memory (B): 297000960
GPU[1]\t\t: VRAM Total Memory (B): 206141652992
==================== Product Info ====================
GPU[0]\t\t: Card Series: \t\tAMD Instinct MI300X OAM
GPU[0]\t\t: Card Model: \t\t0x74a1
GPU[0]\t\t: GFX Version: \t\tgfx942
GPU[1]\t\t: Card Series: \t\tAMD Instinct MI300X OAM
"""
AMD_SMI = """\
GPU: 0
    ASIC:
        MARKET_NAME: AMD Instinct MI300X
        TARGET_GRAPHICS_VERSION: gfx942
    VRAM:
        SIZE: 196592 MB
    CACHE_INFO:
        SIZE: 32 KB
"""


@pytest.mark.parametrize("output", [ROCM_SMI * 2, AMD_SMI * 4], ids=["rocm-smi of two hosts", "amd-smi"])
def test_amds_tools_list_their_cards(output):
    assert read(output) == [("MI300X", "MI300X", 196592, None, 4)]


def test_an_amd_card_that_the_catalogue_lacks_keeps_its_target():
    listed = AMD_SMI.replace("MI300X", "MI210").replace("gfx942", "gfx90a").replace("196592", "65520")
    [stated] = read_inventory(listed.encode()).by_line.values()
    device = as_device(stated.over())
    assert (device.kind, device.architecture, device.capability) == ("rocm", "CDNA 2", None)


def test_a_card_that_the_catalogue_lacks_may_have_its_memory_in_its_name():
    assert read("gpu,count\nRTX 4060 8GB,2\n") == [("RTX 4060 8GB", "", 8192, None, 2)]
