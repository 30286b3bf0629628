"""How forms are drawn, and how they show what a service refused."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from http import HTTPStatus
from typing import Any

from django.forms import BaseForm, BoundField, Field, FileInput, PasswordInput
from django.forms.renderers import TemplatesSetting
from django.http import HttpRequest, HttpResponse
from django.shortcuts import render, resolve_url

from kvdash.web.problems import SCRIPTED_FORM
from kvdash_inference.errors import InputError

# Not one that is quoted, or part of a path, a flag or an assignment: those are the user's own words.
_API_NAME = re.compile(r"""(?<![\w'"`/.-])(?:(?:hardware|settings|policy|load)\.)?(\w+)(?![\w'"`/=-]|\.\w)""")
_NOTHING_GIVEN = re.compile(r", not (None|'')")


class GuardedField(BoundField):
    """A file or a secret is not sent back with a form's errors, and must not go missing from the next Save.

    `forms.js` keeps it in the page. Failing that, the form says so, and is refused until it is given again.
    """

    def __init__(self, form: BaseForm, field: Field, name: str) -> None:
        super().__init__(form, field, name)
        # A password that is required is missed anyway, and is best typed again.
        is_optional_secret = isinstance(field.widget, PasswordInput) and not field.required
        self.is_guarded = is_optional_secret or isinstance(field.widget, FileInput)
        self.marker = f"{self.html_name}-dropped"
        if self.marker in form.data:
            field.required = True

    @property
    def is_dropped(self) -> bool:
        return self.is_guarded and self.form.is_bound and bool(self.data or self.marker in self.form.data)


class Renderer(TemplatesSetting):
    form_template_name = "components/form.html"
    field_template_name = "components/field.html"
    bound_field_class = GuardedField


class ScriptedFormMiddleware:
    """`fetch` would follow a redirect unseen and use up its messages, so `forms.js` is told the address instead."""

    def __init__(self, get_response: Callable[[HttpRequest], HttpResponse]) -> None:
        self.get_response = get_response

    def __call__(self, request: HttpRequest) -> HttpResponse:
        response = self.get_response(request)
        if response.status_code == HTTPStatus.FOUND and SCRIPTED_FORM in request.headers:
            response.status_code = HTTPStatus.NO_CONTENT
        return response


@contextmanager
def errors_into(form: BaseForm) -> Iterator[None]:
    """Shows an `InputError` at its field, or above the form if it shows no such field."""
    try:
        yield
    except InputError as error:
        form.add_error(field_at_fault(form, error), with_labels(form, error))


def field_at_fault(form: BaseForm, error: InputError) -> str | None:
    """`dtype` for an error about `settings.dtype`."""
    name = (error.field or "").rpartition(".")[2]
    return name if name in form.fields and not form[name].is_hidden else None


def with_labels(form: BaseForm, error: InputError) -> str:
    """Services name fields as the API does. A form's reader knows them by their labels."""

    def labelled(found: re.Match[str]) -> str:
        spelled, name = found[0], found[1]
        is_subject = found.start() == 0 and spelled == error.field
        is_plain_word = spelled.isalpha() and not is_subject
        if is_plain_word or name not in form.fields or form[name].is_hidden:
            return spelled
        return name if form[name].label == name else f"“{form[name].label}”"

    message = str(error).removeprefix(f"{field_at_fault(form, error)}: ")
    return _API_NAME.sub(labelled, _NOTHING_GIVEN.sub("", message))


def form_page(
    request: HttpRequest,
    form: BaseForm,
    title: str,
    *,
    back: Any,
    template: str = "form_page.html",
    **context: object,
) -> HttpResponse:
    """A page that is one form. Cancel leads `back`, which is anything that `redirect` takes."""
    context |= {"form": form, "title": title, "back": resolve_url(back)}
    return render(request, template, context)
