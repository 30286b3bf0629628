from django import forms
from django.contrib import messages
from django.http import HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.urls import reverse
from django.views.decorators.http import require_POST

from kvdash.accounts.access import UserRequest
from kvdash.celery import send_soon
from kvdash.planning.forms import DEFAULT_ENGINE, SettingsForm, engine_field, version_field
from kvdash.planning.links import model_field, query_string
from kvdash.planning.models import Replay
from kvdash.planning.replay_chart import chart
from kvdash.planning.replay_fields import from_fields, to_fields
from kvdash.planning.services import replays
from kvdash.planning.tasks import run_replays
from kvdash.profiles.forms import typed
from kvdash.web.figures import badge, percent
from kvdash.web.forms import errors_into
from kvdash.web.listing import Column, Listing
from kvdash.web.spreadsheets import csv_response
from kvdash_inference.replay.report import Report
from kvdash_inference.replay.request import OPTIONS


class SetupForm(SettingsForm):
    model = typed("Model", list="model-names", placeholder="Qwen/Qwen3-8B")
    gpu = typed("Card", list="gpu-names", placeholder="H100-80GB")
    count = typed("How many", inputmode="numeric", placeholder="1")
    engine = engine_field(DEFAULT_ENGINE)
    engine_version = version_field()
    device_blocks = typed("Device blocks", "Needs no model.", inputmode="numeric")
    host_blocks = typed("Host blocks", "Of the trace's own size.", inputmode="numeric")
    step_ms = typed("A step's fixed time, in ms", inputmode="decimal", placeholder="estimated")
    tokens_per_s = typed("Tokens computed a second", inputmode="numeric", placeholder="estimated")
    serial = forms.BooleanField(
        label="One request at a time", help_text="Quick, and shows no queueing.", required=False
    )

    def sections(self) -> list[dict[str, object]]:
        fields = [self[name] for name in OPTIONS if name != "serial"]
        own = {"title": "Blocks and pace", "fields": fields, "is_open": any(field.value() for field in fields)}
        return [*super().sections(), own]


class UploadForm(SetupForm):
    trace = forms.FileField(help_text="In Mooncake's or Azure's format, or from kvdash serve --record-trace.")


REPLAYS = Listing(
    "replays",
    [
        Column("Trace", "name", link=Replay.get_absolute_url),
        Column("Set-up", "setup"),
        Column("State", "state", show=badge),
        Column("Hit rate", "hit_rate", show=lambda rate: percent(rate, 1), numeric=True),
        Column("By", "created_by"),
        Column("When", "created_at"),
    ],
)


def index(request: UserRequest) -> HttpResponse:
    form = UploadForm(request.POST or None, request.FILES or None)
    if form.is_valid():
        file = form.cleaned_data.pop("trace")
        with errors_into(form):
            asked = from_fields(form.cleaned_data)
            return _started(replays.add_replay(request.caller, asked, file.name, file.chunks()))
    return REPLAYS.respond(request, Replay.objects.defer("request", "report"), "planning/replays.html", {"form": form})


def detail(request: UserRequest, replay_id: int) -> HttpResponse:
    """Its form replays the same trace on another set-up."""
    replay = get_object_or_404(Replay, pk=replay_id)
    report = replay.report and Report.from_json(replay.report)
    if report and request.GET.get("format") == "csv":
        rows = ([point.host_blocks, point.host_bytes, point.hit_rate] for point in report.curve.points)
        return csv_response("hit-rate-curve", ["host_blocks", "host_bytes", "hit_rate"], rows)
    form = SetupForm(request.POST or None, initial=to_fields(replay.request))
    if form.is_valid():
        with errors_into(form):
            return _started(replays.replay_again(request.caller, from_fields(form.cleaned_data), replay))
    context = {"replay": replay, "report": report, "chart": report and chart(report.curve), "form": form}
    return render(request, "planning/replay.html", context | {"search_url": _search_url(replay)})


def _search_url(replay: Replay) -> str:
    model = replay.request.get("model")
    fields = {"replay": replay.pk, **(model_field(model) if model else {}), "engine": replay.request.get("engine")}
    return f"{reverse('planning:plan')}?{query_string(fields)}"


def _started(replay: Replay) -> HttpResponse:
    send_soon(run_replays)
    return redirect(replay)


@require_POST
def delete(request: UserRequest, replay_id: int) -> HttpResponse:
    replays.delete_replay(request.caller, get_object_or_404(Replay, pk=replay_id))
    messages.success(request, "Deleted the replay.")
    return redirect("planning:replays")
