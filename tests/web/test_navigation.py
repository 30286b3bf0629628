import html
import re

from support.installation import populate
from support.routes import page_routes
from support.watched import stand_in


def links_in(page, label):
    [menu] = re.findall(rf'<nav [^>]*aria-label="{label}.*?</nav>', page.text, re.DOTALL)
    return re.findall(r'<a href="([^"]+)"', menu)


def test_the_side_bar_and_its_tabs_lead_a_viewer_only_to_pages_that_open(viewer):
    pages = [viewer.get(path) for path in links_in(viewer.get("/"), "Main")]
    tabs = {path for page in pages if 'class="tabs"' in page.text for path in links_in(page, "Pages under")}
    assert {"/checks", "/grid", "/warnings"} <= tabs
    assert {page.status_code for page in [*pages, *map(viewer.get, tabs)]} == {200}


def test_an_admin_has_more_tabs_and_a_page_below_one_leads_back_to_it(admin):
    assert links_in(admin.get("/tokens"), "Pages under") == ["/tokens", "/users", "/activity"]
    assert links_in(admin.get("/users/new"), "Breadcrumb") == ["/users"]


def test_an_empty_overview_leads_to_each_first_question(viewer):
    questions = re.findall(r'<a href="([^"]+)"><strong>', viewer.get("/").text)
    assert [viewer.get(html.unescape(path)).status_code for path in questions] == [200] * 6


def test_cancel_leads_back_to_the_page_of_what_a_form_edits(admin):
    with stand_in() as server:
        populate(server.url)
    edits = [path for path in page_routes() if path.endswith(("/edit", "/pairs/new"))]
    assert len(edits) >= 4
    for path in edits:
        assert f'href="{path.rpartition("/")[0]}">Cancel<' in admin.get(path).text
