"""Pages that are left open while things change."""

import re
import sqlite3
from contextlib import closing

import httpx
import pytest
from playwright.sync_api import expect

from support.browser import browser_page
from support.installation import MARKUP, SMALL_CACHE
from support.server import wait_until

pytestmark = pytest.mark.xdist_group("pages")
expect.set_options(timeout=60_000)

PASSWORD = "a lighthouse keeps watch"


@pytest.fixture(scope="module")
def window(site_admin):
    with browser_page(site_admin.post("/api/v1/users/1/sign-in-links").json()["url"]) as page:
        page.clock.install()
        yield page


@pytest.fixture
def page(window):
    yield window
    window.unroute_all()


def create(client, kind, **body):
    """Gives the path of what it made."""
    return f"/{kind}/{client.post(f'/api/v1/{kind}', json=body).raise_for_status().json()['id']}"


def sql(site, statement):
    """A change that nothing announces."""
    with closing(sqlite3.connect(site.home / "kvdash.db", timeout=60)) as database, database:
        database.execute(statement)


def is_refresh(request):
    return "x-refresh" in request.headers


def requests_in_a_minute(page):
    seen = []

    def note(request):
        seen.append(request)

    page.on("request", note)
    page.clock.fast_forward(60_000)
    page.evaluate("fetch('/healthz')")
    page.remove_listener("request", note)
    return [request.url for request in seen if is_refresh(request)]


def wait_in(page, condition):
    """Playwright hears of events only while it is being called."""
    wait_until(lambda: page.wait_for_timeout(20) or condition(), timeout_s=60, every_s=0)


def open_live(page, url):
    """Gives the list that the page's frames enter, with "closed" last, once the first is there."""
    frames = []

    def listen(socket):
        socket.on("framereceived", lambda frame: frames.append(frame))
        socket.on("close", lambda _: frames.append("closed"))

    page.once("websocket", listen)
    page.goto(url)
    wait_in(page, lambda: frames)
    return frames


def test_a_list_follows_a_silent_change_on_its_timer(site, page):
    sql(site, "UPDATE fleet_watchedserver SET scraped_at = NULL, problem = ''")
    with page.expect_event("requestfinished", is_refresh):
        page.goto(f"{site.url}/watched-servers")
    expect(page.locator("#row-1")).to_contain_text("waiting")

    sql(site, "UPDATE fleet_watchedserver SET scraped_at = datetime('now', '-2 hours'), problem = 'Refused.'")
    page.clock.fast_forward(6000)
    expect(page.locator("#row-1")).to_contain_text(re.compile(r"stale.*2\shours\sago"))


def test_a_refresh_leaves_what_the_user_did_to_the_page(site, site_admin, page):
    page.set_viewport_size({"width": 400, "height": 700})
    page.goto(f"{site.url}/replays")
    page.get_by_label("Trace", exact=True).set_input_files({"name": "t.csv", "mimeType": "text/csv", "buffer": b"1"})
    page.get_by_text("Blocks and pace").click()
    page.get_by_label("Device blocks").fill("77")
    search, table = page.get_by_role("searchbox"), page.get_by_role("group", name="Table of replays")
    search.fill("H100")
    expect(page).to_have_url(re.compile("q=H100"))
    search.evaluate("box => box.setSelectionRange(1, 3)")
    table.evaluate("table => table.scrollTo(90, 0)")
    scrolled = page.evaluate("scrollY")

    sql(site, "UPDATE planning_replay SET created_by = 'someone else'")
    page.clock.fast_forward(6000)
    expect(table).to_contain_text("someone else")

    expect(search).to_be_focused()
    assert search.evaluate("box => [box.value, box.selectionStart, box.selectionEnd]") == ["H100", 1, 3]
    assert (table.evaluate("table => table.scrollLeft"), page.evaluate("scrollY")) == (90, scrolled)
    expect(page.get_by_label("Device blocks")).to_be_visible()
    expect(page.get_by_label("Device blocks")).to_have_value("77")
    assert page.get_by_label("Trace", exact=True).evaluate("field => field.files[0].name") == "t.csv"
    page.set_viewport_size({"width": 1440, "height": 900})


def test_focus_and_a_selection_stay_with_their_row_when_another_comes_first(site, site_admin, page):
    create(site_admin, "tokens", name="older")
    page.goto(f"{site.url}/tokens")
    page.get_by_role("button", name="Revoke older").focus()
    page.get_by_role("cell", name="older", exact=True).evaluate("cell => getSelection().selectAllChildren(cell)")

    create(site_admin, "tokens", name="newer")
    expect(page.locator("tbody tr").first).to_contain_text("newer")
    expect(page.get_by_role("button", name="Revoke older")).to_be_focused()
    assert page.evaluate("getSelection().toString()") == "older"


def test_a_second_tab_follows_a_stop_and_a_start_and_says_once_that_it_is_gone(site, site_admin, page):
    path = create(site_admin, "deployments", name="brief", model=MARKUP, settings=SMALL_CACHE, random_weights=True)
    site_admin.post(path + "/change", data={"action": "stop"})
    page.goto(site.url + path)
    expect(page.get_by_role("button", name="Start again")).to_be_visible()
    expect(page.locator("#history")).to_have_count(0)

    site_admin.post(path + "/change", data={"action": "start"})
    expect(page.get_by_role("button", name="Scale")).to_be_visible()
    page.get_by_role("button", name="6h").click()
    chart = page.locator("#history canvas").first.element_handle()
    create(site_admin, "tokens", name="nudge")
    page.wait_for_event("requestfinished", is_refresh)
    assert chart.evaluate("canvas => canvas.isConnected")
    expect(page.get_by_role("button", name="6h")).to_have_attribute("aria-pressed", "true")

    for action in ("stop", "delete"):
        site_admin.post(path + "/change", data={"action": action})
    expect(page.locator("#staleness")).to_contain_text("has been deleted")
    assert requests_in_a_minute(page) == []
    expect(page.locator("#staleness p")).to_have_count(1)
    expect(page.locator("#toasts")).to_be_empty()
    expect(page.locator("main form button:enabled")).to_have_count(0)


