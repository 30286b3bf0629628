"""The speeds that were measured, and the page that takes a benchmark's result."""

from collections.abc import Sequence
from dataclasses import replace

from django import forms
from django.contrib import messages
from django.http import HttpResponse
from django.shortcuts import get_object_or_404, redirect
from django.views.decorators.http import require_POST

from kvdash.accounts.access import UserRequest
from kvdash.planning.check_form import CheckForm
from kvdash.planning.links import check_url
from kvdash.planning.services import speeds
from kvdash.profiles.models import SpeedMeasurement
from kvdash.web.forms import errors_into
from kvdash.web.listing import Column, Listing
from kvdash_inference.advice.command_lines import serve_command
from kvdash_inference.advice.request import CheckRequest
from kvdash_inference.capacity.latency import format_figure
from kvdash_inference.speed.bench_results import BenchRun, read_bench_file


class BenchResultForm(forms.Form):
    result = forms.FileField(
        label="Result file",
        help_text="The JSON that vllm bench serve writes with --save-result, or with --append-result for several runs.",
    )


SPEEDS = Listing(
    "measured speeds",
    [
        Column("Model", "model", link=lambda row: check_url(row.asked)),
        Column("Hardware", "gpu"),
        Column("Cards", "gpu_count", numeric=True),
        Column("Engine", lambda row: row.asked.sized_engine.label(row.asked.engine_version)),
        Column("Load", lambda row: str(row.observed.load)),
        Column("TTFT, ms", lambda row: row.observed.ttft_ms, show=format_figure, numeric=True),
        Column("TPOT, ms", lambda row: row.observed.tpot_ms, show=format_figure, numeric=True),
        Column("Source", "source"),
        Column("From", "origin"),
        Column("Saved", "saved_at"),
    ],
    actions="planning/_speed_actions.html",
)


def index(request: UserRequest) -> HttpResponse:
    """With a check in its address, it also takes a result of that set-up."""
    context = {}
    if (check_form := CheckForm(request.GET)).is_complete():
        asked, form = check_form.request(), BenchResultForm(request.POST or None, request.FILES or None)
        if form.is_valid():
            with errors_into(form):
                return _add(request, asked, read_bench_file(form.cleaned_data["result"]))
        context = {"form": form, "asked": asked, "command": serve_command(asked), "back": check_url(asked)}
    return SPEEDS.respond(request, SpeedMeasurement.objects.all(), "planning/speeds.html", context)


def _add(request: UserRequest, asked: CheckRequest, runs: Sequence[BenchRun]) -> HttpResponse:
    """It leads back to the check, which takes the last run's load if it had none."""
    last = speeds.save_bench_runs(request.caller, asked, runs)[-1].asked
    messages.success(request, "Saved. The speed of this set-up now says “measured”.")
    return redirect(check_url(replace(asked, engine=last.engine) if asked.load else last))


@require_POST
def delete(request: UserRequest, measurement_id: int) -> HttpResponse:
    speeds.delete_speed(request.caller, get_object_or_404(SpeedMeasurement, pk=measurement_id))
    messages.success(request, "Deleted the measurement.")
    return redirect("planning:speeds")
