import csv

import pytest

from kvdash.accounts.models import Activity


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
