"""Checks and their warnings are stored first, and streamed once that has committed."""

import logging

from django.db import transaction

from kvdash.accounts.roles import Caller
from kvdash.accounts.services.activity import record
from kvdash.live import publish
from kvdash.planning.models import Check, StoredWarning
from kvdash.web.json_body import storable
from kvdash.web.validation import save_valid
from kvdash_inference.advice.request import CheckRequest, read_short_name
from kvdash_inference.capacity.result import CLAMP_CODE, CheckResult, Notice
from kvdash_inference.errors import InputError

logger = logging.getLogger(__name__)


@transaction.atomic
def store_check(
    caller: Caller, request: CheckRequest, result: CheckResult, source: Check.Source, *, name: str = ""
) -> Check:
    """`name` is the deployment's, or one that a person chose."""
    check = Check.objects.create(
        name=name or model_label(request),
        source=source,
        gpu=request.hardware.gpu,
        gpu_count=request.hardware.count,
        engine=result.engine,
        verdict=result.verdict,
        asked_max_model_len=result.asked_max_model_len,
        max_model_len=result.max_model_len,
        created_by=caller.name,
        request=storable(request.as_answered(result).to_json()),
        result=storable(result.to_json()),
    )
    if check.is_saved_by_hand:
        record(caller, "saved", check, result.verdict)
    publish(check.to_frame())
    for notice in result.warnings:
        if notice.code == CLAMP_CODE:
            store_warning(check.name, notice, raised_by=check)
    return check


@transaction.atomic
def rename_check(caller: Caller, check: Check, name: object) -> None:
    _require_saved(check, "renamed")
    check.name = read_short_name(name)
    save_valid(check)
    record(caller, "renamed", check)


@transaction.atomic
def delete_check(caller: Caller, check: Check) -> None:
    """A warning that it raised stays."""
    _require_saved(check, "deleted")
    record(caller, "deleted", check)
    check.delete()


def _require_saved(check: Check, done: str) -> None:
    if not check.is_saved_by_hand:
        raise InputError(f"This check is the record of a {check.source}, so it cannot be {done}.")


def store_warning(name: str, notice: Notice, *, raised_by: Check | None = None) -> StoredWarning:
    warning = StoredWarning.objects.create(name=name, code=notice.code, message=notice.message, raised_by=raised_by)
    logger.warning("%s: %s", name, notice.message)
    publish({"type": "warning", **warning.to_json()})
    return warning


def model_label(request: CheckRequest) -> str:
    return request.model if isinstance(request.model, str) else "config.json"
