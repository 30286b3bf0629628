"""Walks every page that has a form, and fills each field in wrongly."""

import re
from html import unescape

import pytest
from django.core.files.uploadedfile import SimpleUploadedFile
from django.db import transaction
from django.forms import FileInput, PasswordInput

from support.forms import filled, page_forms

pytestmark = pytest.mark.usefixtures("installation")

NONSENSE = "?!\a"
SHOWN_ERROR = re.compile(r'class="(?:errorlist|notice error)"[^>]*>(?:<li>)?([^<]*)')


def sent(client, path, fields):
    with transaction.atomic():
        answer = client.post(path, fields)
        transaction.set_rollback(True)
    return client.get(path, fields) if answer.status_code == 405 else answer


def mistakes(client):
    """Each form, as it came back with one mistake. A field that several forms inherit is tried once."""
    tried = set()
    # Backwards, since a form that edits is filled in already and follows the one that adds.
    for path, form in reversed(page_forms(client).items()):
        for name, field in form.base_fields.items():
            if field in tried or isinstance(field.widget, FileInput):
                continue
            tried.add(field)
            for value in (NONSENSE, "") if filled(form).get(name) else (NONSENSE,):
                yield (path, name, value), sent(client, path, filled(form) | {name: value})


def test_every_mistake_is_shown_in_the_words_of_its_form(admin):
    shown_count, faults = 0, []
    for case, answer in mistakes(admin):
        if answer.status_code == 302:
            continue
        assert answer.status_code == 200, case
        form, shown = answer.context["form"], [unescape(text) for text in SHOWN_ERROR.findall(answer.text)]
        unseen = {error for errors in form.errors.values() for error in errors} - set(shown)
        api_names = [field.name for field in form if "_" in field.name and field.label != field.name]
        jargon = re.compile("|".join([r"\b(hardware|settings|policy)\.\w", "None", "not ''", *api_names]))
        faults += [(case, text) for text in (*unseen, *filter(jargon.search, shown))]
        shown_count += bool(shown)
    assert faults == []
    assert shown_count > 60


def test_no_file_or_secret_is_sent_back_or_goes_missing_from_the_next_save(admin):
    def given(field):
        return SimpleUploadedFile("f", b"s3cret") if isinstance(field.field.widget, FileInput) else "s3cret"

    optional = [
        (path, form, field)
        for path, form in page_forms(admin).items()
        for field in form
        if isinstance(field.field.widget, FileInput | PasswordInput) and not field.field.required
    ]
    assert {("/channels/1", "url"), ("/models/new", "config")} <= {(path, field.name) for path, _, field in optional}
    for path, form, field in optional:
        wrong = dict.fromkeys(form.fields, "\0") | {field.name: given(field)}
        page = sent(admin, path, wrong).text
        assert "s3cret" not in page
        hidden = dict.fromkeys(re.findall(r'<input type="hidden" name="([\w-]+)">', page), "")
        assert field.name in sent(admin, path, filled(form) | hidden).context["form"].errors, (path, field.name)


@pytest.mark.parametrize("path", ["/api/v1/checks/99", "/api/v1/checks?limit=x", "/api/v1/nothing", "/checks/99"])
def test_a_browser_gets_a_page_and_a_pages_script_the_sentence(admin, path):
    assert "Go to the overview" in admin.get(path, headers={"Accept": "text/html"}).text
    assert admin.get(path, headers={"HX-Request": "true"}).json()["detail"]
