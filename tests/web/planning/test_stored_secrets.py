"""What 0.1.0 kept of logs, commands and fleet files loses its secrets in the upgrade, and nothing else."""

import json
from importlib import import_module

import pytest
from django.apps import apps
from django.core import serializers
from django.db import connection

from kvdash.accounts.models import Activity
from kvdash.audits.models import Pair
from kvdash.planning.models import Check, StoredDiagnosis
from support.audited import TOO_LONG, make_audit

pytestmark = pytest.mark.django_db

ADDRESS = "https://me:a/zk3@example.com/m"
EXTRA = {"secretAccessKey": "zk3"}
ERROR = "RuntimeError: cannot log in as zkthree"


def upgrade():
    import_module("kvdash.audits.migrations.0005_forget_secrets").forget_secrets(apps, connection.schema_editor())
    rows = [row for kind in (StoredDiagnosis, Check, Pair, Activity) for row in kind.objects.all()]
    return serializers.serialize("json", rows).lower()


def test_a_diagnosis_keeps_its_command_without_the_secrets(operator_api, viewer):
    operator_api.post("/api/v1/diagnoses", {"log": "vllm\nTraceback (most recent call last):\nRuntimeError: x"})
    stored = StoredDiagnosis.objects.get()
    stored.model = ADDRESS
    stored.report |= {"model": ADDRESS, "error": ERROR, "other_flags": {"port": 1, "model_loader_extra_config": EXTRA}}
    stored.result |= {"model": ADDRESS, "summary": f"The first error was: {ERROR}"}
    flags = f"--port 1 --model-loader-extra-config '{json.dumps(EXTRA)}'"
    stored.result["remedies"][0]["command"] = f"vllm serve {ADDRESS} --max-model-len 5 {flags}"
    stored.save()
    Activity.objects.update(subject=ADDRESS)

    assert "zk" not in upgrade()

    result = StoredDiagnosis.objects.get().result
    assert result["summary"] == "The first error was: RuntimeError: cannot log in as …"
    assert result["remedies"][0]["command"] == (
        "vllm serve removed-address-1 --max-model-len 5 --port 1 "
        '--model-loader-extra-config "${MODEL_LOADER_EXTRA_CONFIG:?}"'
    )
    assert viewer.get(stored.get_absolute_url()).status_code == 200


def test_a_key_that_a_warning_took_for_a_flag_is_removed(operator_api):
    operator_api.post("/api/v1/checks", {"model": "qwen3-8b", "hardware": {"gpu": "H100"}})
    check = Check.objects.get()
    check.result["warnings"] = [{"code": "flag_unknown", "message": "kvdash does not know --Zk3, --max-modle-len, and"}]
    check.save()
    assert "does not know --…, --max-modle-len, and" in upgrade()


def test_a_pair_loses_the_login_in_its_models_address_and_still_opens(viewer):
    audit = make_audit(pairs=[TOO_LONG])
    Pair.objects.update(name=f"{ADDRESS} on 1 × L4", request=Pair.objects.get().request | {"model": ADDRESS})
    assert "zk3" not in upgrade()
    assert "removed-address-1 on 1 × L4" in viewer.get(f"/audits/{audit.pk}/pairs").text
