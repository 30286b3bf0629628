"""The system's Chromium, driven by Playwright."""

import shutil
from contextlib import contextmanager

from playwright.sync_api import sync_playwright

# An endless animation would keep a core busy.
_CONTEXT = {"viewport": {"width": 1440, "height": 900}, "reduced_motion": "reduce"}


@contextmanager
def browser_page(link=None, **context_options):
    """A page, signed in by the one-time `link`.

    Leaving the block fails if a script threw, the content security policy blocked something, or another host was asked.
    """
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=["--disable-gpu"])
        page = browser.new_page(**_CONTEXT | context_options)
        page.set_default_timeout(60_000)
        faults = _watch_for_faults(page)
        if link:
            page.goto(link, wait_until="commit")
            page.wait_for_url(lambda url: "/sign-in" not in url)
        yield page
        assert not faults, faults


def _watch_for_faults(page):
    faults = []
    page.on("pageerror", lambda error: faults.append(str(error)))
    page.on("console", lambda message: "Content Security Policy" in message.text and faults.append(message.text))
    page.on("request", lambda request: "//127.0.0.1:" not in request.url and faults.append(request.url))
    return faults