def test_a_search_is_worked_out_again_for_a_new_price_and_for_nothing_else(site, site_admin, page):
    frames = open_live(page, f"{site.url}/search?model=Qwen/Qwen3-8B&context=8192&users=20&engine=vllm")
    create(site_admin, "checks", model="Qwen/Qwen3-8B", hardware={"gpu": "L4"})
    wait_in(page, lambda: any('"type":"change"' in frame for frame in frames))
    assert requests_in_a_minute(page) == []

    profile = create(site_admin, "hardware-profiles", name="bargain", gpu="H100-80GB", price_per_hour=0.01)
    expect(page.locator(".cheapest")).to_contain_text("bargain")
    site_admin.delete(f"/api/v1{profile}").raise_for_status()


@pytest.mark.parametrize("failure", [{"status": 503, "json": {"detail": "The database is away."}}, None])
def test_a_check_shows_no_verdict_for_a_question_that_failed_and_asks_again(site, page, failure):
    verdict = page.locator(".verdict .badge")
    page.goto(f"{site.url}/check?model=Qwen/Qwen3-8B&gpu=L4&engine=vllm&max_model_len=8K")
    expect(verdict).to_have_text("fits")

    page.route("**/check?*", lambda route: route.fulfill(**failure) if failure else route.abort())
    page.get_by_label("Context length").fill("40K")
    expect(page.locator("#outcome .failure")).to_contain_text("database is away" if failure else "does not answer")
    expect(verdict).to_be_hidden()

    page.unroute_all()
    page.clock.fast_forward(6000)
    expect(verdict).to_have_text("refused")
    expect(verdict).to_be_visible()


def test_going_back_shows_the_question_that_the_answer_is_for(site, window):
    # The test's clock hides how a page was reached, so this one has the real clock.
    with window.context.browser.new_context(storage_state=window.context.storage_state()) as context:
        page = context.new_page()
        page.goto(f"{site.url}/grid?models=Qwen/Qwen3-8B&gpus=L4&context=4096")
        page.get_by_label("Engine", exact=True).select_option("vllm")
        page.get_by_label("Context length").fill("2048")
        page.keyboard.press("Enter")
        expect(page.get_by_role("heading", level=2)).to_contain_text("2,048")

        page.go_back()
        expect(page.get_by_role("heading", level=2)).to_contain_text("4,096")
        page.wait_for_timeout(100)  # The browser fills the form in a moment after the page has loaded.
        assert page.get_by_label("Engine", exact=True).input_value() != "vllm"


def test_a_page_that_the_browser_kept_for_going_back_is_read_again(site, page):
    page.goto(f"{site.url}/grid?models=Qwen/Qwen3-8B&gpus=L4&context=4096")
    page.get_by_label("Context length").fill("2048")
    # Chromium keeps no page of ours, so the event that another browser would send is made here.
    with page.expect_request(is_refresh):
        page.evaluate("dispatchEvent(new PageTransitionEvent('pageshow', {persisted: true}))")
    expect(page.get_by_label("Context length")).to_have_value("4096")


def test_setting_a_password_keeps_the_user_signed_in_however_late_its_answer_comes(site, site_admin, window):
    user = create(site_admin, "users", username="keeper", role="viewer")
    with window.context.browser.new_context() as context:
        page, other_tab, held = context.new_page(), context.new_page(), []
        page.goto(site_admin.post(f"/api/v1{user}/sign-in-links").json()["url"], wait_until="commit")
        expect(page.get_by_role("heading", level=1)).to_have_text("Overview")
        frames = open_live(other_tab, f"{site.url}/hosts")
        page.goto(f"{site.url}/account")
        for field in page.locator("[type=password]").all():
            field.fill(PASSWORD)
        page.route(
            "**/account",
            lambda route: held.append(route) if route.request.method == "POST" else route.fallback(),
        )
        page.get_by_role("button", name="Save").click(no_wait_after=True)
        wait_in(other_tab, lambda: held)

        sent = held[0].request
        cookies = {cookie["name"]: cookie["value"] for cookie in context.cookies()}
        answer = httpx.post(sent.url, content=sent.post_data, headers=sent.headers, cookies=cookies)
        wait_in(other_tab, lambda: "closed" in frames)
        late = httpx.get(f"{site.url}/hosts", cookies=cookies)
        assert (late.status_code, "set-cookie" in late.headers) == (302, False)
        headers = {**answer.headers, "set-cookie": "\n".join(answer.headers.get_list("set-cookie"))}
        held[0].fulfill(status=answer.status_code, headers=headers)

        expect(page.locator("#messages")).to_contain_text("Your password is set")
        site_admin.patch(f"/api/v1{user}", json={"is_active": False}).raise_for_status()
        expect(page.get_by_role("heading", level=1)).to_have_text("Sign in")
