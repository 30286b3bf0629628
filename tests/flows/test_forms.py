"""Forms in a real browser, with mistakes made in them."""

import json

import pytest
from playwright.sync_api import expect

from support.browser import browser_page
from support.server import running
from support.shapes import TINY
from support.watched import stand_in

pytestmark = pytest.mark.xdist_group("forms")
expect.set_options(timeout=60_000)


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with running(tmp_path_factory.mktemp("home"), "web") as server, server.client() as server.api:
        yield server


@pytest.fixture(scope="module")
def page(server):
    with browser_page(server.first_link()) as page:
        yield page


def listed(server, kind):
    return server.api.get(f"/api/v1/{kind}").json()["items"]


def upload(page, label, content):
    page.get_by_label(label).set_input_files({"name": "chosen", "mimeType": "text/plain", "buffer": content})


def test_a_typed_secret_outlasts_an_error_in_another_field(server, page):
    with stand_in() as watched:
        server.api.post("/api/v1/watched-servers", json={"name": "prod", "url": watched.url}).raise_for_status()
        page.goto(f"{server.url}/watched-servers/1/edit")
        page.get_by_label("API key").fill("sk-typed")
        for wrong in ("V100", "H9"):
            page.get_by_label("Card", exact=True).fill(wrong)
            page.get_by_role("button", name="Save").click()
            expect(page.locator(".errorlist")).to_contain_text(wrong)
        page.get_by_label("Card", exact=True).fill("L4")
        page.get_by_role("button", name="Save").click()
        page.wait_for_url(f"{server.url}/watched-servers/1")
    assert listed(server, "activity")[0]["detail"] == "api_key: set; gpu: none → L4"


def test_a_chosen_file_outlasts_an_error_and_one_too_large_is_refused_in_the_form(server, page):
    page.goto(f"{server.url}/models/new")
    upload(page, "Or upload a config.json", b" " * (5 << 20))
    page.get_by_role("button", name="Add").click()
    expect(page.locator("form .notice.error")).to_contain_text("limited to 4 MiB")

    upload(page, "Or upload a config.json", json.dumps(TINY).encode())
    page.get_by_role("button", name="Add").click()
    expect(page.locator(".errorlist")).to_contain_text("Give it a name")
    page.get_by_label("Name", exact=True).fill("uploaded")
    page.keyboard.press("Enter")
    expect(page.get_by_role("heading", level=1)).to_have_text("uploaded")


def test_an_error_opens_the_section_that_holds_it(server, page):
    page.goto(f"{server.url}/audits/1/pairs/new")
    for label, text in {"Model": "Qwen/Qwen3-8B", "Card": "L4", "How many": "3"}.items():
        page.get_by_label(label, exact=True).fill(text)
    page.get_by_role("button", name="Add").click()
    expect(page.locator(".errorlist")).to_be_visible()
    expect(page.locator("details [aria-invalid=true]")).to_be_focused()


def test_neither_a_double_click_nor_a_reload_makes_a_second_token(server, page):
    page.goto(f"{server.url}/tokens/new")
    page.get_by_label("Name").fill("once")
    sent = page.locator("main form").evaluate("""form => {
      const prevented = [];
      addEventListener("submit", (event) => prevented.push(event.defaultPrevented));
      form.requestSubmit();
      form.requestSubmit();
      return prevented;
    }""")
    assert sent == [False, True]
    expect(page.get_by_text("Copy it now")).to_be_visible()
    page.reload()
    expect(page.get_by_text("carried out only once")).to_be_visible()
    assert [token["name"] for token in listed(server, "tokens")].count("once") == 1


def test_a_form_whose_answer_was_lost_is_known_again_after_the_page_has_refreshed(server, page):
    def lose_answer(route):
        if route.request.method == "GET":
            return route.fallback()
        route.fetch()
        return route.abort()

    page.goto(f"{server.url}/channels")
    page.locator("[name=url]").fill(f"{server.url}/hook")
    token = page.locator("meta[name=csrf-token]")
    first_token = token.get_attribute("content")
    page.route("**/channels", lose_answer)
    page.locator("[name=url]").press("Enter")
    expect(page.locator("[data-failure]")).to_contain_text("did not answer")
    page.unroute_all()
    expect(token).not_to_have_attribute("content", first_token)
    page.locator("[name=url]").press("Enter")
    expect(page.get_by_text("carried out only once")).to_be_visible()
    assert len(listed(server, "channels")) == 1
