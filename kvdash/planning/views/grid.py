"""Models against hardware."""

import re

from django import forms
from django.http import HttpResponse
from django.shortcuts import render
from django.views.decorators.http import require_safe

from kvdash.accounts.access import UserRequest
from kvdash.planning.forms import DEFAULT_ENGINE, engine_field, version_field
from kvdash.planning.links import check_url
from kvdash.planning.searching import read_grid
from kvdash.profiles.forms import typed
from kvdash.profiles.lookup import StoredLookup
from kvdash.web.forms import errors_into
from kvdash.web.spreadsheets import csv_response
from kvdash_inference.advice.search.grid import GridRow, ModelGrid


class GridForm(forms.Form):
    models = typed("Models", "Separated by commas.", placeholder="popular ones")
    gpus = typed("Cards", "Separated by commas.", placeholder="yours, then popular ones")
    count = typed("Cards together", inputmode="numeric", placeholder="1")
    context = typed("Context length", placeholder="8192")
    engine = engine_field(DEFAULT_ENGINE)
    engine_version = version_field()

    def grid(self, lookup: StoredLookup) -> ModelGrid:
        lists = {name: re.split("[,;]", self.cleaned_data[name]) for name in ("models", "gpus")}
        return read_grid(self.cleaned_data | lists, lookup)


@require_safe
def grid(request: UserRequest) -> HttpResponse:
    form, lookup = GridForm(request.GET), StoredLookup()
    if form.is_valid():
        with errors_into(form):
            asked = form.grid(lookup)
            return _answer(request, form, asked, asked.rows(lookup))
    return render(request, "planning/grid.html", {"form": form})


def _answer(request: UserRequest, form: GridForm, asked: ModelGrid, rows: list[GridRow]) -> HttpResponse:
    if request.GET.get("format") == "csv":
        header = ["model", "context", *(device.name for device in asked.devices), "engine"]
        return csv_response("grid", header, map(_exported, rows))
    linked = [(row, [(cell, check_url(cell.request)) for cell in row.cells]) for row in rows]
    context = {"form": form, "grid": asked, "rows": linked, "link": request.build_absolute_uri()}
    return render(request, "planning/grid.html", context)


def _exported(row: GridRow) -> list[str | int]:
    users: list[str | int] = [cell.verdict if cell.verdict == "unknown" else cell.users for cell in row.cells]
    return [row.model, row.context, *users, row.engines]
