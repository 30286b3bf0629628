import json
from dataclasses import replace
from importlib import import_module

import pytest
from django.apps import apps
from django.core.files.uploadedfile import SimpleUploadedFile

from kvdash.accounts.models import Activity
from kvdash.profiles.models import ModelProfile
from kvdash_inference.capacity.catalogue import find_model
from kvdash_inference.capacity.shape_json import shape_from_json, shape_to_json
from support.hub import COMMIT
from support.shapes import TINY

PROFILES = "/api/v1/model-profiles"


@pytest.fixture
def folders(settings, tmp_path):
    """The configured model folder, and one beside it. Each holds the model `tiny`."""
    inside, outside = tmp_path / "models", tmp_path / "models-private"
    for folder in (inside, outside):
        (folder / "tiny").mkdir(parents=True)
        (folder / "tiny" / "config.json").write_text(json.dumps(TINY))
    settings.KVDASH_MODEL_FOLDERS = [inside]
    return inside, outside


def test_a_profile_pins_its_commit_and_is_checked_without_the_hub(operator_api, viewer, hub):
    added = operator_api.post(PROFILES, {"model": "owner/open"}).json()
    assert (added["name"], added["revision"], added["origin"]) == ("owner/open", COMMIT, "hub")
    sent_bytes = hub.sent_bytes
    answer = operator_api.post("/api/v1/checks", {"model": "Owner/Open", "hardware": {"gpu": "L4"}})
    assert (answer.json()["verdict"], hub.sent_bytes) == ("fits", sent_bytes)
    assert COMMIT in viewer.get(f"/models/{added['id']}").text


@pytest.mark.parametrize(
    ("fields", "field", "cause"),
    [
        ({"model": "owner/missing"}, "model", "has no model owner/missing"),
        ({"model": "owner/gated"}, "model", "No Hub token is set"),
        ({"model": "owner/open", "revision": "gone"}, "revision", "no revision 'gone'"),
        ({"name": "nothing"}, "model", "Either name a model or upload"),
    ],
)
def test_a_model_that_cannot_be_read_is_refused_at_its_field(operator, hub, fields, field, cause):
    assert cause in operator.post("/models/new", fields).context["form"].errors[field][0]
    assert not ModelProfile.objects.exists()


def test_an_uploaded_config_may_have_a_mark_and_an_infinity(operator):
    content = json.dumps(TINY | {"time_step_limit": [0, float("inf")]}).encode("utf-8-sig")
    page = operator.post("/models/new", {"name": "mine", "config": SimpleUploadedFile("c.json", content)}, follow=True)
    assert page.context["profile"].max_model_len == 4096


def test_the_hub_token_opens_a_gated_model_and_is_never_shown(admin, admin_api, hub):
    assert admin_api.put("/api/v1/hub-token", {"token": " right\n"}).status_code == 204
    assert admin_api.post(PROFILES, {"model": "owner/gated"}).status_code == 201
    admin.post("/hub-token", {"token": "hf_secret"})
    assert admin_api.get("/api/v1/hub-token").json() == {"is_set": True}
    assert "hf_secret" not in admin.get("/hub-token").text + str(list(Activity.objects.values()))
    admin.post("/hub-token", {"remove": ""})
    assert admin_api.get("/api/v1/hub-token").json() == {"is_set": False}


def test_a_folder_is_read_by_its_name_and_again_on_request(operator_api, folders):
    added = operator_api.post(PROFILES, {"model": "tiny"}).json()
    (folders[0] / "tiny" / "config.json").write_text(json.dumps(TINY | {"max_position_embeddings": 512}))
    assert operator_api.get(f"{PROFILES}/{added['id']}").json()["max_model_len"] == 4096
    assert operator_api.patch(f"{PROFILES}/{added['id']}", {}).json()["max_model_len"] == 512


@pytest.mark.parametrize("path", [PROFILES, "/api/v1/checks"])
def test_no_path_leaves_the_model_folders(operator_api, folders, path):
    inside, outside = folders
    (inside / "link").symlink_to(outside / "tiny")
    (inside / "hollow").mkdir()
    (inside / "hollow" / "config.json").symlink_to(outside / "tiny" / "config.json")
    names = [f"{outside}/tiny", f"{outside}/absent", "tiny/../../models-private/tiny", "link", "hollow", "~"]
    for name in names:
        body = {"model": name} | ({} if path == PROFILES else {"hardware": {"gpu": "L4"}})
        assert "outside the model folders" in operator_api.post(path, body).json()["detail"], name


def test_the_upgrade_gives_an_earlier_profile_its_architecture_and_mtp_heads(db):
    _, shape = find_model("DeepSeek-V3")
    earlier = shape_to_json(replace(shape, architecture=None, mtp_layers=()))
    figures = {"origin": "catalogue", "family": shape.family, "parameters": 1, "max_model_len": 1, "shape": earlier}
    known = ModelProfile.objects.create(name="known", source="deepseek-ai/DeepSeek-V3", **figures)
    other = ModelProfile.objects.create(name="other", source="owner/gone", **figures)
    import_module("kvdash.profiles.migrations.0002_amd_targets").add_architectures_and_mtp_heads(apps, None)
    known.refresh_from_db()
    other.refresh_from_db()
    assert (shape_from_json(known.shape), other.shape) == (shape, earlier)
