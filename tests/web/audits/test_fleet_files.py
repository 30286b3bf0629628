import json
from contextlib import suppress

import pytest
from django.core.files.uploadedfile import SimpleUploadedFile
from django.test.client import MULTIPART_CONTENT
from hypothesis import given, settings
from hypothesis import strategies as st

from kvdash.accounts.models import Activity
from kvdash.audits.declared.fleet_file import read_fleet_file
from kvdash.audits.models import Audit
from kvdash.profiles.models import HardwareProfile, ModelProfile
from kvdash_inference.errors import InputError
from support.shapes import TINY

CLEAN = f"""\
hardware:
  - name: Büro
    gpu: L4
    price_per_hour: 0.8
models:
  - name: tiny
    model: {json.dumps(TINY | {"rms_norm_eps": 1e-05})}
audits:
  - name: no
    cron: 0 6 * * *
    policy:
      least_headroom: 0.2
      upgrade_to: 0.30
    servers: ["*"]
    pairs:
      - name: chat
        model: tiny
        hardware: {{gpu: Büro}}
        max_model_len: 32000
"""


def test_values_that_yaml_would_retype_stay_as_written():
    fleet = read_fleet_file(CLEAN.encode())
    assert (fleet.audits[0].name, fleet.audits[0].policy.upgrade_to) == ("no", "0.30")
    assert fleet.models[0].model == TINY | {"rms_norm_eps": 1e-05}


@pytest.mark.parametrize(
    "saved",
    [
        CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.encode("cp1252"),
        f"```yaml\n---\n# Ours\n\n{CLEAN}```\n".encode(),
        CLEAN.replace("  ", "\N{NO-BREAK SPACE} ").encode(),
        CLEAN.replace("max_model_len: 32000", "Max-Model-Len: 32k").replace("0.2\n", "20 %\n").encode(),
        CLEAN.replace("0.8", "0,80 €").replace("0 6 * * *", "“0 6 * * *”").replace('"*"', "“*”").encode(),
        ("x-card: &card {gpu: Büro}\n" + CLEAN.replace("hardware: {gpu: Büro}", "<<: *card")).encode(),
    ],
)
def test_a_file_as_people_save_it_reads_as_the_clean_one(saved):
    assert read_fleet_file(saved) == read_fleet_file(CLEAN.encode())


def test_valid_utf_8_is_never_read_as_another_encoding():
    [card] = read_fleet_file("hardware: [{name: Lab №2, gpu: h100, price_per_hour: €2.49}]".encode()).hardware
    assert (card.name, card.price_per_hour) == ("Lab №2", 2.49)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN.replace("32000", "-4"), "Line 19: max_model_len cannot be negative"),
        (CLEAN.replace("0.2\n", "20\n"), "Line 12: least_headroom must be a share"),
        (CLEAN.replace("0 6 * * *", "*/5 * * * *"), "Line 10: .*quotes"),
        (CLEAN.replace("    gpu: L4", "\tgpu: L4"), "Line 3: .*tabs"),
        (CLEAN + "        model: other\n", "Line 20: model was given on line 17"),
        (CLEAN + "      - {name: chat, model: tiny, gpu: L4}\n", "Line 20: Two pairs are named chat"),
        (CLEAN + "pair: []\n", "Line 20: There is no key 'pair'"),
        (CLEAN + "policy: {least_users: 2}\n", "Line 20: .*inside one of them"),
        (f"{CLEAN}---\n{CLEAN}", "several documents"),
        ("# nothing\n", "empty"),
        ("pairs: " + "[" * 100_000, "Line 1: .*nest"),
        ("a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(40)), "more than 1,000,000"),
    ],
    ids=lambda value: value[:20],
)
def test_a_fault_is_named_with_its_line(text, message):
    with pytest.raises(InputError, match=message):
        read_fleet_file(text.encode())


PIECES = st.sampled_from([*"[]{}:-*&!|>'\"\n\t?,#%\0", "<<: ", "[a]", "{a: b}", "~", "-1", "1e999", "\n  - ", "é"])


@settings(max_examples=300, derandomize=True, deadline=None, database=None)
@given(st.lists(st.tuples(st.integers(0, len(CLEAN)), st.integers(0, 12), PIECES), max_size=3))
def test_no_damage_ends_in_another_error_than_bad_input(edits):
    text = CLEAN
    for start, length, piece in edits:
        text = text[:start] + piece + text[start + length :]
    with suppress(InputError):
        assert len(read_fleet_file(text.encode()).audits) <= 3


def upload(client, text):
    return client.post(
        "/api/v1/audits/import", {"file": SimpleUploadedFile("fleet.yaml", text.encode())}, MULTIPART_CONTENT
    )


def test_an_export_imports_as_the_same_fleet(operator_api):
    assert upload(operator_api, CLEAN).json().items() > {"hardware": 1, "models": 1, "audits": 1}.items()
    exported, cards = (
        operator_api.get("/api/v1/audits/export").text,
        list(HardwareProfile.objects.values("memory_bytes")),
    )
    assert read_fleet_file(CLEAN.encode()).audits[0] in read_fleet_file(exported.encode()).audits
    assert upload(operator_api, exported).json()["changes"] == []
    for model in (Audit, HardwareProfile, ModelProfile):
        model.objects.all().delete()
    upload(operator_api, exported)
    assert operator_api.get("/api/v1/audits/export").text == exported
    assert list(HardwareProfile.objects.values("memory_bytes")) == cards


def test_an_import_says_what_it_does_to_an_audit_and_leaves_an_equal_one_alone(operator_api):
    with_pair = "{name: a, cron: '@daily', pairs: [{model: Qwen/Qwen3-8B, gpu: L4}]}"
    assert upload(operator_api, with_pair).json()["changes"] == ["Added the audit a."]
    logged = Activity.objects.count()
    assert upload(operator_api, with_pair).json()["changes"] == []
    assert Activity.objects.count() == logged
    changes = upload(operator_api, "{name: a, cron: '@hourly'}").json()["changes"]
    assert changes == ["Changed the audit a: schedule; pairs, of which 1 removed."]


def test_an_import_with_a_bad_pair_changes_nothing(operator):
    page = operator.post("/audits/import", {"text": CLEAN.replace("{gpu: Büro}", "{gpu: Z80}")})
    assert "chat: " in page.text and "Z80" in page.text
    assert not (HardwareProfile.objects.exists() or ModelProfile.objects.exists() or Audit.objects.filter(name="no"))


def test_a_pair_may_give_sglangs_name_for_the_fraction():
    file = b"pairs: [{model: qwen3-8b, gpu: L4, engine: sglang, mem_fraction_static: 0.85}]"
    [pair] = read_fleet_file(file).audits[0].pairs
    assert pair.request.settings.gpu_memory_utilization == 0.85
