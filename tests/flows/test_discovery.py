"""A source that is added on its page, with the server's own worker following it."""

from playwright.sync_api import expect

from support.browser import browser_page
from support.server import running
from support.watched import stand_in


class Prometheus(dict):
    """Answers the query for the engines' metrics with one pod's, and any other with nothing."""

    def get(self, path, default):
        labels = {"__name__": "vllm:kv_cache_usage_perc", "namespace": "llm", "pod": self["pod"]}
        is_asked = "/query?" in path and "kv_cache" in path
        return {"data": {"result": [{"metric": labels, "value": [0, "0.5"]}] if is_asked else []}}


def test_an_open_page_shows_a_discovered_server_and_its_rollout(tmp_path):
    with stand_in() as source, running(tmp_path) as server, browser_page(server.first_link()) as page:
        source.answers = Prometheus(pod="chat-7d9f8b6c5d-x2x4k")
        page.goto(f"{server.url}/sources")
        page.get_by_role("link", name="Add Prometheus").click()
        page.get_by_label("Name", exact=True).fill("monitoring")
        page.get_by_label("URL").fill(source.url)
        page.get_by_role("button", name="Save").click()
        page.get_by_role("link", name="chat").click()
        expect(page.locator("#pods")).to_contain_text("x2x4k", timeout=60_000)

        source.answers["pod"] = "chat-8b6d5c4f7d-b7q9z"
        expect(page.locator(".marks")).to_contain_text("Capacity before: 1 pod. After: 1 pod.", timeout=60_000)
        expect(page.locator("#pods")).to_contain_text("b7q9z", timeout=60_000)
