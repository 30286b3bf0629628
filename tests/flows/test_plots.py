"""Charts in a real browser, read through their legends."""

import json

import pytest
from playwright.sync_api import expect

from kvdash.web.plots import Annotation, Axis, Plot, PlotSeries
from support.browser import browser_page

pytestmark = pytest.mark.xdist_group("pages")
expect.set_options(timeout=60_000)


@pytest.fixture(scope="module")
def page(site_admin):
    with browser_page(site_admin.post("/api/v1/users/1/sign-in-links").json()["url"]) as page:
        yield page


def point_at(plot, across, up):
    """Both are shares of the plot's area."""
    area = plot.locator(".u-over")
    box = area.bounding_box()
    area.hover(position={"x": across * box["width"], "y": (1 - up) * box["height"]})


def test_the_search_and_the_replay_draw_their_figures(site, page):
    page.goto(f"{site.url}/search?model=Qwen/Qwen3-8B&context=8192&users=20&engine=vllm")
    point_at(page.locator("#reach"), 0.01, 0.9)
    expect(page.locator("#reach .u-value")).to_have_text(["Users at once: 1", *["40,960"] * 5])

    page.goto(f"{site.url}/replays/1")
    point_at(page.locator("#curve"), 0.01, 0.9)
    expect(page.locator("#curve .u-value")).to_have_text(["Host tier: none", "47.5%"])


def test_a_scatter_keeps_points_of_equal_x_apart_through_a_change_of_theme(site, page):
    points = [(2, 10, "slow"), (2, 90, "fast"), (8, 50, "dear")]
    traces = [PlotSeries("Set-ups", points, style="scatter"), PlotSeries("Frontier", [(1, 5), (2, 90)], color=2)]
    plot = Plot("", Axis("Cost", range=(0, 10)), Axis("Speed", range=(0, 100)), traces, [Annotation(5)])
    page.goto(f"{site.url}/search?model=Qwen/Qwen3-8B&context=8192&users=20&engine=vllm")
    holder = page.locator("#reach")
    holder.evaluate("(holder, plot) => kvdash.plot(holder, plot)", json.loads(plot.to_json()))
    page.get_by_role("button", name="Theme").click()

    for cost, speed, name in points:
        point_at(holder, cost / 10, speed / 100)
        expect(holder.locator(".u-legend")).to_contain_text(f"{speed} ({name})")
    expect(holder.locator("canvas")).to_have_count(1)
