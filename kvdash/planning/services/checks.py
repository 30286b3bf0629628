"""Checks and their warnings are stored first, and streamed once that has committed."""

import logging
from dataclasses import replace

from django.db import transaction

from kvdash.accounts.roles import Caller
from kvdash.accounts.services.activity import record
from kvdash.live import publish
from kvdash.planning.models import Check, StoredWarning
from kvdash.web.json_body import storable
from kvdash_inference.advice.request import CheckRequest
from kvdash_inference.capacity.result import CLAMP_CODE, CheckResult, Notice

logger = logging.getLogger(__name__)


@transaction.atomic
def store_check(
    caller: Caller, request: CheckRequest, result: CheckResult, source: Check.Source, *, name: str = ""
) -> Check:
    """`name` is the deployment's, where the check is of one."""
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
        request=storable(replace(request, engine=result.engine, engine_version=result.engine_version).to_json()),
        result=storable(result.to_json()),
    )
    if source in (Check.Source.PAGE, Check.Source.API):
        record(caller, "saved", check, result.verdict)
    publish(check.to_frame())
    for notice in result.warnings:
        if notice.code == CLAMP_CODE:
            store_warning(check.name, notice, raised_by=check)
    return check


def store_warning(name: str, notice: Notice, *, raised_by: Check | None = None) -> StoredWarning:
    warning = StoredWarning.objects.create(name=name, code=notice.code, message=notice.message, raised_by=raised_by)
    logger.warning("%s: %s", name, notice.message)
    publish({"type": "warning", **warning.to_json()})
    return warning


def model_label(request: CheckRequest) -> str:
    return request.model if isinstance(request.model, str) else "config.json"
