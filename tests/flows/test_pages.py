"""Pages in a real browser. `browser_page` fails on a script's error, a blocked resource or a call to another host."""

import json
from urllib.parse import parse_qs, urlparse

import pytest
from axe_playwright_python.sync_playwright import Axe
from playwright.sync_api import expect

from support.browser import browser_page
from support.routes import page_routes
from support.shapes import WIDE

WITH_ANSWERS = [
    "/check?model=Qwen/Qwen3-8B&gpu=L4&cpu_offload_gb=1&kv_offloading_size=16",
    "/check?model=Qwen/Qwen3-8B&gpu=A100",
    "/check?model=Qwen/Qwen3-4B&gpu=B200&count=4",
    "/check?model=Qwen/Qwen3-8B&gpu=H200&engine=vllm&flags=--model-impl+transformers",
    "/search?model=meta-llama/Llama-3.3-70B-Instruct&context=8192&users=200",
    "/search?model=Qwen/Qwen3-8B&request_rate=20&input_len=1K&output_len=200&ttft_ms=500&prices=L40S=1.1&engine=vllm",
]
LAPTOP = {"width": 1280, "height": 720}
# The grid has a column for each card, however many there are.
CUT_OFF = """() => {
  const isTooWide = ({ scrollWidth, clientWidth }) => scrollWidth > clientWidth;
  const holders = [document.documentElement, ...document.querySelectorAll(".card, .scroll:not(:has(.heat))")];
  const isBroken = ({ firstChild: text }) => {
    const range = document.createRange();
    range.selectNode(text);
    return /^[0-9,.]+$/.test(text.data) && range.getClientRects().length > 1;
  };
  const figures = [...document.querySelectorAll(".stats dd:not(:empty)")];
  return [
    ...holders.filter(isTooWide).map((each) => `too wide for a laptop: ${each.ariaLabel ?? each.className}`),
    ...figures.filter(isBroken).map((each) => `broken over two lines: ${each.firstChild.data}`),
  ];
}"""
FAULTS = """async () => {
  const isSerious = ({ enabled, tags, impact }) =>
    enabled && !tags.includes("experimental") && ["serious", "critical"].includes(impact);
  const runOnly = axe._audit.rules.filter(isSerious).map(({ id }) => id);
  const { scrollWidth, clientWidth } = document.documentElement;
  // Long pages draw their rows from one template.
  document.querySelectorAll(".operation + .operation, tr:nth-child(n + 9)").forEach((repeat) => repeat.remove());
  const { violations } = await axe.run({ runOnly, resultTypes: ["violations"], preload: false });
  const faults = violations.map(({ id, nodes }) => `${id} at ${nodes[0].target}`);
  return scrollWidth > clientWidth ? [...faults, "wider than the screen"] : faults;
}"""

pytestmark = pytest.mark.xdist_group("pages")
expect.set_options(timeout=60_000)


def faults_of(page, site, paths):
    axe_script, faults = Axe().axe_script, {}
    for path in paths:
        assert page.goto(site.url + path).status < 500, path
        viewport = page.viewport_size
        page.set_viewport_size(LAPTOP)
        faults[path] = page.evaluate(CUT_OFF)
        page.set_viewport_size(viewport)
        page.evaluate(axe_script)
        faults[path] += page.evaluate(FAULTS)
    return {path: found for path, found in faults.items() if found}


@pytest.mark.timeout(900)
def test_every_page_fits_a_laptop_and_is_accessible_on_a_phone_in_the_dark(site, site_admin, link):
    answers = {path: site_admin.get(path) for path in [*page_routes(), "/api/v1/docs"]}
    pages = [path for path, answer in answers.items() if answer.status_code != 405 and "<main" in answer.text]
    assert len(pages) > 40
    with browser_page(link, viewport={"width": 360, "height": 740}, color_scheme="dark") as page:
        assert faults_of(page, site, pages + WITH_ANSWERS) == {}


def test_the_most_colourful_pages_are_accessible_on_a_laptop_in_the_light(site, link):
    with browser_page(link, viewport=LAPTOP) as page:
        assert faults_of(page, site, ["/", "/deployments/1", "/findings", "/grid", *WITH_ANSWERS]) == {}
        assert page.locator(".sidebar").evaluate("bar => bar.scrollHeight <= bar.clientHeight")
        page.evaluate("document.querySelector('main').append(document.createElement('button'))")
        assert [fault.split()[0] for fault in page.evaluate(FAULTS)] == ["button-name"]


def test_a_name_that_may_go_to_the_hub_is_not_sent_half_typed(site, link):
    with browser_page(link) as page:
        page.goto(f"{site.url}/check?gpu=H100")
        model, asked = page.get_by_label("Model", exact=True), []
        page.on("request", lambda request: asked.extend(parse_qs(urlparse(request.url).query).get("model", [])))
        for typed in ("qwen3", "qwen3-8b"):
            model.fill(typed)
            expect(page.locator("#problem")).to_contain_text("Press Enter")
            page.wait_for_timeout(400)  # longer than the form waits after a key
        assert asked == []
        model.press("Enter")
        expect(page.locator(".verdict .badge")).to_have_text(["fits", "fits"])
        assert set(asked) == {"qwen3-8b"}


def test_a_check_follows_the_keyboard_a_paste_and_an_upload(site, link):
    with browser_page(link) as page:
        verdicts, card = page.locator(".verdict .badge"), page.get_by_label("Card", exact=True)
        page.goto(f"{site.url}/check")
        page.get_by_label("Model", exact=True).fill("Qwen/Qwen3-8B")
        page.keyboard.press("Tab")
        page.keyboard.type("L4")
        expect(verdicts).to_have_text(["refused", "refused"])
        page.get_by_label("Context length").fill("8K")
        expect(verdicts).to_have_text(["fits", "fits"])
        expect(page).to_have_url(f"{site.url}/check?model=Qwen/Qwen3-8B&gpu=L4&max_model_len=8K")

        card.fill("V100")
        expect(page.locator("#problem")).to_contain_text("could mean")
        expect(card).to_have_attribute("aria-invalid", "true")
        expect(page.locator("#answers")).to_have_attribute("inert", "")
        card.fill("H100")
        expect(page.locator("#problem")).to_be_empty()

        page.get_by_label("Paste a server's command").fill(
            "vllm serve Qwen/Qwen3-32B --max-model-len 40960 --gpu-memory-utilization 0.9"
        )
        page.get_by_role("button", name="Read the command").click()
        expect(verdicts).to_have_text(["refused"])
        page.get_by_role("link", name="Try it").first.click()
        expect(verdicts).to_have_text(["fits"])

        page.goto(f"{site.url}/check?gpu=H100")
        page.get_by_text("Start from a command or a config").click()
        config = {"name": "config.json", "mimeType": "application/json", "buffer": json.dumps(WIDE).encode()}
        page.get_by_label("Or upload a config.json").set_input_files(config)
        expect(verdicts).to_have_text(["fits", "fits"])
        page.get_by_role("button", name="Save").first.click()
        expect(page.get_by_role("heading", level=1)).to_have_text("config.json on 1 × H100")
