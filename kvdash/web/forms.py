"""How forms are drawn, and how they show what a service refused."""

from collections.abc import Iterator
from contextlib import contextmanager

from django.forms import BaseForm
from django.forms.renderers import TemplatesSetting
from django.http import HttpRequest, HttpResponse
from django.shortcuts import render

from kvdash_inference.errors import InputError


class Renderer(TemplatesSetting):
    form_template_name = "components/form.html"
    field_template_name = "components/field.html"


@contextmanager
def errors_into(form: BaseForm) -> Iterator[None]:
    """Shows an `InputError` at its field (`settings.dtype` at `dtype`), or above the form if it has no such field."""
    try:
        yield
    except InputError as error:
        name = (error.field or "").rpartition(".")[2]
        form.add_error(name if name in form.fields else None, str(error))


def form_page(
    request: HttpRequest, form: BaseForm, title: str, *, back: str, template: str = "form_page.html", **context: object
) -> HttpResponse:
    """A page that is one form. `back` names the address that Cancel leads to."""
    return render(request, template, {"form": form, "title": title, "back": back, **context})
