from collections.abc import Iterable
from dataclasses import replace

from django import forms
from django.contrib import messages
from django.http import HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.views.decorators.http import require_POST

from kvdash.accounts.access import UserRequest
from kvdash.planning.links import check_url
from kvdash.planning.models import StoredDiagnosis
from kvdash.planning.services import diagnoses
from kvdash.planning.templatetags.results import engine_title
from kvdash.profiles.forms import typed
from kvdash.profiles.models import SavedMeasurement
from kvdash.profiles.services import delete_measurement
from kvdash.web.figures import badge, size
from kvdash.web.forms import errors_into
from kvdash.web.listing import Column, Listing
from kvdash_inference.advice.diagnosis import read_log
from kvdash_inference.advice.diagnosis.measured import obstacle_to_saving
from kvdash_inference.advice.diagnosis.result import BASES, CAUSES, labelled_figures
from kvdash_inference.advice.request import CheckRequest
from kvdash_inference.engines.logs import engine_of
from kvdash_inference.engines.registry import SIZED_ENGINES
from kvdash_inference.errors import InputError
from kvdash_inference.logs.startup_log import StartupLog

_WITHOUT_FAILURE = {"started": "The server started", "unknown": "The log ends before the start does"}


class NamesForm(forms.Form):
    gpu = typed("Card", "Logs seldom name it.", list="gpu-names", placeholder="RTX 3060")
    model = typed("Model", "Only if the log names a folder, or none.", list="model-names")

    def names(self) -> tuple[str | None, str | None]:
        return self.cleaned_data["model"] or None, self.cleaned_data["gpu"] or None


class LogForm(NamesForm):
    log = forms.CharField(
        label="Paste the log",
        help_text="All of it or just the error, with the command if you have it. Prefixes do no harm.",
        required=False,
        widget=forms.Textarea({"rows": 10, "wrap": "off", "spellcheck": "false", "class": "mono"}),
    )
    file = forms.FileField(label="Or upload it", help_text="As text, or gzipped.", required=False)

    def chunks(self) -> Iterable[bytes]:
        file, text = self.cleaned_data["file"], self.cleaned_data["log"]
        if bool(file) == bool(text):
            raise InputError("Either paste a log or upload one.", field="log")
        return file.chunks() if file else [text.encode()]


def _engine_label(saved: SavedMeasurement) -> str:
    return SIZED_ENGINES[saved.request["engine"]].label(saved.request.get("engine_version"))


def _check_url(saved: SavedMeasurement) -> str:
    request = CheckRequest.from_json(saved.request)
    return check_url(replace(request, hardware=replace(request.hardware, gpu=saved.profile.name)))


DIAGNOSES = Listing(
    "diagnoses",
    [
        Column("Model", "model", show=lambda model: model or "Not named", link=StoredDiagnosis.get_absolute_url),
        Column("Engine", "engine", show=engine_title),
        Column("Outcome", "outcome", show=badge),
        Column("Cause", "cause", show=lambda cause: CAUSES.get(cause, "")),
        Column("By", "created_by"),
        Column("When", "created_at"),
    ],
)
MEASUREMENTS = Listing(
    "measurements",
    [
        Column("Model", lambda saved: saved.request["model"], link=_check_url),
        Column("Hardware", "profile__name"),
        Column("Cards", lambda saved: saved.request["hardware"]["count"], numeric=True),
        Column("Engine", _engine_label),
        Column("Weights", "weights_bytes", show=size, numeric=True),
        Column("Cache", "kv_available_bytes", show=size, numeric=True),
        Column("Saved", "saved_at"),
    ],
    order="-saved_at",
    actions="planning/_measurement_actions.html",
)


def index(request: UserRequest) -> HttpResponse:
    form = LogForm(request.POST or None, request.FILES or None)
    if form.is_valid():
        with errors_into(form):
            return redirect(diagnoses.store_diagnosis(request.caller, read_log(form.chunks()), *form.names()))
    rows = StoredDiagnosis.objects.defer("report", "result")
    return DIAGNOSES.respond(request, rows, "planning/diagnoses.html", {"form": form})


def detail(request: UserRequest, diagnosis_id: int) -> HttpResponse:
    """Its form names the card and the model, to diagnose again or to save the log's budget."""
    stored = get_object_or_404(StoredDiagnosis, pk=diagnosis_id)
    result, report = stored.result, StartupLog.from_json(stored.report)
    form = NamesForm(request.POST or None, initial={"gpu": result["gpu"], "model": result["checked_model"]})
    if form.is_valid():
        with errors_into(form):
            if "save" not in request.POST:
                return redirect(diagnoses.store_diagnosis(request.caller, report, *form.names()))
            saved = diagnoses.save_to_profile(request.caller, stored, *form.names())
            messages.success(request, f"Saved to {saved.profile}. Checks of this set-up now say “measured”.")
            return redirect(_check_url(saved))
    context = {
        "stored": stored,
        "result": result,
        "form": form,
        "engine": engine_title(stored.engine),
        "has_checks": engine_of(report).name in SIZED_ENGINES,
        "heading": CAUSES.get(stored.cause) or _WITHOUT_FAILURE[stored.outcome],
        "figures": labelled_figures(result["reported"]),
        "remedies": [(remedy, BASES[remedy["basis"]]) for remedy in result["remedies"]],
        "obstacle": obstacle_to_saving(report),
        "link": request.build_absolute_uri(stored.get_absolute_url()),
    }
    return render(request, "planning/diagnosis.html", context)


@require_POST
def delete(request: UserRequest, diagnosis_id: int) -> HttpResponse:
    diagnoses.delete_diagnosis(request.caller, get_object_or_404(StoredDiagnosis, pk=diagnosis_id))
    messages.success(request, "Deleted the diagnosis.")
    return redirect("planning:diagnoses")


def measurements(request: UserRequest) -> HttpResponse:
    rows = SavedMeasurement.objects.select_related("profile")
    return MEASUREMENTS.respond(request, rows, "planning/measurements.html")


@require_POST
def forget(request: UserRequest, measurement_id: int) -> HttpResponse:
    delete_measurement(request.caller, get_object_or_404(SavedMeasurement, pk=measurement_id))
    messages.success(request, "Deleted the measurement. Checks of that set-up are estimated again.")
    return redirect("planning:measurements")
