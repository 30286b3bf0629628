import csv
import html
from datetime import timedelta

import pytest
from django.utils import timezone
from django.utils.html import conditional_escape, strip_tags

from kvdash.accounts.models import Activity
from kvdash.web.figures import when
from support.installation import populate
from support.routes import page_routes
from support.watched import stand_in


@pytest.fixture
def changes(admin):
    Activity.objects.all().delete()
    Activity.objects.bulk_create(Activity(actor=f"user{n % 2}", subject=f"model {n:03}") for n in range(120))


def subjects(client, **query):
    return [row.subject for row, _ in client.get("/activity", query).context["table"]["rows"]]


@pytest.mark.parametrize("few_matches", [59, 60, 61])
def test_a_list_searches_sorts_and_pages(admin, changes, monkeypatch, few_matches):
    monkeypatch.setattr("kvdash.web.listing.FEW_MATCHES", few_matches)
    assert subjects(admin)[0] == "model 119"
    assert subjects(admin, q="USER1 model", sort="subject", page=2) == [f"model {n}" for n in range(101, 120, 2)]


def test_an_unknown_order_or_page_falls_back(admin, changes):
    assert subjects(admin, sort="id; --", page="x") == subjects(admin)


def test_an_export_holds_every_match_and_no_formula(admin, changes):
    Activity.objects.create(actor="user1", subject='=HYPERLINK("x")')
    header, *rows = csv.reader(admin.get("/activity?q=user1&format=csv").content.decode("utf-8-sig").splitlines())
    assert len(rows) == 61
    assert rows[0][header.index("Name")] == '\'=HYPERLINK("x")'


@pytest.fixture
def now(monkeypatch):
    moment = timezone.now()
    monkeypatch.setattr(timezone, "now", lambda: moment)
    return moment


def table_of(client, path, **query):
    return (client.get(path, query).context or {}).get("table")


def test_whatever_a_cell_of_any_list_shows_finds_its_row(admin, now):
    with stand_in() as server:
        populate(server.url)
    tables = {path: table for path in page_routes() if (table := table_of(admin, path)) and table["rows"]}
    assert len(tables) >= 18

    missed = []
    for path, table in tables.items():
        row, cells = table["rows"][0]
        for text in {html.unescape(strip_tags(conditional_escape(cell["text"]))) for cell in cells}:
            if text != "—" and row not in [found for found, _ in table_of(admin, path, q=text.upper())["rows"]]:
                missed.append((path, text))
        assert not table_of(admin, path, q="nowhere-at-all")["rows"], path
    assert missed == []


def test_a_search_finds_an_age_and_any_case_of_any_script(admin, now):
    Activity.objects.all().delete()
    for subject, days in (("Über", 3), ("older", 13)):
        change = Activity.objects.create(actor="ops", subject=subject)
        Activity.objects.filter(pk=change.pk).update(created_at=now - timedelta(days=days))

    assert subjects(admin, q="3 days ago") == subjects(admin, q="üBER") == ["Über"]
    assert subjects(admin, q="days") == ["older", "Über"]
    assert subjects(admin, q="hours") == []


@pytest.mark.parametrize(
    ("offset", "text"),
    [
        (timedelta(seconds=-59), "just now"),
        (timedelta(seconds=-61), "1 minute ago"),
        (timedelta(minutes=-59.9), "1 hour ago"),
        (timedelta(days=90, seconds=-1), "in 90 days"),
        (timedelta(days=365, seconds=-1), "in 12 months"),
        (timedelta(days=-3650), "10 years ago"),
    ],
)
def test_a_time_is_rounded_to_the_nearest_unit(now, offset, text):
    assert strip_tags(when(now + offset)) == text
