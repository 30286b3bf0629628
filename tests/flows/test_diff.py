import json

import pytest
from playwright.sync_api import expect

from support.browser import browser_page
from support.manifests import deployment
from support.server import run_kvdash

pytestmark = pytest.mark.xdist_group("pages")

expect.set_options(timeout=60_000)

OLD = deployment("--max-model-len=8192")
REFUSED = deployment("--tensor-parallel-size=4 --api-key=zk3", gpus=2)


def test_the_page_compares_keeps_what_was_pasted_and_stores_it(site, link, site_admin):
    with browser_page(link) as page:
        page.goto(f"{site.url}/diff")
        outcome, compare = page.locator("#diff-outcome"), page.get_by_role("button", name="Compare")
        page.get_by_label("The new manifest").fill("a: [")
        compare.click()
        expect(outcome.get_by_role("alert")).to_contain_text("not valid YAML")

        page.get_by_label("The new manifest").fill(REFUSED)
        page.get_by_label("Or upload those").set_input_files(
            {"name": "old.yaml", "mimeType": "text/yaml", "buffer": OLD.encode()}
        )
        compare.click()
        expect(outcome).to_contain_text("change the GPUs from 2 to 4")
        expect(outcome.get_by_role("row", name="Cards")).to_contain_text("2 × L40S")
        expect(page.get_by_label("The new manifest")).to_have_value(REFUSED)

        page.get_by_text("Store the new one").click()
        page.get_by_label("Name", exact=True).fill("pasted")
        page.get_by_role("button", name="Store").click()
        expect(page.get_by_role("heading", name="pasted")).to_be_visible()
        assert "zk3" not in page.content()
        site_admin.delete(f"/api/v1{page.url.removeprefix(site.url)}").raise_for_status()


def test_the_command_line_asks_a_running_kvdash_and_still_makes_the_edits(site, site_admin, tmp_path):
    (tmp_path / "old.yaml").write_text(OLD)
    (tmp_path / "new.yaml").write_text(REFUSED)
    token = site_admin.headers["Authorization"].split()[1]

    def diff(*arguments, token=token):
        return run_kvdash(tmp_path, "diff", "--url", site.url, "--json", *arguments, KVDASH_TOKEN=token)

    assert diff(tmp_path / "old.yaml", "--store", "piped").returncode == 0
    done = diff(tmp_path / "new.yaml", "--from-stored", "piped")
    [server] = json.loads(done.stdout)["servers"]
    assert (done.returncode, server["before"]["verdict"], server["remedies"][0]["edits"][0]["new"]) == (1, "fits", "4")
    assert "answered 401" in diff(tmp_path / "old.yaml", token="wrong").stderr
    [stored] = [each for each in site_admin.get("/api/v1/manifests").json()["items"] if each["name"] == "piped"]
    site_admin.delete(f"/api/v1/manifests/{stored['id']}").raise_for_status()
